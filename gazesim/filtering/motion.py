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
    """Nearly constant velocity for a box's position, scale, aspect and angle.

    The state is a pose (see `gazesim.geometry`) and its change per frame. The deviations `position` and
    `velocity` are in box sizes, sqrt(w h), or in pixels where `relative` is false; `scale` and `aspect` are
    on the logarithm, and `angle` in radians. Every fourth particle's step is `leap` times wider in position,
    and another fourth's `lurch` times wider in shape, which gives the step heavy tails. Velocities decay by
    `damping`, and take up a share of each surprise: `gain` in position, `growth` in size, `spin` in angle.
    """

    noise_size = 7
    spread: Tensor
    gains: Tensor

    def __init__(
        self,
        position: float = 0.4,
        velocity: float = 0.0,
        scale: float = 0.02,
        aspect: float = 0.015,
        angle: float = 0.03,
        leap: float = 3.0,
        damping: float = 0.8,
        gain: float = 0.3,
        relative: bool = True,
        lurch: float = 1.0,
        growth: float = 0.0,
        spin: float = 0.0,
    ) -> None:
        super().__init__()
        self.position_deviation = position
        self.velocity_deviation = velocity
        self.leap = leap
        self.lurch = lurch
        self.damping = damping
        self.relative = relative
        spread = [[scale, scale, 0], [aspect, -aspect, 0], [0, 0, angle]]
        self.register_buffer("spread", torch.tensor(spread, dtype=torch.float32))
        self.register_buffer("gains", torch.tensor([gain, gain, growth, growth, spin], dtype=torch.float32))

    @staticmethod
    def expected_pose(states: Tensor) -> Tensor:
        """The poses [..., 5] that `states` [..., 10] reach in one step without noise."""
        return states[..., :POSE_SIZE] + states[..., POSE_SIZE:]

    @staticmethod
    def at_rest(poses: Tensor) -> Tensor:
        """The states [..., 10] of `poses` [..., 5] that do not move."""
        return nn.functional.pad(poses, (0, POSE_SIZE))

    def position(self, particles: Tensor) -> tuple[Tensor, Tensor]:
        deviation = self._unit(particles) * self.position_deviation
        deviation[:, ::4] *= self.leap
        return self.expected_pose(particles)[..., :2], deviation

    def forward(self, particles: Tensor, noise: Tensor) -> Tensor:
        expected, deviation = self.expected_pose(particles), self.position(particles)[1]
        reshaping = noise[..., 2:POSE_SIZE] @ self.spread
        reshaping[:, 1::4] *= self.lurch
        surprise = torch.cat([deviation * noise[..., :2], reshaping], -1)
        velocity = (self.damping * particles[..., POSE_SIZE:]).addcmul_(surprise, self.gains)
        if self.velocity_deviation:
            velocity[..., :2] += self._unit(particles) * noise[..., POSE_SIZE:] * self.velocity_deviation
        return torch.cat([expected + surprise, velocity], -1)

    def _unit(self, particles: Tensor) -> Tensor:
        log_area = particles[..., 2:3] + particles[..., 3:4]
        return (log_area / 2).exp() if self.relative else torch.ones_like(log_area)
