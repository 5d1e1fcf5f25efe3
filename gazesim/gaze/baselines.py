"""Policies that learn nothing, to measure the others against."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.errors import InputError
from gazesim.gaze.base import GazePolicy, gaze_grid


class Clock(NamedTuple):
    frames: Tensor  # [B], how many rewards were seen


class _Baseline(GazePolicy[Clock]):
    def init(self, batch: int, device: torch.device) -> Clock:
        return Clock(torch.zeros(batch, dtype=torch.long, device=device))

    def observe(self, state: Clock, gazes: Tensor, rewards: Tensor) -> Clock:
        return Clock(state.frames + 1)


class Fixed(_Baseline):
    """Always looks at `gaze`, a point (x, y) of [-1, 1]^2."""

    gaze: Tensor

    def __init__(self, gaze: Sequence[float]) -> None:
        super().__init__()
        if len(gaze) != 2 or not all(-1 <= value <= 1 for value in gaze):
            raise InputError(f"A gaze is x, y, each from -1 to 1; got {gaze}.")
        self.register_buffer("gaze", torch.tensor(gaze, dtype=torch.float32))

    def select(self, state: Clock, noise: Tensor, confidence: Tensor) -> Tensor:
        return self.gaze.repeat(len(noise), 1, 1)


class Centre(Fixed):
    """Always looks at the centre of the box."""

    def __init__(self) -> None:
        super().__init__((0.0, 0.0))


class Random(_Baseline):
    """Looks at a point drawn uniformly from the box."""

    def select(self, state: Clock, noise: Tensor, confidence: Tensor) -> Tensor:
        return (2 * noise - 1).unsqueeze(1)


class RoundRobin(_Baseline):
    """Visits the gazes of a `side` x `side` grid in turn."""

    gazes: Tensor

    def __init__(self, side: int = 3) -> None:
        super().__init__()
        self.register_buffer("gazes", gaze_grid(side))

    def select(self, state: Clock, noise: Tensor, confidence: Tensor) -> Tensor:
        return self.gazes.index_select(0, state.frames % len(self.gazes)).unsqueeze(1)
