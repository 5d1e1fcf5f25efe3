"""The interface of a gaze policy, which sees only actions and rewards."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from gazesim.geometry import cell_grid

State = TypeVar("State")


class GazePolicy(nn.Module, ABC, Generic[State]):
    """Chooses where to look, for B independent targets at once.

    A gaze is a point (x, y) of [-1, 1]^2, which spans the target's box. The state is a named tuple of
    tensors whose first axis is B and whose shapes never change; a row depends on no other row. `select` and
    `observe` run on every frame, so they read nothing back to the host and draw no random numbers.
    """

    @abstractmethod
    def init(self, batch: int, device: torch.device) -> State:
        """The state before any reward."""

    @abstractmethod
    def select(self, state: State, noise: Tensor, confidence: Tensor) -> Tensor:
        """The gazes [B, K, 2] whose rewards the policy needs. The first is the fixation; usually K is 1.

        `noise` [B, 2] is uniform on [0, 1). `confidence` [B], from 0 to 1, is how sure the track is.
        """

    @abstractmethod
    def observe(self, state: State, gazes: Tensor, rewards: Tensor) -> State:
        """The state after `gazes` [B, K, 2], as `select` gave them, earned `rewards` [B, K] from 0 to 1."""

    def maintain(self, state: State, frame: int) -> State:
        """Occasional work that may read from the host. Called before each frame, numbered from 1."""
        return state

    def surface(self, state: State, gazes: Tensor) -> Tensor | None:
        """The learned worth [B, M] of `gazes` [M, 2], or None from a policy that does not learn."""
        return None


def gaze_grid(side: int) -> Tensor:
    """The centres [side^2, 2] of the cells of a `side` x `side` grid over the box, row by row."""
    return cell_grid(side)


def nearest(gazes: Tensor, sites: Tensor) -> Tensor:
    """For each of `gazes` [..., K, 2], the index [..., K] of the closest of `sites` [..., M, 2]."""
    return (gazes.unsqueeze(-2) - sites.unsqueeze(-3)).square().sum(-1).argmin(-1)
