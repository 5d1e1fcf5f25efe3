"""A batch of fitted linear classifiers."""

from typing import NamedTuple

from torch import Tensor

from gazesim.errors import InputError


class ConvergenceError(InputError):
    """A problem's duality gap stayed above the tolerance, in float64 too."""


class LinearSVM(NamedTuple):
    """B linear classifiers. `weight` and `bias` carry gradients."""

    weight: Tensor  # in the original coordinates [B, D]
    bias: Tensor  # [B]
    gap: Tensor  # (primal - dual) / primal, which bounds the objective's relative excess [B]
    dual: Tensor  # alpha, positive on the support vectors [B, N]

    def decision(self, x: Tensor) -> Tensor:
        """The decision values w . x + b [B, M], for `x` [B, M, D], or [M, D] to show all B the same rows."""
        products = self.weight @ x.T if x.ndim == 2 else (self.weight[:, None] @ x.mT)[:, 0]
        return products + self.bias[:, None]
