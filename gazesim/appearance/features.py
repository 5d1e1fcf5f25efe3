"""Cell features from the factored RBM's filters.

The RBM's hidden units pool the squares of its filter responses over filters, after dividing by the patch's
contrast. These features keep the filters and the contrast normalisation, but pool over a cell of pixels and
keep the two signs apart, since the sign of an edge helps to tell a target from its background.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, normalize

from gazesim.appearance.rbm import FactoredRBM
from gazesim.errors import InputError

CELL = 3  # pixels across a cell
# Rows: brightness, red against green, and yellow against blue.
OPPONENTS = ((1 / 3, 1 / 3, 1 / 3), (1, -1, 0), (0.5, 0.5, -1))
# Black, grey, white, red, green, blue, yellow, brown, skin and purple.
PALETTE = (
    *((0, 0, 0), (0.5, 0.5, 0.5), (1, 1, 1), (0.75, 0.15, 0.15), (0.2, 0.55, 0.2)),
    *((0.2, 0.3, 0.75), (0.85, 0.8, 0.2), (0.5, 0.33, 0.2), (0.9, 0.62, 0.5), (0.5, 0.25, 0.6)),
)

# Tuned; see docs/tracker.md.
CONTRAST_FLOOR = 0.06  # below this, responses are noise and are not amplified
CLIP = 0.55  # the most that one channel may take of a cell's unit length
UNORIENTED_CUT = 0.7  # the share removed of what all channels have in common
BRIGHTNESS_WEIGHT = 0.45
CHROMA_WEIGHT = 1.9
PALETTE_WEIGHT = 0.25
PALETTE_SHARPNESS = 4.4


class Cells(NamedTuple):
    """What a window of G x G cells holds."""

    structure: Tensor  # [B, 2F, G, G]: each filter's positive and negative response
    colour: Tensor  # [B, 13, G, G]: opponent colours, and closeness to each colour of the palette
    contrast: Tensor  # [B, 1, G, G]: the squared length of `structure` before it was normalised

    def stacked(self, extra: Tensor) -> Tensor:
        """All channels [B, C, G, G], with `extra` [B, 1, G, G] last, each less its mean over the window."""
        channels = torch.cat([self.structure, self.colour, extra], 1)
        return channels.sub_(channels.mean((2, 3), keepdim=True))


class CellFeatures(nn.Module):
    """Turns RGB windows, which have `border` spare pixels on each side, into `Cells`."""

    filters: Tensor
    column_mean: Tensor
    colours: Tensor
    offsets: Tensor

    def __init__(self, rbm: FactoredRBM) -> None:
        super().__init__()
        filters = rbm.pixel_filters()
        side = math.isqrt(filters.shape[1])
        if side**2 != filters.shape[1] or side % 2 == 0:
            raise InputError(
                f"The RBM needs grey, square patches of odd size, not {filters.shape[1]} inputs."
            )
        self.border = side // 2
        self.structure_channels = 2 * len(filters)
        # The input is R + G + B from 0 to 765.
        self.register_buffer("filters", normalize(filters).view(-1, side, side, 1) / 765)
        self.register_buffer("column_mean", torch.eye(len(filters)).repeat(1, CELL) / CELL**2)
        opponents = torch.tensor(OPPONENTS)
        palette = torch.tensor(PALETTE) @ opponents.T
        weights = torch.tensor([BRIGHTNESS_WEIGHT, CHROMA_WEIGHT, CHROMA_WEIGHT]).diag()
        self.register_buffer(
            "colours", torch.cat([weights, 2 * PALETTE_SHARPNESS * palette]) @ opponents / (255 * CELL**2)
        )
        self.register_buffer("offsets", -PALETTE_SHARPNESS * palette.square().sum(1, keepdim=True))

    def inside(self, window: Tensor) -> Tensor:
        """The window without its border."""
        size = window.shape[-1] - self.border
        return window[..., self.border : size, self.border : size]

    def forward(self, window: Tensor) -> Cells:
        # Channels-last filters give channels-last responses, without a reordering on either side.
        responses = conv2d(window.sum(1, keepdim=True), self.filters.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        signed, unsigned = self._pool(responses), self._pool(responses.abs_())
        structure = torch.cat([unsigned + signed, unsigned - signed], 1)
        contrast = structure.square().sum(1, keepdim=True)
        nearby = avg_pool2d(contrast, 3, 1, 1, count_include_pad=False)
        structure.mul_(nearby.add_(CONTRAST_FLOOR**2).rsqrt_()).clamp_(0, CLIP)
        # The power 3/4, which lets weak edges count. rsqrt is much faster than sqrt or pow.
        inverse_root = structure.add_(1e-12).rsqrt_()
        structure = inverse_root.rsqrt().div_(inverse_root)
        structure.sub_(structure.mean(1, keepdim=True), alpha=UNORIENTED_CUT)

        mean_colour = _add_up(_add_up(self.inside(window), 2), 3).flatten(2)
        opponent, closeness = (self.colours @ mean_colour).tensor_split([3], 1)
        colour = torch.cat([opponent, (closeness + self.offsets).softmax(1) * PALETTE_WEIGHT], 1)
        return Cells(structure, colour.unflatten(2, structure.shape[2:]), contrast)

    def _pool(self, responses: Tensor) -> Tensor:
        """Cell means [B, F, G, G] of `responses` [B, S, S, F], several times faster than avg_pool2d."""
        rows = _add_up(responses, 1)
        batch, cells = rows.shape[:2]
        columns = rows.reshape(batch, cells * cells, -1).mT
        return (self.column_mean.expand(batch, -1, -1) @ columns).view(batch, -1, cells, cells)


def _add_up(pixels: Tensor, axis: int) -> Tensor:
    """Sums over each cell's pixels along one axis."""
    first, second, third = pixels.unflatten(axis, (-1, CELL)).unbind(axis + 1)
    return (first + second).add_(third)
