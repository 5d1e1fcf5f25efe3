"""Noticing that a picture, or a part of it, has been replaced by another from one frame to the next."""

from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.data.frames import Frames
from gazesim.lowlevel import cell_sums
from gazesim.settings import Part, setting


class Scene(NamedTuple):
    """What is remembered of B pictures."""

    thumbnail: Tensor  # [B, P]
    level: Tensor  # [B]: how much they changed in recent frames


def thumbnails(frames: Frames, boxes: Tensor, cells: int, samples: int) -> Tensor:
    """Zero-mean thumbnails [B, 3 cells^2] of `boxes` [B, 4], from `samples` pixels along each cell's side."""
    steps = torch.arange(0.5, cells * samples, device=boxes.device)
    x, y = boxes[:, :2, None].addcmul(boxes[:, 2:, None], steps, value=1 / len(steps)).unbind(1)
    means = cell_sums(frames.gather(x, y).permute(0, 3, 1, 2).float(), samples) / samples**2
    return (means - means.mean((2, 3), keepdim=True)).flatten(1)


class CutDetector(Part):
    """Compares thumbnails. A change is abrupt above both a floor and a multiple of the recent changes.

    In the GRID clips a talking face changes by at most 0.07 in a fifth of a second, and by 0.13 to 1.3 when
    another takes its place.
    """

    floor: float = setting(0.15, "A smaller change is never a cut. Unrelated pictures differ by about 1.")
    ceiling: float = setting(0.4, "A larger change is a cut however lively the video has been.")
    ratio: float = setting(5.0, "Between those, a cut is this many times the recent changes.", strict=True)
    memory: float = setting(0.9, "The share of the recent level of change that one frame passes on.", 0, 1)
    noise: float = setting(4.0, "Contrast below this many grey levels is sensor noise.", strict=True)
    cells: int = setting(16, "Cells along a thumbnail's side.", 2, 64)
    samples: int = setting(3, "Pixels averaged along a cell's side.", 2, 8)

    def thumbnails(self, frames: Frames, boxes: Tensor) -> Tensor:
        """Zero-mean thumbnails [B, 3 cells^2] of `boxes` [B, 4]."""
        return thumbnails(frames, boxes, self.cells, self.samples)

    def watch(self, scene: Scene, thumbnails: Tensor) -> tuple[Scene, Tensor]:
        """The `scene` one frame on, and which of its pictures [B] changed abruptly."""
        abrupt, level = self.is_abrupt(self.change(scene.thumbnail, thumbnails), scene.level)
        return Scene(thumbnails, level), abrupt

    def change(self, before: Tensor, after: Tensor) -> Tensor:
        """How unlike [B] two sets of thumbnails are: 0 for the same, about 1 for unrelated ones."""
        energy = before.square().mean(-1) + after.square().mean(-1)
        return (after - before).square().mean(-1) / (energy + 2 * self.noise**2)

    def is_abrupt(self, changes: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """Which of `changes` [B] stand out from their recent `levels` [B], and the levels from now on."""
        abrupt = changes > (self.ratio * levels).clamp(self.floor, self.ceiling)
        # A cut says nothing about how lively the next shot is, and must not hide a second cut soon after.
        return abrupt, torch.lerp(changes.minimum(levels + self.floor / self.ratio), levels, self.memory)

    def is_suspect(self, changes: Tensor, levels: Tensor) -> Tensor:
        """Which of `changes` [B] deserve a closer look: a lower bar, as a needless look is harmless."""
        return changes > (self.ratio * levels).clamp(self.floor / 3, self.floor)
