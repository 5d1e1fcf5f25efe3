"""Turned, scaled windows cut from uint8 frames, at a cost that does not depend on the frame's size."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

from gazesim.data.frames import Frames
from gazesim.geometry import axes, cell_centres, lattice, upright_size
from gazesim.lowlevel import block_size


def sample_windows(frames: Frames, regions: Tensor, side: int, source: int) -> Tensor:
    """RGB [B, 3, side, side] from 0 to 255 of the poses `regions` [B, 5]. A frame's edges repeat outwards.

    An upright grid of `source` x `source` of the frame's own pixels is gathered first, so that only those are
    turned into floats. It skips pixels if it must, to hold the ellipse inscribed in the region; the corners
    of a turned window then repeat its edge.
    """
    stride = (upright_size(regions) / source).clamp(min=1)
    half = stride * (source / 2)
    corner = (regions[:, :2] - half).round()
    steps = torch.arange(0.5, source, device=regions.device)
    pixels = frames.gather(*corner[..., None].addcmul(steps, stride[..., None]).unbind(1)).float()

    spans = torch.cat([axes(regions), (regions[:, :2] - corner - half)[:, None]], 1) / half[:, None]
    grid = lattice(spans, cell_centres(side, regions.device))
    return grid_sample(pixels.permute(0, 3, 1, 2), grid, "bilinear", "border", False)


def cut_windows(images: Tensor | Frames, windows: Tensor, side: int, most_samples: int = 3) -> Tensor:
    """Antialiased crops [N, 3, side, side] in 0..1 of `windows` [N, 5]. It reads them on the host.

    `images` is uint8: [H, W, 3] for windows of one frame, or [N, H, W, 3] or `Frames` for one each. An
    output pixel is the mean of up to `most_samples` samples a side: three smooth a sixfold reduction.
    """
    if not len(windows):
        return torch.zeros(0, 3, side, side, device=windows.device)
    if isinstance(images, Tensor):
        images = Frames.each(images) if images.ndim == 4 else Frames.shared(images, len(windows))
    samples = max(_samples(windows, side, most_samples))
    whole = 2 * math.ceil(axes(windows).abs().sum(-2).max()) + 4
    crops = sample_windows(images, windows, side * samples, min(whole, 2 * most_samples * side))
    return avg_pool2d(crops, samples) / 255


def cut_each(frames: Frames, windows: Tensor, side: int, most_samples: int = 3) -> Tensor:
    """`cut_windows`, but how finely a window is sampled does not depend on the others."""
    crops, samples = windows.new_empty(len(windows), 3, side, side), _samples(windows, side, most_samples)
    for count in set(samples):
        alike = torch.tensor([row for row, own in enumerate(samples) if own == count], device=windows.device)
        # A pixel that is read takes an index and three floats, and there are up to four for each sample.
        for rows in alike.split(block_size(80 * (count * side) ** 2, windows.device)):
            crops[rows] = cut_windows(frames.take(rows), windows[rows], side, most_samples)
    return crops


def _samples(windows: Tensor, side: int, most: int) -> list[int]:
    return [min(max(round(size / side), 1), most) for size in windows[:, 2:4].amax(1).exp().tolist()]
