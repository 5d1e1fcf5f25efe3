"""Histograms of the target's pixels and its surroundings', which survive any change of shape."""

import torch
from torch import Tensor

from gazesim.appearance.features import Cells
from gazesim.settings import Part, setting


class ColourModel(Part):
    """Counts pixels in H bins: each colour, in a plain or a textured cell."""

    levels: int = setting(16, "Bins along each of red, green and blue.", 2, 32)
    textured: float = setting(0.2, "The contrast from which a cell counts as textured.")
    core: float = setting(0.68, "The share of the box whose pixels count as the target's.", strict=True)
    margin: float = setting(1.05, "Where the surroundings begin, in half-boxes.")
    pseudocount: float = setting(1e-5, "Added to every bin, so that a new colour is neutral.", strict=True)
    rate: float = setting(0.074, "The share of the histograms that a trusted frame replaces.", 0, 1)

    def bins(self, cells: Cells) -> Tensor:
        """The bins [B, 4, G * G] of the four corner pixels of each cell."""
        red, green, blue = (cells.corners * (self.levels / 256)).floor_().unbind(1)
        textured = cells.contrast.flatten(2) > self.textured**2
        bins = blue.add(green, alpha=self.levels).add_(red, alpha=self.levels**2)
        return bins.add_(textured, alpha=self.levels**3).long()

    def bin_colours(self, device: torch.device) -> Tensor:
        """The RGB [3, H] at the middle of each bin."""
        steps = torch.arange(0.5, self.levels, device=device) * (256 / self.levels)
        return torch.cartesian_prod(steps, steps, steps).T.repeat(1, 2)

    def count(self, bins: Tensor, places: Tensor) -> Tensor:
        """Histograms [B, 2, H] of the target and of its surroundings, each summing to 1.

        `places` [B, 2, G] is where the columns and the rows of cells lie, in the target's own coordinates.
        """
        core = (places / self.core).square().square().clamp(max=20).neg().exp()
        within = (places.abs() < self.margin).float()
        target, box = (lines[:, 1, :, None] * lines[:, 0, None] for lines in (core, within))
        weights = torch.stack([target, 1 - box], 1).flatten(2)
        # Whole numbers add up to the same in any order, so a seed gives the same boxes on CUDA too.
        unit = 2.0**-30
        weights = (weights / ((bins.shape[1] * weights.sum(-1, keepdim=True) + 1e-6) * unit)).int()
        counts = weights.new_zeros(bins.shape[0], 2, 2 * self.levels**3)
        index = bins.flatten(1)[:, None].expand(-1, 2, -1)
        # Bins start a little above zero, or those that fade would become slow subnormal numbers.
        return (
            counts.scatter_add_(2, index, weights.repeat(1, 1, bins.shape[1])).float().mul_(unit).add_(1e-12)
        )

    def odds(self, histograms: Tensor) -> Tensor:
        """For each bin, the probability [B, H] that such a pixel is the target's."""
        target, surroundings = (histograms + self.pseudocount).unbind(1)
        return target / (target + surroundings)


def overlap(first: Tensor, second: Tensor) -> Tensor:
    """The Bhattacharyya coefficient [...] of histograms [..., H]: 1 when equal, 0 when disjoint."""
    return (first * second).sqrt().sum(-1)


def ownership(odds: Tensor, bins: Tensor, cells: Cells) -> Tensor:
    """The probability [B, 1, G, G] that each cell is the target's, by the table `odds`."""
    return odds.gather(1, bins.flatten(1)).view_as(bins).mean(1).view_as(cells.contrast)
