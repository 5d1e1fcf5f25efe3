"""Whether a face holds enough detail to be judged.

Small and blurred faces of different people look alike to every descriptor, so judging them gives false
accepts.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from gazesim.data.windows import cut_windows
from gazesim.faces.reading.alignment import face_widths

# On Pointing'04, distances between people hold down to faces 34 px wide, and are 15% shorter at 26 px.
MIN_WIDTH = 32
# The sharpness of a face 20 to 25 px wide, once enlarged. Faces in focus have 0.2 to 0.4.
MIN_SHARPNESS = 0.13
# Sharpness compares two bands, in cycles per aligned window. A face of `MIN_WIDTH` ends inside the finer one.
COARSE_BAND, FINE_BAND = (3, 6), (12, 20)
# What a blurred picture holds up here is sensor noise, which the fine band holds as well.
NOISE_BAND = (36, 48)
# Bilinear sampling halves the power of noise in that band, and hardly touches the fine one.
NOISE_GAIN = 2
# Pixelated faces reach 0.5 to 0.9 in `blockiness`, or 0.26 once compressed. Others stay under 0.24.
MAX_BLOCKINESS = 0.25
# Tiles across a window that count as a mosaic: finer ones leave as much detail as a face of `MIN_WIDTH` has.
TILES = (5, 36)
# Pixels across the crop that is measured: enough to resolve the edges of the finest tiles.
SIDE = 96


def sharpness(crops: Tensor) -> Tensor:
    """Fine detail relative to coarse [N] in `crops` [N, 3, SIDE, SIDE], whatever their contrast.

    It is the lower of the horizontal and the vertical figure, because motion blurs along one direction only.
    """
    taper, bands = _filters(crops.device)
    grey = crops.mean(1)
    grey = grey - (grey * taper).sum((1, 2), keepdim=True) / taper.sum()
    power = torch.fft.rfft2(grey * taper).abs().square()
    coarse, fine, noise = (power.flatten(1) @ bands).chunk(3, -1)
    _, fine_size, noise_size = bands.sum(0).chunk(3)
    detail = (fine - NOISE_GAIN * noise * fine_size / noise_size).clamp(min=0)
    return (detail / coarse.clamp(min=1e-6)).sqrt().amin(-1)


def blockiness(crops: Tensor) -> Tensor:
    """How regularly spaced [N] the edges of upright `crops` [N, 3, SIDE, SIDE] are, both across and down.

    The edges of a pixelated face pass for sharpness, yet such faces all look alike.
    """
    grey = crops.mean(1)
    edges = torch.stack([grey.diff(dim=1).abs().mean(2), grey.diff(dim=2).abs().mean(1)], 1)
    # Padding to twice the length finds periods that do not divide the side.
    spectrum = torch.fft.rfft(edges, 2 * SIDE).abs()
    return (spectrum[..., 2 * TILES[0] : 2 * TILES[1]].amax(-1) / spectrum[..., 0].clamp(min=1e-3)).amin(-1)


def is_clear(frame: Tensor, windows: Tensor) -> Tensor:
    """Whether [N] the faces in aligned `windows` [N, 5] of `frame` [H, W, 3] are large and sharp enough."""
    large = face_widths(windows) >= MIN_WIDTH
    if not large.any():
        return large
    # A mosaic's tiles follow the frame's axes, however the head is tilted.
    crops = cut_windows(frame, functional.pad(windows[:, :4], (0, 1)), SIDE)
    return large & (sharpness(crops) >= MIN_SHARPNESS) & (blockiness(crops) <= MAX_BLOCKINESS)


@cache
def _filters(device: torch.device) -> tuple[Tensor, Tensor]:
    """A taper [SIDE, SIDE], and masks [frequencies, 6] of the coarse, fine and noise bands by direction."""
    taper = torch.hann_window(SIDE, periodic=False)
    down, across = torch.fft.fftfreq(SIDE, 1 / SIDE)[:, None], torch.fft.rfftfreq(SIDE, 1 / SIDE)
    radius, steep = down.hypot(across), down.abs() > across
    masks = [
        (low <= radius) & (radius < high) & side
        for low, high in (COARSE_BAND, FINE_BAND, NOISE_BAND)
        for side in (steep, ~steep)
    ]
    return taper.outer(taper).to(device), torch.stack(masks, -1).flatten(0, 1).float().to(device)
