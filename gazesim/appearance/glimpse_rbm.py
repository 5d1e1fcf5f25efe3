"""A binary RBM whose inputs are the cells of a glimpse, each weighed by the pixels that it stands for."""

from pathlib import Path

import torch
from torch import Tensor

from gazesim.appearance.glimpse_sensor import GLIMPSE_SIZE, GlimpseSensor
from gazesim.appearance.rbm import BinaryRBM

# Binary units to a pixel, and at most to a cell. With these and the sparse start below, a neighbouring digit
# outscored the target least often, on training digits.
UNITS_PER_PIXEL, MOST_UNITS = 2, 12
FIRST_HIDDEN_BIAS = -5.0
MEAN_GREY = 0.3  # Of a glimpse of a digit in clutter.


class GlimpseRBM(BinaryRBM):
    """Input i is the mean of n_i binary units with tied weights, so that the periphery is not drowned out.

    A plain RBM gives a 4 x 4 cell the say of one pixel, and learns little beyond the fovea. Here the visible
    units are sqrt(n) v, which makes plain gradient steps the same size for every cell. It is saved as
    the plain `BinaryRBM` with the same hidden units.
    """

    roots: Tensor

    def __init__(self, hidden: int = 500, seed: int = 0) -> None:
        super().__init__(GLIMPSE_SIZE, hidden, seed)
        units = (UNITS_PER_PIXEL * GlimpseSensor().cells.square()).clamp(max=MOST_UNITS)
        self.register_buffer("roots", units.sqrt(), persistent=False)
        with torch.no_grad():
            self.weight.mul_(self.roots)
            self.hidden_bias.fill_(FIRST_HIDDEN_BIAS)
            self.visible_bias.copy_(torch.tensor(MEAN_GREY).logit() * self.roots)

    def visible(self, inputs: Tensor) -> Tensor:
        return inputs * self.roots

    def transition(self, visible: Tensor, noise: Tensor) -> Tensor:
        """Sample the hidden units, then take each cell's mean."""
        hidden = (noise[:, : len(self.weight)] < self.hidden_input(visible).sigmoid()).to(visible.dtype)
        return self.visible((torch.addmm(self.visible_bias, hidden, self.weight) / self.roots).sigmoid())

    def pixel_filters(self) -> Tensor:
        return super().pixel_filters() * self.roots

    def save(self, path: str | Path) -> None:
        plain = BinaryRBM(**self.sizes)
        scaled = {"weight": self.pixel_filters(), "visible_bias": self.visible_bias * self.roots}
        plain.load_state_dict(self.state_dict() | scaled)
        plain.save(path)
