"""The particle filter: a belief is N weighted samples of the state, moved, reweighted and resampled."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.filtering.guide import guided_noise
from gazesim.filtering.motion import BoxMotion, Motion
from gazesim.geometry import Heatmap
from gazesim.settings import Part, setting, subpart

# Keeps the normal quantile of uniform noise finite: about 4.75 deviations.
TAIL = 1e-6


class Belief(NamedTuple):
    """Eq. 1 of the gaze paper, for B independent filters."""

    particles: Tensor  # [B, N, S]
    log_weights: Tensor  # [B, N]; their exponentials sum to 1

    def mean(self) -> Tensor:
        """The weighted mean state [B, S]."""
        return (self.log_weights.exp().unsqueeze(1) @ self.particles).squeeze(1)


def effective_sample_size(log_weights: Tensor) -> Tensor:
    """1 / sum(w^2) over the last axis, from log weights that need not be normalised."""
    return log_weights.softmax(-1).square().sum(-1).reciprocal()


def systematic_ancestors(log_weights: Tensor, noise: Tensor) -> Tensor:
    """Indices [B, N] picked by an evenly spaced comb over the weights, offset by uniform `noise` [B]."""
    count = log_weights.shape[-1]
    teeth = (torch.arange(count, device=noise.device) + noise[:, None]) / count
    return torch.searchsorted(log_weights.exp().cumsum(-1), teeth, right=True).clamp(max=count - 1)


class ParticleFilter(Part):
    """A sampling-importance-resampling filter over any `Motion`.

    It draws no random numbers: all noise is an argument, uniform on [0, 1).
    """

    motion: Motion = subpart(BoxMotion, "How a state changes from one step to the next.")
    count: int = setting(256, "Particles for each target.", 1, 100_000)
    resample_below: float = setting(1.0, "Resample when the effective share of particles is at most this.")

    def init(self, states: Tensor) -> Belief:
        """Equal weights on the particles `states` [B, N, S], or on copies of known states [B, S]."""
        particles = states if states.ndim == 3 else states[:, None].repeat(1, self.count, 1)
        return Belief(particles, torch.full_like(particles[..., 0], -math.log(particles.shape[1])))

    def resample(self, belief: Belief, noise: Tensor) -> Belief:
        """Systematic resampling, with `noise` [B], of the filters whose weights have degenerated."""
        ancestors = systematic_ancestors(belief.log_weights, noise)
        fresh = self.init(belief.particles.gather(1, ancestors[..., None].expand_as(belief.particles)))
        if self.resample_below >= 1:
            return fresh
        due = effective_sample_size(belief.log_weights) <= self.resample_below * ancestors.shape[1]
        return Belief(
            torch.where(due[:, None, None], fresh.particles, belief.particles),
            torch.where(due[:, None], fresh.log_weights, belief.log_weights),
        )

    def predict(self, belief: Belief, noise: Tensor, guide: Heatmap | None = None) -> Belief:
        """Move the particles one step, with `noise` [B, N, motion.noise_size].

        `guide` is a log likelihood of position that is already known for this step. Positions are then
        drawn from its product with the motion model, and the belief that comes back includes it.
        """
        noise = noise.clamp(TAIL, 1 - TAIL)
        normal = (2 * noise - 1).erfinv() * math.sqrt(2)
        if guide is None:
            return Belief(self.motion(belief.particles, normal), belief.log_weights)
        kicks, log_evidence = guided_noise(
            *self.motion.next_position(belief.particles), guide, noise[..., :2]
        )
        moved = self.motion(belief.particles, torch.cat([kicks, normal[..., 2:]], -1))
        return self.update(Belief(moved, belief.log_weights), log_evidence)

    def update(self, belief: Belief, log_likelihood: Tensor) -> Belief:
        """Reweight by `log_likelihood` [B, N]. Evidence that rules out every particle is ignored."""
        joint = belief.log_weights + log_likelihood
        usable = joint.amax(-1, keepdim=True).isfinite()
        return Belief(belief.particles, torch.where(usable, joint, belief.log_weights).log_softmax(-1))
