"""Cutting turned, square windows out of images."""

import torch
from torch import Tensor
from torch.nn import functional

from gazesim.geometry import axes, cell_grid, to_frame

# Samples along each side of an output pixel, at most. Three bilinear taps smooth a sixfold reduction.
MAX_SUPERSAMPLING = 3


def squares(centres: Tensor, sides: Tensor, angles: Tensor) -> Tensor:
    """Square `geometry` poses [N, 5] from `centres` [N, 2], `sides` [N] and `angles` [N]."""
    return torch.cat([centres, sides.log()[:, None].expand(-1, 2), angles[:, None]], -1)


def cut_windows(images: Tensor, windows: Tensor, side: int) -> Tensor:
    """Crops [N, 3, side, side] in 0..1 of `windows` [N, 5], with the image's edges repeated outwards.

    `images` is uint8: [H, W, 3] for windows of one frame, or [N, H, W, 3] for one window of each image.
    """
    if not len(windows):
        return torch.zeros(0, 3, side, side, device=images.device)
    images = images if images.ndim == 4 else images[None]
    samples = min(max(round(float(windows[:, 2].max().exp()) / side), 1), MAX_SUPERSAMPLING)
    # Only the part that the windows cover becomes floats, so the cost does not grow with the frame.
    reach = axes(windows).abs().sum(-2) + 1
    last = windows.new_tensor([images.shape[2], images.shape[1]]) - 1
    start = (windows[:, :2] - reach).amin(0).floor().clamp(min=0).minimum(last)
    end = (windows[:, :2] + reach).amax(0).ceil().clamp(min=0).minimum(last) + 1
    left, top, right, bottom = torch.cat([start, end]).long().tolist()
    part = images[:, top:bottom, left:right].permute(0, 3, 1, 2).float()

    fine = side * samples
    grid = (to_frame(cell_grid(fine, images.device), windows) - start) * (2 / (end - start)) - 1
    crops = functional.grid_sample(
        part, grid.view(len(images), -1, fine, 2), padding_mode="border", align_corners=False
    )
    crops = functional.avg_pool2d(crops, samples) if samples > 1 else crops
    return crops.unflatten(2, (-1, side)).transpose(1, 2).flatten(0, 1) / 255
