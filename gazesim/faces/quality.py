"""Whether a face holds enough detail to be judged.

Small and blurred faces of different people look alike to every descriptor, so judging them gives false accepts.
"""

from functools import cache

import torch
from torch import Tensor

from gazesim.faces.alignment import face_widths
from gazesim.faces.windows import cut_windows

# On Pointing'04, distances between people hold down to faces 34 px wide, and are 15% shorter at 26 px.
MIN_WIDTH = 32
# The sharpness of a face 25 to 30 px wide, once enlarged. Faces in focus have 0.2 to 0.4.
MIN_SHARPNESS = 0.16
# Sharpness compares two bands, in cycles per aligned window. A face of `MIN_WIDTH` ends inside the finer one.
COARSE_BAND, FINE_BAND = (3, 6), (12, 20)
SIDE = 64


def sharpness(crops: Tensor) -> Tensor:
    """Fine detail relative to coarse [N] in aligned `crops` [N, 3, SIDE, SIDE], whatever their contrast.

    It is the lower of the horizontal and the vertical figure, because motion blurs along one direction only.
    """
    taper, bands = _filters(crops.device)
    grey = crops.mean(1)
    grey = grey - (grey * taper).sum((1, 2), keepdim=True) / taper.sum()
    power = torch.fft.rfft2(grey * taper).abs().square()
    coarse, fine = (power.flatten(1) @ bands).sqrt().chunk(2, -1)
    return (fine / coarse.clamp(min=1e-3)).amin(-1)


def is_clear(frame: Tensor, windows: Tensor) -> Tensor:
    """Whether [N] the faces in aligned `windows` [N, 5] of `frame` [H, W, 3] are large and sharp enough."""
    large = face_widths(windows) >= MIN_WIDTH
    if not large.any():
        return large
    return large & (sharpness(cut_windows(frame, windows, SIDE)) >= MIN_SHARPNESS)


@cache
def _filters(device: torch.device) -> tuple[Tensor, Tensor]:
    """A taper [SIDE, SIDE], and masks [frequencies, 4]: the coarse band by direction, then the fine one."""
    taper = torch.hann_window(SIDE, periodic=False)
    down, across = torch.fft.fftfreq(SIDE, 1 / SIDE)[:, None], torch.fft.rfftfreq(SIDE, 1 / SIDE)
    radius, steep = down.hypot(across), down.abs() > across
    masks = [
        (low <= radius) & (radius < high) & side
        for low, high in (COARSE_BAND, FINE_BAND)
        for side in (steep, ~steep)
    ]
    return taper.outer(taper).to(device), torch.stack(masks, -1).flatten(0, 1).float().to(device)
