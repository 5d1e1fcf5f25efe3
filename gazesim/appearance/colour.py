"""Histograms of the target's pixels and its surroundings', which survive any change of shape."""

import torch
from torch import Tensor

from gazesim.appearance.features import CELL, Cells

LEVELS = 16  # per colour channel
BINS = 2 * LEVELS**3  # colours, each in a plain or a textured cell
# Added to every bin, so that a colour never seen is as likely in the target as outside it.
PSEUDOCOUNT = 1e-5

# Tuned; see docs/tracker.md.
TEXTURED = 0.2  # the contrast from which a cell counts as textured
CORE = 0.68  # the share of the box whose pixels count as the target's
MARGIN = 1.05  # where the surroundings begin, in half-boxes


def to_bins(pixels: Tensor, cells: Cells) -> Tensor:
    """The bins [B, 4, G * G] of the four corner pixels of each cell, from RGB `pixels` [B, 3, S, S]."""
    batch, _, count, _ = cells.contrast.shape
    corners = pixels.view(batch, 3, count, CELL, count, CELL)[:, :, :, :: CELL - 1, :, :: CELL - 1]
    red, green, blue = (
        corners.permute(0, 1, 3, 5, 2, 4).reshape(batch, 3, 4, -1).mul(LEVELS / 256).floor_().unbind(1)
    )
    bins = blue.add(green, alpha=LEVELS).add_(red, alpha=LEVELS**2)
    return bins.add_(cells.contrast.flatten(2) > TEXTURED**2, alpha=LEVELS**3).long()


def count(bins: Tensor, places: Tensor) -> Tensor:
    """Histograms [B, 2, BINS] of the target and of its surroundings, each summing to 1.

    `places` [B, 2, G] is where the columns and the rows of cells lie, in the target's own coordinates.
    """
    core = (places / CORE).square().square().clamp(max=20).neg().exp()
    within = (places.abs() < MARGIN).float()
    target, box = (lines[:, 1, :, None] * lines[:, 0, None] for lines in (core, within))
    weights = torch.stack([target, 1 - box], 1).flatten(2)
    weights = weights / (bins.shape[1] * weights.sum(-1, keepdim=True) + 1e-6)
    # Bins start a little above zero, or those that fade would become slow subnormal numbers.
    histograms = weights.new_full((len(bins), 2, BINS), 1e-12)
    index = bins.flatten(1)[:, None].expand(-1, 2, -1)
    return histograms.scatter_add_(2, index, weights.repeat(1, 1, bins.shape[1]))


def overlap(first: Tensor, second: Tensor) -> Tensor:
    """The Bhattacharyya coefficient [...] of histograms [..., BINS]: 1 when equal, 0 when disjoint."""
    return (first * second).rsqrt_().reciprocal_().sum(-1)


def odds(histograms: Tensor) -> Tensor:
    """For each bin, the probability [B, BINS] that such a pixel is the target's."""
    target, surroundings = (histograms + PSEUDOCOUNT).unbind(1)
    return target / (target + surroundings)


def ownership(table: Tensor, bins: Tensor, cells: Cells) -> Tensor:
    """The probability [B, 1, G, G] that each cell is the target's, by the `odds` in `table`."""
    return table.gather(1, bins.flatten(1)).view_as(bins).mean(1).view_as(cells.contrast)
