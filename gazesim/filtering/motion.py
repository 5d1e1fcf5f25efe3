"""Motion models: how a state changes from one step to the next."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from gazesim.errors import InputError
from gazesim.geometry import POSE_SIZE, box_size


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
    and `velocity` are in box sizes, sqrt(w h); `scale` and `aspect` are on the logarithm, and `angle` in
    radians. Every fourth particle's step is `leap` times wider in position, and another fourth's `lurch`
    times wider in shape, which gives the step heavy tails. Velocity decays by `damping`, and takes up `gain`
    of each surprise in position. The defaults are tuned for real video.
    """

    noise_size = 7
    spread: Tensor

    def __init__(
        self,
        position: float = 0.28,
        velocity: float = 0.0,
        scale: float = 0.023,
        aspect: float = 0.007,
        angle: float = 0.018,
        leap: float = 2.3,
        damping: float = 0.87,
        gain: float = 0.165,
        lurch: float = 1.75,
    ) -> None:
        super().__init__()
        if not position > 0:
            raise InputError(f"The deviation of position must be above 0, not {position}.")
        self.position_deviation, self.velocity_deviation = position, velocity
        self.leap, self.lurch = leap, lurch
        self.damping, self.gain = damping, gain
        spread = [[scale, scale, 0], [aspect, -aspect, 0], [0, 0, angle]]
        self.register_buffer("spread", torch.tensor(spread, dtype=torch.float32))

    @staticmethod
    def expected_pose(states: Tensor) -> Tensor:
        """The poses [..., 5] that `states` [..., 7] reach in one step without noise."""
        return states[..., :POSE_SIZE] + nn.functional.pad(states[..., POSE_SIZE:], (0, 3))

    @staticmethod
    def at_rest(poses: Tensor) -> Tensor:
        """The states [..., 7] of `poses` [..., 5] that do not move."""
        return nn.functional.pad(poses, (0, 2))

    def position(self, particles: Tensor) -> tuple[Tensor, Tensor]:
        deviation = box_size(particles)[..., None] * self.position_deviation
        deviation[:, ::4] *= self.leap
        return particles[..., :2] + particles[..., POSE_SIZE:], deviation

    def forward(self, particles: Tensor, noise: Tensor) -> Tensor:
        mean, deviation = self.position(particles)
        surprise = deviation * noise[..., :2]
        reshaping = noise[..., 2:POSE_SIZE] @ self.spread
        reshaping[:, 1::4] *= self.lurch
        velocity = (self.damping * particles[..., POSE_SIZE:]).add_(surprise, alpha=self.gain)
        if self.velocity_deviation:
            velocity.addcmul_(
                box_size(particles)[..., None], noise[..., POSE_SIZE:], value=self.velocity_deviation
            )
        return torch.cat([mean + surprise, particles[..., 2:POSE_SIZE] + reshaping, velocity], -1)
