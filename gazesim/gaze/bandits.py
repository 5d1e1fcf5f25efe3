"""Exponential weights over a grid of K gazes: Hedge, which sees every reward, and EXP3, which sees one."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gazesim.gaze.base import GazePolicy, gaze_grid, nearest
from gazesim.settings import Part, setting


class Weights(NamedTuple):
    log_weights: Tensor  # [B, K], log omega, shifted so that the largest is 0


class _ExponentialWeights(Part, GazePolicy[Weights]):
    side: int = setting(3, "Gazes along each side of the grid.", 1, 32)

    def setup(self) -> None:
        self.gazes = nn.Buffer(gaze_grid(self.side), persistent=False)

    def init(self, batch: int, device: torch.device) -> Weights:
        return Weights(torch.zeros(batch, len(self.gazes), device=device))

    def probabilities(self, state: Weights) -> Tensor:
        """The chance [B, K] that each gaze is the next fixation."""
        return state.log_weights.softmax(1)

    def surface(self, state: Weights, gazes: Tensor) -> Tensor:
        return self.probabilities(state).index_select(1, nearest(gazes, self.gazes))

    def _draw(self, state: Weights, noise: Tensor) -> Tensor:
        """The index [B, 1] of the fixation."""
        passed = self.probabilities(state).cumsum(1) <= noise.narrow(1, 0, 1)
        return passed.sum(1, keepdim=True).clamp(max=len(self.gazes) - 1)

    def _look_up(self, indices: Tensor) -> Tensor:
        return self.gazes.index_select(0, indices.flatten()).view(*indices.shape, 2)

    def _credit(self, state: Weights, indices: Tensor, gains: Tensor) -> Weights:
        log_weights = state.log_weights.scatter_add(1, indices, gains)
        return Weights(log_weights - log_weights.amax(1, keepdim=True))


class Hedge(_ExponentialWeights):
    """Full information: all `side`^2 gazes are scored each frame, and p = softmax(rate x summed reward)."""

    rate: float = setting(0.1, "How fast the policy commits to the best gaze.", strict=True)

    def select(self, state: Weights, noise: Tensor, confidence: Tensor) -> Tensor:
        count = len(self.gazes)
        return self._look_up((self._draw(state, noise) + torch.arange(count, device=noise.device)) % count)

    def observe(self, state: Weights, gazes: Tensor, rewards: Tensor) -> Weights:
        return self._credit(state, nearest(gazes, self.gazes), self.rate * rewards)


class EXP3(_ExponentialWeights):
    """Partial information, the paper's Algorithm 1: p = (1 - gamma) omega / sum(omega) + gamma / K.

    The fixation alone is scored, and its omega grows by exp(gamma r / (p K)).
    """

    gamma: float = setting(0.1, "The share of looks that explore.", 1e-6, 1)

    def probabilities(self, state: Weights) -> Tensor:
        return (1 - self.gamma) * super().probabilities(state) + self.gamma / len(self.gazes)

    def select(self, state: Weights, noise: Tensor, confidence: Tensor) -> Tensor:
        return self._look_up(self._draw(state, noise))

    def observe(self, state: Weights, gazes: Tensor, rewards: Tensor) -> Weights:
        indices = nearest(gazes, self.gazes)
        estimate = rewards / self.probabilities(state).gather(1, indices)
        return self._credit(state, indices, self.gamma / len(self.gazes) * estimate)
