"""Beliefs whose particles are the states of `BoxMotion`."""

import math

import torch
from torch import Tensor

from gazesim.filtering.particles import Belief
from gazesim.geometry import MAX_OVERHANG, box_size

# The estimate averages the particles within about this many box sizes of their densest cluster.
MODE_RADIUS = 0.3
MODE_CANDIDATES = 16


def mode(belief: Belief) -> Tensor:
    """The weighted mean state [B, 7] of the densest cluster: a mean over two clusters lies on neither."""
    particles = belief.particles
    seeds = particles[:, :: math.ceil(particles.shape[1] / MODE_CANDIDATES), None]
    distance = (particles[:, None, :, 0] - seeds[..., 0]).square_()
    distance += (particles[:, None, :, 1] - seeds[..., 1]).square_()
    scores = belief.log_weights[:, None] - distance / (box_size(seeds).square() * (2 * MODE_RADIUS**2))
    densest = scores.logsumexp(-1).argmax(-1).view(-1, 1, 1).expand(-1, 1, scores.shape[-1])
    return Belief(particles, scores.gather(1, densest)[:, 0].log_softmax(-1)).mean()


def shifted(belief: Belief, estimate: Tensor, change: Tensor) -> tuple[Belief, Tensor]:
    """`belief` and its `estimate` [B, 7], with `change` [B, 7] added to every state."""
    return belief._replace(particles=belief.particles + change[:, None]), estimate + change


def confine(belief: Belief, frame_sizes: Tensor) -> Belief:
    """Keep boxes touching their frames of `frame_sizes` [B, 2], and from a pixel to a few frames in size."""
    size = frame_sizes[:, None].float()
    centre, log_size, rest = belief.particles.tensor_split([2, 4], -1)
    log_size = log_size.clamp(min=0).minimum((MAX_OVERHANG * size).log())
    half = log_size.exp() / 2
    return Belief(torch.cat([centre.clamp(-half, size + half), log_size, rest], -1), belief.log_weights)
