"""Cell features from the factored RBM's filters.

The RBM's hidden units pool the squares of its filter responses over filters, after dividing by the patch's
contrast. These features keep the filters and the contrast normalisation, but pool over a cell of pixels and
keep the two signs apart, since the sign of an edge helps to tell a target from its background.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, normalize

from gazesim.appearance.rbm import FactoredRBM
from gazesim.data.frames import Frames
from gazesim.data.windows import sample_windows
from gazesim.errors import InputError
from gazesim.geometry import enlarged
from gazesim.lowlevel import cell_sums, pooled_responses, three_quarters_power
from gazesim.settings import Part, setting

# Rows: brightness, red against green, and yellow against blue.
OPPONENTS = ((1 / 3, 1 / 3, 1 / 3), (1, -1, 0), (0.5, 0.5, -1))
# Black, grey, white, red, green, blue, yellow, brown, skin and purple.
PALETTE = (
    *((0, 0, 0), (0.5, 0.5, 0.5), (1, 1, 1), (0.75, 0.15, 0.15), (0.2, 0.55, 0.2)),
    *((0.2, 0.3, 0.75), (0.85, 0.8, 0.2), (0.5, 0.33, 0.2), (0.9, 0.62, 0.5), (0.5, 0.25, 0.6)),
)


class Cells(NamedTuple):
    """What a window of G x G cells holds."""

    region: Tensor  # [B, 5]
    # [B, 2F + 13, G, G]: each filter's positive and negative response, then the opponent colours, then
    # closeness to each colour of the palette
    channels: Tensor
    contrast: Tensor  # [B, 1, G, G]: the squared length of the responses before they were normalised
    corners: Tensor  # [B, 3, 4, G * G]: RGB of each cell's corner pixels, from 0 to 255

    @property
    def picture(self) -> Tensor:
        """The opponent colours [B, 3, G, G]."""
        return self.channels[:, -len(PALETTE) - 3 : -len(PALETTE)]

    def stacked(self, extra: Tensor) -> Tensor:
        """All channels [B, C, G, G], with `extra` [B, 1, G, G] last, each less its mean over the window."""
        channels = torch.cat([self.channels, extra], 1)
        return channels.sub_(channels.mean((2, 3), keepdim=True))


def convolution_filters(rbm: FactoredRBM) -> Tensor:
    """The machine's filters [F, 1, h, h], for images that hold R + G + B from 0 to 765."""
    filters = rbm.pixel_filters()
    side = math.isqrt(filters.shape[1])
    if side**2 != filters.shape[1] or side % 2 == 0:
        raise InputError(f"The RBM needs grey, square patches of odd size, not {filters.shape[1]} inputs.")
    return normalize(filters.detach()).view(-1, 1, side, side) / 765


class CellFeatures(Part):
    """Turns a region of a frame into `Cells`."""

    cell: int = setting(3, "Pixels of the window across a cell.", 2, 8)
    oversampling: float = setting(1.3, "Frame pixels read for each pixel of the window, along an axis.", 1, 4)
    contrast_floor: float = setting(0.06, "Weaker responses are noise, and are not amplified.", strict=True)
    clip: float = setting(0.55, "The most that one channel may take of a cell's unit length.")
    unoriented_cut: float = setting(0.7, "The share removed of what all edge channels have in common.", 0, 1)
    brightness_weight: float = setting(0.45, "The weight of the brightness channel, beside the edges.")
    chroma_weight: float = setting(1.9, "The weight of the two opponent colours.")
    palette_weight: float = setting(0.25, "The weight of the ten named colours.")
    palette_sharpness: float = setting(4.4, "How sharply a cell is assigned to its nearest named colour.")

    def setup(self) -> None:
        opponents = torch.tensor(OPPONENTS)
        palette = torch.tensor(PALETTE) @ opponents.T
        weights = torch.tensor([self.brightness_weight, self.chroma_weight, self.chroma_weight]).diag()
        # -s |c - p|^2 is 2 s p . c - s |p|^2 up to a constant, so one product gives all colour channels.
        colours = torch.cat([weights, 2 * self.palette_sharpness * palette]) @ opponents
        self.colours = nn.Buffer(colours / (255 * self.cell**2), persistent=False)
        offsets = -self.palette_sharpness * palette.square().sum(1, keepdim=True)
        self.offsets = nn.Buffer(offsets, persistent=False)

    def colour_channels(self, sums: Tensor) -> Tensor:
        """The colour channels [B, 13, M] of cells whose pixels' RGB add up to `sums` [B, 3, M]."""
        opponent, closeness = (self.colours @ sums).tensor_split([3], 1)
        return torch.cat([opponent, (closeness + self.offsets).softmax(1) * self.palette_weight], 1)

    def forward(self, frames: Frames, region: Tensor, cells: int, filters: Tensor) -> Cells:
        """The `cells` x `cells` that tile `region` [B, 5], seen through `filters` [F, 1, h, h]."""
        size, border = cells * self.cell, filters.shape[-1] // 2
        side = size + 2 * border
        source = 2 * round(self.oversampling * side / 2)
        window = sample_windows(frames, enlarged(region, side / size), side, source)
        inside = window[..., border : border + size, border : border + size]

        signed, unsigned = pooled_responses(window.sum(1, keepdim=True), filters, self.cell)
        structure = torch.cat([unsigned + signed, unsigned - signed], 1)
        contrast = structure.square().sum(1, keepdim=True)
        nearby = avg_pool2d(contrast, 3, 1, 1, count_include_pad=False)
        structure = (structure * (nearby + self.contrast_floor**2).rsqrt()).clamp_(0, self.clip)
        structure = three_quarters_power(structure)  # which lets weak edges count
        structure -= self.unoriented_cut * structure.mean(1, keepdim=True)

        colour = self.colour_channels(cell_sums(inside, self.cell).flatten(2))
        channels = torch.cat([structure.flatten(2), colour], 1).unflatten(2, (cells, cells))
        ends = slice(None, None, self.cell - 1)
        corners = inside.view(-1, 3, cells, self.cell, cells, self.cell)[:, :, :, ends, :, ends]
        corners = corners.permute(0, 1, 3, 5, 2, 4).reshape(-1, 3, 4, cells**2)
        return Cells(region, channels, contrast, corners)
