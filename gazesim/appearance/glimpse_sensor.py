"""Foveated glimpses: 132 grey values that are sharp at the gaze and coarse around it.

Three concentric windows of 8, 16 and 24 units are averaged over cells of 1, 2 and 4 units, and the outer two
lose their centres: 64 + 48 + 20 values. A box is 20 units across, the size to which MNIST scales a digit, so
there a unit is a pixel. A template is the box with a border, 28 units across, and always holds the fovea.
Both may be magnified, so that a glimpse sees only a part of them.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, pad

from gazesim.data.frames import Frames
from gazesim.errors import InputError

BOX_UNITS, TEMPLATE_UNITS = 20, 28
RINGS = ((0, 8, 1), (8, 16, 2), (16, 24, 4))  # Inner width, outer width and cell, from Bazzani et al. (2010).
GLIMPSE_WIDTH = RINGS[-1][1]
GLIMPSE_SIZE = sum((outer**2 - inner**2) // cell**2 for inner, outer, cell in RINGS)
MARGIN = GLIMPSE_WIDTH // 2 + 1  # Around a box: room for a glimpse at its edge, and for interpolation.
SPECKLE = 2  # Of 3 x 3 pixels, this many may be noise. Three can be a line.
IMAGES_AT_ONCE = 512  # Keeps the pyramids of training images to a few tens of megabytes.


class Window(NamedTuple):
    """A square of the frame, ready for glimpses."""

    pyramid: Tensor  # [B, 1, 3 S, S]: the means of every cell of each ring's size, one ring below another
    origin: Tensor  # [B, 1, 2]: its top-left corner in the frame
    unit: Tensor  # [B, 1, 2]: frame pixels to one of its own


def build_pyramid(images: Tensor) -> Tensor:
    """[B, 1, 3 H, W] from `images` [B, H, W]. A cell's mean is stored at its top-left pixel."""
    levels = [images]
    for _, _, cell in RINGS[:-1]:
        rows = levels[-1][..., cell:] + levels[-1][..., :-cell]
        levels.append(pad((rows[:, cell:] + rows[:, :-cell]).mul_(0.25), (0, cell, 0, cell)))
    return torch.cat(levels, 1).unsqueeze(1)


def cut_window(frames: Frames, centres: Tensor, unit: Tensor, reach: int) -> Window:
    """A window for every glimpse within `reach` units of `centres` [B, 1, 2], at `unit` [B, 1, 2]."""
    side = GLIMPSE_WIDTH + 2 * reach + 2  # The origin's rounding takes up to one more pixel at either end.
    origin = (centres - unit * (side / 2)).round()
    return Window(build_pyramid(_grey(frames, origin, unit, side)), origin, unit)


def cut_template(frames: Frames, centres: Tensor, unit: Tensor, side: int = TEMPLATE_UNITS) -> Window:
    """The boxes alone, `side` units across, cleaned of speckle and set on a plain ground, as the authors do.

    Their 3 x 3 median erases thin strokes, so here a pixel is only held within its neighbours' middle ranks.
    Their ground is black; here it is the median of the box's rim, which is black for a digit.
    """
    corner = centres - unit * (side / 2)
    patches = _grey(frames, corner - unit, unit, side + 2).unfold(1, 3, 1).unfold(2, 3, 1).flatten(3)
    ranked = patches.sort(3).values
    box = patches.select(3, 4).clamp(ranked.select(3, SPECKLE), ranked.select(3, -1 - SPECKLE))
    rim = torch.cat([box.select(axis, end) for axis in (1, 2) for end in (0, -1)], 1)
    ground = rim.median(1).values.view(-1, 1, 1)
    return Window(build_pyramid(pad(box - ground, (MARGIN,) * 4) + ground), corner - unit * MARGIN, unit)


def _grey(frames: Frames, origin: Tensor, unit: Tensor, side: int) -> Tensor:
    ticks = origin.mT + unit.mT * torch.arange(0.5, side, device=origin.device)
    red, green, blue = frames.gather(*ticks.unbind(1)).unbind(3)
    return red.float().add_(green).add_(blue).div_(3 * 255)


