"""What lies behind a target: the periphery's picture of its surroundings, remembered where it is covered.

The camera's shift is estimated from frame to frame, so the memory serves a fixed and a panning camera alike.
Where it cannot be lined up, nothing matches and nothing is concluded.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.fft import fftfreq, irfft2, rfft2
from torch.nn.functional import grid_sample, pad

from gazesim.geometry import cell_centres, sampling_grid
from gazesim.settings import Part, setting


class Memory(NamedTuple):
    """Opponent colours on the G x G cells of `region`."""

    region: Tensor  # [B, 5]
    # [B, 7, G, G]: how far each cell is known, its colour times that, and its colour on the last frame
    layers: Tensor


class Comparison(NamedTuple):
    """A window against the memory. The maps are [B, 1, G, G]."""

    memory: Memory  # lined up with the window
    behind: Tensor  # from 0 to 1: the cell shows the background that is remembered there
    change: Tensor  # the squared difference from the last frame
    slope: Tensor  # the squared difference from one cell to the next


def slope(picture: Tensor) -> Tensor:
    """The squared change [B, 1, G, G] of the colours `picture` [B, 3, G, G] from one cell to the next."""
    padded = pad(picture, (1, 1, 1, 1), "replicate")
    across, down = (
        padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2],
        padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1],
    )
    return across.square_().addcmul_(down, down).sum(1, keepdim=True) / 4


class Background(Part):
    """Tells which cells of a window of opponent colours [B, 3, G, G] show the remembered background."""

    noise: float = setting(0.015, "Colours this far apart, of the full range, still match.", strict=True)
    slack: float = setting(0.3, "So do colours that this shift, in cells, would explain.")
    camera_shift: float = setting(
        6.0, "The deviation of the camera's shift in a frame, in cells.", strict=True
    )
    margin: float = setting(1.2, "Cells beyond this many half-boxes from the target are background.")
    lasting: float = setting(
        0.98, "The share of what is known under the target that each step passes on.", 0, 1
    )
    weight: float = setting(0.5, "What a box of nothing but background loses of the periphery's score.")

    def prepare(self, cells: int) -> None:
        """Build what depends on the window's `cells` a side."""
        line, shifts = cell_centres(cells), fftfreq(cells, 1 / cells)
        taper, prior = (line * math.pi / 2).cos(), (shifts.square() / (-2 * self.camera_shift**2)).exp()
        self.line = nn.Buffer(line, persistent=False)
        self.taper = nn.Buffer(taper[:, None] * taper, persistent=False)
        self.prior = nn.Buffer(prior[:, None] * prior, persistent=False)
        self.shifts = nn.Buffer(2 / cells * torch.cartesian_prod(shifts, shifts).flip(-1), persistent=False)

    def init(self, picture: Tensor, region: Tensor, places: Tensor) -> Memory:
        """The memory of one window. `places` [B, 2, G] is where its columns and rows lie, in half-boxes."""
        blank = Memory(region, picture.new_zeros(len(picture), 7, *picture.shape[2:]))
        return self.adapt(blank, picture, places, torch.ones_like(region[:, 0]))

    def compare(self, memory: Memory, picture: Tensor, region: Tensor) -> Comparison:
        """Line the memory up with the `picture` of `region`, and match them."""
        grid = sampling_grid(memory.region, region, self.line)
        shift = self._camera_shift(grid_sample(memory.layers[:, :2], grid, align_corners=False), picture)
        # From one frame to the next the two regions differ too little in size and angle to alter the shift.
        layers = grid_sample(memory.layers, grid - shift[:, None, None], align_corners=False)
        known, steepness = layers[:, :1], slope(picture)
        unlike = (layers[:, 1:4] / known.clamp(min=1e-3) - picture).square_().sum(1, keepdim=True)
        tolerance = steepness * (-2 * self.slack**2) - 2 * self.noise**2
        behind = (unlike / tolerance).clamp_(min=-20).exp_() * known
        change = (layers[:, 4:] - picture).square_().sum(1, keepdim=True)
        return Comparison(Memory(region, layers), behind, change, steepness)

    def share(self, comparison: Comparison, box_filter: Tensor) -> Tensor:
        """How much [B, G, G] of a box on each cell shows the background.

        `box_filter` [B, 2, G, G] averages a box along x and y. Cells count by their slope, since a plain
        cell matches the background wherever it is.
        """
        counts = (comparison.slope + 1e-5).sqrt()
        sums = box_filter[:, 1:] @ torch.cat([comparison.behind * counts, counts], 1) @ box_filter[:, :1].mT
        return sums[:, 0] / sums[:, 1]

    def adapt(self, memory: Memory, picture: Tensor, places: Tensor, trust: Tensor) -> Memory:
        """Remember what lies around a target, as far as `trust` [B] says where that is."""
        within = places.abs() < self.margin
        outside = ~(within[:, 1:, :, None] & within[:, :1, None]) * trust.view(-1, 1, 1, 1)
        seen = (memory.layers[:, :4] * self.lasting).lerp_(pad(picture, (0, 0, 0, 0, 1, 0), value=1), outside)
        return Memory(memory.region, torch.cat([seen, picture], 1))

    def _camera_shift(self, layers: Tensor, picture: Tensor) -> Tensor:
        """The shift [B, 2] of `picture` against the known brightness, in the window's own coordinates."""
        known = layers[:, :1]
        weighted = torch.cat([layers[:, 1:], picture[:, :1] * known], 1) * self.taper
        weights = known * self.taper
        mean = weighted.sum((2, 3), keepdim=True) / weights.sum((2, 3), keepdim=True).clamp_(min=1e-3)
        before, after = rfft2(weighted.addcmul_(mean, weights, value=-1)).unbind(1)
        cross = before.conj() * after
        # Partly whitened, between plain correlation, whose peak is broad, and phase correlation's noise.
        response = (irfft2(cross * (cross.abs() + 1e-4).rsqrt_()) * self.prior).flatten(1)
        # The centroid of the highest peak's upper part, which places it between cells.
        peak = response.sub(response.amax(1, keepdim=True), alpha=0.6).relu_()
        return peak @ self.shifts / peak.sum(1, keepdim=True).clamp_(min=1e-9)
