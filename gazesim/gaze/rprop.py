"""The optimiser behind both the acquisition and the hyperparameter fit."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

GROWTH, SHRINKAGE = 1.2, 0.5  # Riedmiller and Braun's values for Rprop
FLAT = 1e-9  # Far above float64 rounding, so that the sign of a rounding error never decides a step.


class Rprop:
    """Steps against the gradient's sign, with a step per element that shrinks whenever that sign flips.

    No element affects another, so B problems share one call, and rounding that varies with the batch size
    does not reach the result. It stands in for `torch.optim.Rprop`, whose first use imports the compiler:
    that takes longer than tracking a short clip.
    """

    def __init__(self, params: Sequence[Tensor], lr: float) -> None:
        (self.point,) = params
        self.size = torch.full_like(self.point, lr)
        self.heading = torch.zeros_like(self.point)

    def zero_grad(self) -> None:
        self.point.grad = None

    def step(self, closure: Callable[[], object]) -> None:
        """Descend along the gradient that `closure` leaves on the point."""
        closure()
        assert self.point.grad is not None
        self.descend(self.point.grad)

    def descend(self, gradient: Tensor) -> None:
        """Move the point, in place."""
        heading = torch.nn.functional.hardshrink(gradient, FLAT).sign()
        turn = heading * self.heading
        self.size = torch.where(turn < 0, self.size * SHRINKAGE, self.size * (1 + (GROWTH - 1) * turn))
        self.heading = heading
        self.point.detach().addcmul_(heading, self.size, value=-1)
