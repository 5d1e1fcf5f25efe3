"""Policies that learn nothing, to measure the others against."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gazesim.errors import InputError
from gazesim.gaze.base import GazePolicy, gaze_grid
from gazesim.settings import Part, setting


class Clock(NamedTuple):
    frames: Tensor  # [B], how many rewards were seen


class _Baseline(Part, GazePolicy[Clock]):
    def init(self, batch: int, device: torch.device) -> Clock:
        return Clock(torch.zeros(batch, dtype=torch.long, device=device))

    def observe(self, state: Clock, gazes: Tensor, rewards: Tensor) -> Clock:
        return Clock(state.frames + 1)


class Fixed(_Baseline):
    """Always looks at one point."""

    gaze: Sequence[float] = setting((0.0, 0.0), "The point (x, y) of [-1, 1]^2.")

    def setup(self) -> None:
        if len(self.gaze) != 2 or not all(-1 <= value <= 1 for value in self.gaze):
            raise InputError(f"A gaze is x, y, each from -1 to 1; got {self.gaze}.")
        self.point = nn.Buffer(torch.tensor(self.gaze, dtype=torch.float32), persistent=False)

    def select(self, state: Clock, noise: Tensor, confidence: Tensor) -> Tensor:
        return self.point.repeat(noise.shape[0], 1, 1)


class Centre(_Baseline):
    """Always looks at the centre of the box."""

    def select(self, state: Clock, noise: Tensor, confidence: Tensor) -> Tensor:
        return torch.zeros_like(noise).unsqueeze(1)


class Random(_Baseline):
    """Looks at a point drawn uniformly from the box."""

    def select(self, state: Clock, noise: Tensor, confidence: Tensor) -> Tensor:
        return (2 * noise - 1).unsqueeze(1)


class RoundRobin(_Baseline):
    """Visits the gazes of a `side` x `side` grid in turn."""

    side: int = setting(3, "Gazes along each side of the grid.", 1, 32)

    def setup(self) -> None:
        self.gazes = nn.Buffer(gaze_grid(self.side), persistent=False)

    def select(self, state: Clock, noise: Tensor, confidence: Tensor) -> Tensor:
        return self.gazes.index_select(0, state.frames % len(self.gazes)).unsqueeze(1)
