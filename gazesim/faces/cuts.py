"""Noticing that a picture, or a face in it, has been replaced by another from one frame to the next."""

import torch
from torch import Tensor
from torch.nn import functional

from gazesim.data.frames import Frames
from gazesim.geometry import cell_centres

# A thumbnail has this many cells a side, each the mean of a few sampled pixels a side.
CELLS, SAMPLES = 16, 3
# A change is abrupt above both a floor and a multiple of the recent changes. In the GRID clips a talking face
# changes by at most 0.07 in a fifth of a second, and by 0.13 to 1.3 when another takes its place.
FLOOR, RATIO = 0.15, 5.0
# Above this it is abrupt however lively the video has been, as in a folder of unrelated photographs.
CEILING = 0.4
# The share of the recent level that one frame passes on. At 25 frames a second it halves in a quarter second.
MEMORY = 0.9
# Contrast below this many grey levels is sensor noise, whose correlation between frames says nothing.
NOISE = 4.0


def thumbnails(frame: Tensor, boxes: Tensor) -> Tensor:
    """Zero-mean thumbnails [N, 3 * CELLS * CELLS] of `boxes` [N, 4] in a uint8 `frame` [H, W, 3]."""
    if not len(boxes):
        return boxes.new_zeros(0, 3 * CELLS * CELLS)
    steps = (cell_centres(CELLS * SAMPLES, frame.device) + 1) / 2
    x, y = (boxes[:, :2, None] + boxes[:, 2:, None] * steps).unbind(1)
    pixels = Frames.shared(frame, len(boxes)).gather(x, y).permute(0, 3, 1, 2).float()
    cells = functional.avg_pool2d(pixels, SAMPLES)
    return (cells - cells.mean((2, 3), keepdim=True)).flatten(1)


def change(before: Tensor, after: Tensor) -> Tensor:
    """How unlike [N] two sets of thumbnails are: 0 for the same, about 1 for unrelated ones."""
    energy = before.square().mean(-1) + after.square().mean(-1)
    return (after - before).square().mean(-1) / (energy + 2 * NOISE**2)


def is_abrupt(changes: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
    """Which of `changes` [N] stand out from their recent `levels` [N], and the levels from now on."""
    abrupt = changes > (RATIO * levels).clamp(FLOOR, CEILING)
    # A cut says nothing about how lively the next shot is, and must not hide a second cut soon after.
    return abrupt, torch.lerp(changes.minimum(levels + FLOOR / RATIO), levels, MEMORY)


def is_suspect(changes: Tensor, levels: Tensor) -> Tensor:
    """Which of `changes` [N] deserve a look at the face: a lower bar, as a needless look is harmless."""
    return changes > (RATIO * levels).clamp(FLOOR / 3, FLOOR)