class GlimpseSensor(nn.Module):
    """Reads glimpses from pyramids, and draws them as pictures."""

    offsets: Tensor
    shifts: Tensor
    rings: Tensor

    def __init__(self) -> None:
        super().__init__()
        offsets, shifts, rings = [], [], []
        for ring, (inner, outer, cell) in enumerate(RINGS):
            line = torch.arange(cell / 2, outer, cell) - outer / 2
            cells = torch.cartesian_prod(line, line).flip(1)
            cells = cells[cells.abs().amax(1) > inner / 2]
            offsets.append(cells)
            shifts.append(torch.full_like(cells, (1 - cell) / 2))
            rings.append(torch.full_like(cells, ring) * torch.tensor([0, 1]))
        for name, parts in {"offsets": offsets, "shifts": shifts, "rings": rings}.items():
            self.register_buffer(name, torch.cat(parts), persistent=False)

    def forward(self, window: Window, centres: Tensor, unit: Tensor) -> Tensor:
        """The glimpses [B, M, 132] at `centres` [B, M, 2] of the frame, `unit` [B, M, 2] pixels a unit."""
        return self.read(window.pyramid, (centres - window.origin) / window.unit, unit / window.unit)

    def read(self, pyramid: Tensor, centres: Tensor, zoom: Tensor) -> Tensor:
        """The same, with `centres` and `zoom` in the pyramid's own pixels."""
        height, width = pyramid.shape[2:]
        # The grid is centres + zoom x offsets + shifts. As one product it is several times faster than as
        # sums that broadcast over a last axis of 2.
        axes = torch.eye(2, device=pyramid.device).unsqueeze(1).expand(-1, GLIMPSE_SIZE, -1)
        to_grid = axes[0] * (2 / width) + axes[1] * (2 / height)
        constant = (self.shifts + self.rings * (height / len(RINGS))) * to_grid - 1
        basis = (torch.cat([axes, axes * self.offsets]) * to_grid).flatten(1)
        grid = torch.addmm(constant.flatten(), torch.cat([centres, zoom], 2).flatten(0, 1), basis)
        return grid_sample(
            pyramid, grid.view(pyramid.shape[0], -1, GLIMPSE_SIZE, 2), align_corners=False
        ).squeeze(1)

    @property
    def cells(self) -> Tensor:
        """The width [132] of each value's cell, in units."""
        return 1 - 2 * self.shifts[:, 0]

    def picture(self, glimpses: Tensor) -> Tensor:
        """`glimpses` [..., 132] as images [..., 24, 24]."""
        line = torch.arange(0.5, GLIMPSE_WIDTH, device=glimpses.device) - GLIMPSE_WIDTH / 2
        distance = (torch.cartesian_prod(line, line).flip(1).unsqueeze(1) - self.offsets).abs().amax(2)
        inside = distance < self.cells / 2
        return glimpses[..., inside.byte().argmax(1)].unflatten(-1, (GLIMPSE_WIDTH, GLIMPSE_WIDTH))


def random_glimpses(images: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` glimpses [count, 132], at random places inside uint8 `images` [M, H, W], to train on."""
    sensor = GlimpseSensor().to(images.device)
    each = -(-count // len(images))
    room = torch.tensor([images.shape[2], images.shape[1]]) - GLIMPSE_WIDTH
    if room.min() < 0:
        raise InputError(f"A glimpse needs images of at least {GLIMPSE_WIDTH} pixels a side.")
    parts = []
    for part in images.split(IMAGES_AT_ONCE):
        centres = (GLIMPSE_WIDTH / 2 + room * torch.rand(len(part), each, 2, generator=generator)).to(
            images.device
        )
        parts.append(sensor.read(build_pyramid(part / 255), centres, torch.ones_like(centres)))
    glimpses = torch.cat(parts).flatten(0, 1).clamp(0, 1)
    return glimpses[torch.randperm(len(glimpses), generator=generator)[:count]]
