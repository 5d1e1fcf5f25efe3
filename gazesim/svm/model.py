"""A batch of fitted linear classifiers."""

from typing import Any, NamedTuple

from torch import Tensor

from gazesim.errors import InputError
from gazesim.svm.problem import as_tensor


class ConvergenceError(InputError):
    """A problem's duality gap stayed above the tolerance, in float64 too."""


class LinearSVM(NamedTuple):
    """B linear classifiers. `weight` and `bias` carry gradients."""

    weight: Tensor  # in the original coordinates [B, D]
    bias: Tensor  # [B]
    gap: Tensor  # (primal - dual) / primal, which bounds the objective's relative excess [B]
    dual: Tensor  # alpha, positive on the support vectors [B, N]

    def decision(self, x: Any) -> Tensor:
        """The decision values w . x + b [B, M], for `x` [B, M, D], or [M, D] to show all B the same rows."""
        x, (batch, features) = as_tensor(x, self.weight.device).to(self.weight.dtype), self.weight.shape
        if x.shape[-1:] != (features,) or x.shape[:-2] not in ((), (1,), (batch,)) or x.ndim < 2:
            raise InputError(f"x must be [{batch}, M, {features}] or [M, {features}], not {list(x.shape)}.")
        products = self.weight @ x.T if x.ndim == 2 else (self.weight[:, None] @ x.mT)[:, 0]
        return products + self.bias[:, None]
