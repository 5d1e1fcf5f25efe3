"""Motion models: how a state changes from one step to the next."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from gazesim.geometry import POSE_SIZE, box_size
from gazesim.settings import Part, setting


class Motion(nn.Module, ABC):
    """A transition p(x_t | x_t-1), written as a function of `noise_size` standard normal numbers."""

    noise_size: int

    @abstractmethod
    def forward(self, particles: Tensor, noise: Tensor) -> Tensor:
        """The next states [B, N, S], from `particles` [B, N, S] and normal `noise` [B, N, noise_size]."""

    def next_position(self, particles: Tensor) -> tuple[Tensor, Tensor]:
        """The mean [B, N, 2] and deviation [B, N, 1] of the next position, needed only for guided moves.

        `forward` must then move the position to mean + deviation * noise[..., :2].
        """
        raise NotImplementedError(f"{type(self).__name__} does not say where its position goes next")


class BoxMotion(Part, Motion):
    """Nearly constant velocity for a box whose scale, aspect and angle wander.

    The state is a pose (see `gazesim.geometry`) and a velocity in pixels a frame. A box size is sqrt(w h). A
    step is a mixture of Gaussians, which gives it heavy tails.
    """

    position: float = setting(0.28, "The deviation of a step, in box sizes.", strict=True)
    velocity: float = setting(0.0, "The deviation of the velocity's own change, in box sizes.")
    scale: float = setting(0.023, "The deviation of the change in log size.")
    aspect: float = setting(0.007, "The deviation of the change in log aspect.")
    angle: float = setting(0.018, "The deviation of the change in angle, in radians.")
    position_tail: float = setting(2.3, "Every fourth particle steps this many times farther.", strict=True)
    shape_tail: float = setting(1.75, "Another fourth change their shape this many times more.")
    damping: float = setting(0.87, "The share of the velocity that one frame passes on.", 0, 1)
    gain: float = setting(0.165, "The share of each surprise in position that the velocity takes up.", 0, 1)
    fast_gain: float = setting(0.5, "A fast box keeps all its velocity, which takes up this share.", 0, 1)
    fast: float | None = setting(
        0.4, "The speed, in box sizes, that is half fast; null for none.", strict=True
    )

    noise_size = 7

    def setup(self) -> None:
        spread = [[self.scale, self.scale, 0], [self.aspect, -self.aspect, 0], [0, 0, self.angle]]
        self.spread = nn.Buffer(torch.tensor(spread, dtype=torch.float32), persistent=False)

    @staticmethod
    def expected_pose(states: Tensor) -> Tensor:
        """The poses [..., 5] that `states` [..., 7] reach in one step without noise."""
        return states[..., :POSE_SIZE] + nn.functional.pad(states[..., POSE_SIZE:], (0, 3))

    @staticmethod
    def at_rest(poses: Tensor) -> Tensor:
        """The states [..., 7] of `poses` [..., 5] that do not move."""
        return nn.functional.pad(poses, (0, 2))

    def next_position(self, particles: Tensor) -> tuple[Tensor, Tensor]:
        deviation = box_size(particles)[..., None] * self.position
        deviation[:, ::4] *= self.position_tail
        return particles[..., :2] + particles[..., POSE_SIZE:], deviation

    def forward(self, particles: Tensor, noise: Tensor) -> Tensor:
        mean, deviation = self.next_position(particles)
        surprise = deviation * noise[..., :2]
        reshaping = noise[..., 2:POSE_SIZE] @ self.spread
        reshaping[:, 1::4] *= self.shape_tail
        before = particles[..., POSE_SIZE:]
        velocity = (self.damping * before).add_(surprise, alpha=self.gain)
        if self.fast:
            # Slow motion is mostly jitter, which should fade. Fast motion is real, and must not lag.
            speed = before.square().sum(-1, keepdim=True)
            share = speed / (speed + (self.fast * box_size(particles)[..., None]).square())
            velocity.lerp_(before.add(surprise, alpha=self.fast_gain), share)
        if self.velocity:
            velocity.addcmul_(box_size(particles)[..., None], noise[..., POSE_SIZE:], value=self.velocity)
        return torch.cat([mean + surprise, particles[..., 2:POSE_SIZE] + reshaping, velocity], -1)
