"""The local binary pattern family: LBP, CSLBP and FPLBP, as batched histograms over a grid of cells.

Their lengths equal those of the descriptors published with YouTube Faces (1770, 480 and 560). Their values do
not, because only the lengths of those are documented: never compare one kind with the other.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gazesim.data.frames import LUMA
from gazesim.errors import InputError
from gazesim.lowlevel import block_size

# The side of YouTube Faces' crops. Other sizes are resized to it.
SIDE = 100
# The least difference that sets a bit of CSLBP or FPLBP, for intensities from 0 to 1.
THRESHOLD = 0.01
# FPLBP's two rings and the ceiling on its normalised counts (Wolf, Hassner and Taigman, 2008).
INNER_RADIUS, OUTER_RADIUS, CEILING = 4, 5, 0.2


class _PatternHistogram(nn.Module):
    """Crops to descriptors [N, D]: a code for each pixel, counted in each cell."""

    cells: tuple[int, int]
    bins: int

    def forward(self, crops: Tensor) -> Tensor:
        """Describe grey [N, H, W] or [N, 1, H, W], or RGB [N, 3, H, W] crops: uint8, or float from 0 to 1."""
        crops = crops[:, None] if crops.ndim == 3 else crops
        if crops.ndim != 4 or crops.shape[1] not in (1, 3) or 0 in crops.shape[2:]:
            raise InputError(f"Face crops must be [N, H, W] or [N, 1 or 3, H, W], not {list(crops.shape)}.")
        if not len(crops):
            return torch.zeros(0, math.prod(self.cells) * self.bins, device=crops.device)
        blocks = crops.split(block_size(16 * SIDE * SIDE, crops.device))
        return torch.cat([self.normalise(self._count(self.codes(_grey_levels(block)))) for block in blocks])

    def codes(self, grey: Tensor) -> Tensor:
        """Each inner pixel's code [N, h, w], for grey levels [N, H, W] from 0 to 255."""
        raise NotImplementedError

    def normalise(self, counts: Tensor) -> Tensor:
        """The square root of each cell's L1-normalised histogram, for `counts` [N, cells, codes]."""
        return (counts / counts.sum(2, keepdim=True)).sqrt().flatten(1)

    def _count(self, codes: Tensor) -> Tensor:
        (rows, columns), (height, width) = self.cells, codes.shape[1:]
        row = torch.arange(height, device=codes.device) * rows // height
        column = torch.arange(width, device=codes.device) * columns // width
        slots = ((row[:, None] * columns + column) * self.bins + codes).flatten(1)
        counts = torch.zeros(len(codes), rows * columns * self.bins, device=codes.device)
        return counts.scatter_add_(1, slots, counts.new_ones(1).expand_as(slots)).view(
            len(codes), -1, self.bins
        )


class LBP(_PatternHistogram):
    """Ojala's uniform patterns on a ring of 8 at radius 1: 6 x 5 cells of 59 bins."""

    cells, bins = (6, 5), 59
    bin_of_code: Tensor

    def __init__(self) -> None:
        super().__init__()
        uniform = [(code ^ (code >> 1 | (code & 1) << 7)).bit_count() <= 2 for code in range(256)]
        bins = [sum(uniform[:code]) if uniform[code] else self.bins - 1 for code in range(256)]
        self.register_buffer("bin_of_code", torch.tensor(bins), persistent=False)

    def codes(self, grey: Tensor) -> Tensor:
        centre = _shifted(grey, 0, 0, 1)
        codes = _pack_bits([neighbour >= centre for neighbour in _ring(grey, 1, 1)])
        return self.bin_of_code.index_select(0, codes.flatten().int()).view(codes.shape)


class CSLBP(_PatternHistogram):
    """Heikkila's centre-symmetric patterns, four bits from opposite neighbours: 6 x 5 cells of 16 bins."""

    cells, bins = (6, 5), 16

    def codes(self, grey: Tensor) -> Tensor:
        ring = _ring(grey, 1, 1)
        return _pack_bits([ring[bit] - ring[bit + 4] > THRESHOLD * 255 for bit in range(4)])


class FPLBP(_PatternHistogram):
    """Four-patch patterns: 7 x 5 cells of 16 bins.

    D_i is the squared distance from the 3 x 3 patch i of the inner ring to patch i + 1 of the outer one, and
    bit i is D_i - D_(i+4) > 0.01.
    """

    cells, bins = (7, 5), 16

    def codes(self, grey: Tensor) -> Tensor:
        inner, outer = (_ring(grey, radius, OUTER_RADIUS) for radius in (INNER_RADIUS, OUTER_RADIUS))
        squares = [(inner[at] - outer[(at + 1) % 8]).square_() for at in range(8)]
        differences = (_patch_sums(squares[bit] - squares[bit + 4]) for bit in range(4))
        return _pack_bits([difference > THRESHOLD * 255**2 for difference in differences])

    def normalise(self, counts: Tensor) -> Tensor:
        """Unit length, a ceiling, and unit length again, in each cell."""
        return functional.normalize(functional.normalize(counts, dim=2).clamp(max=CEILING), dim=2).flatten(1)


def _grey_levels(crops: Tensor) -> Tensor:
    """Whole grey levels [N, 100, 100], so that ties fall the same way for uint8 and float input."""
    levels = crops.float() * 255 if crops.is_floating_point() else crops.float()
    if levels.shape[1] == 3:
        levels = (levels * levels.new_tensor(LUMA)[:, None, None]).sum(1, keepdim=True)
    if levels.shape[2:] != (SIDE, SIDE):
        levels = functional.interpolate(levels, (SIDE, SIDE), mode="bilinear", antialias=True)
    return levels[:, 0].round()


def _shifted(grey: Tensor, down: int, right: int, border: int) -> Tensor:
    height, width = grey.shape[1:]
    return grey[:, border + down : height - border + down, border + right : width - border + right]


def _ring(grey: Tensor, radius: int, border: int) -> list[Tensor]:
    """For each pixel clear of the `border`, 8 bilinear samples at `radius`, anticlockwise from east."""
    near, fraction = int(radius / math.sqrt(2)), radius / math.sqrt(2) % 1
    samples = []
    for down, right in ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)):
        if down and right:
            close, far = (
                _shifted(grey, down * step, right * near, border).lerp(
                    _shifted(grey, down * step, right * (near + 1), border), fraction
                )
                for step in (near, near + 1)
            )
            samples.append(close.lerp_(far, fraction))
        else:
            samples.append(_shifted(grey, down * radius, right * radius, border))
    return samples


def _patch_sums(values: Tensor) -> Tensor:
    rows = values[:, :-2] + values[:, 1:-1] + values[:, 2:]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _pack_bits(bits: list[Tensor]) -> Tensor:
    codes = bits[0].to(torch.uint8)
    for place, bit in enumerate(bits[1:], 1):
        codes.add_(bit.view(torch.uint8), alpha=1 << place)
    return codes
