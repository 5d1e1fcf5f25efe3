"""Motion models: how a state changes from one step to the next."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from gazesim.geometry import POSE_SIZE


class Motion(nn.Module, ABC):
    """A transition p(x_t | x_t-1), written as a function of `noise_size` standard normal numbers."""

    noise_size: int

    @abstractmethod
    def forward(self, particles: Tensor, noise: Tensor) -> Tensor:
        """The next states [B, N, S], from `particles` [B, N, S] and normal `noise` [B, N, noise_size]."""

    def position(self, particles: Tensor) -> tuple[Tensor, Tensor]:
        """The mean [B, N, 2] and deviation [B, N, 1] of the next position, needed only for guided moves.

        `forward` must then move the position to mean + deviation * noise[..., :2].
        """
        raise NotImplementedError(f"{type(self).__name__} does not say where its position goes next")


class BoxMotion(Motion):
    """Nearly constant velocity for a box whose scale, aspect and angle wander.

    The state is a pose (see `gazesim.geometry`) and a velocity in pixels a frame. The deviations `position`
    and `velocity` are in box sizes, sqrt(w h), or in pixels where `relative` is false; `scale` and `aspect`
    are on the logarithm, and `angle` in radians. Every fourth particle's position noise is `leap` times
    wider, which gives the step a heavy tail. Velocity decays by `damping` and takes up `gain` of each
    surprise in position.
    """

    noise_size = 7
    spread: Tensor

    def __init__(
        self,
        position: float = 0.2,
        velocity: float = 0.0,
        scale: float = 0.02,
        aspect: float = 0.015,
        angle: float = 0.03,
        leap: float = 3.0,
        damping: float = 0.8,
        gain: float = 0.3,
        relative: bool = True,
    ) -> None:
        super().__init__()
        self.position_deviation = position
        self.velocity_deviation = velocity
        self.leap = leap
        self.damping = damping
        self.gain = gain
        self.relative = relative
        spread = torch.tensor([[scale, scale, 0], [aspect, -aspect, 0], [0, 0, angle]], dtype=torch.float32)
        self.register_buffer("spread", spread)

    @staticmethod
    def expected_pose(states: Tensor) -> Tensor:
        """The poses [..., 5] that `states` [..., 7] reach in one step without noise."""
        return states[..., :POSE_SIZE] + nn.functional.pad(states[..., POSE_SIZE:], (0, 3))

    @staticmethod
    def at_rest(poses: Tensor) -> Tensor:
        """The states [..., 7] of `poses` [..., 5] that do not move."""
        return nn.functional.pad(poses, (0, 2))

    def position(self, particles: Tensor) -> tuple[Tensor, Tensor]:
        deviation = self._unit(particles) * self.position_deviation
        deviation[:, ::4] *= self.leap
        return particles[..., :2] + particles[..., POSE_SIZE:], deviation

    def forward(self, particles: Tensor, noise: Tensor) -> Tensor:
        mean, deviation = self.position(particles)
        surprise = deviation * noise[..., :2]
        shape = particles[..., 2:POSE_SIZE] + noise[..., 2:POSE_SIZE] @ self.spread
        velocity = (self.damping * particles[..., POSE_SIZE:]).add(surprise, alpha=self.gain)
        if self.velocity_deviation:
            velocity = velocity.addcmul(self._unit(particles), noise[..., 5:], value=self.velocity_deviation)
        return torch.cat([mean + surprise, shape, velocity], -1)

    def _unit(self, particles: Tensor) -> Tensor:
        log_area = particles[..., 2:3] + particles[..., 3:4]
        return (log_area / 2).exp() if self.relative else torch.ones_like(log_area)
