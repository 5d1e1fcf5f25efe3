"""Turned, scaled windows cut from uint8 frames, at a cost that does not depend on the frame's size."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from gazesim.data.frames import Frames
from gazesim.geometry import axes, cell_centres, to_boxes

# Pixels gathered per output pixel, along each axis. Over 1, so that a shrunken window averages neighbours.
OVERSAMPLING = 1.3


def sample_window(frames: Frames, region: Tensor, size: int, border: int = 0) -> Tensor:
    """RGB [B, 3, S, S] from 0 to 255: `size` pixels across the pose `region` [B, 5], plus a `border`.

    An upright grid of the frame's own pixels is gathered first, so that only those are turned into floats.
    It holds the ellipse inscribed in the region; the corners of a turned window repeat its edge.
    """
    side = size + 2 * border
    count = 2 * round(OVERSAMPLING * side / 2)
    stride = (to_boxes(region)[:, 2:] * (side / size / count)).clamp(min=1)
    half = stride * (count / 2)
    corner = (region[:, :2] - half).round()
    steps = torch.arange(0.5, count, device=region.device)
    pixels = frames.gather(*corner[..., None].addcmul(steps, stride[..., None]).unbind(1)).float()

    across, down = (axes(region) / half[:, None])[..., None].unbind(1)
    line = cell_centres(side, region.device) * (side / size)
    centre = (region[:, :2] - corner) / half - 1
    grid = centre[..., None].addcmul(across, line)[:, :, None] + (down * line)[..., None]
    return grid_sample(pixels.permute(0, 3, 1, 2), grid.permute(0, 2, 3, 1), "bilinear", "border", False)
