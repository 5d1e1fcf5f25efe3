"""A batched particle filter and its motion models. It knows nothing of images."""

from gazesim.filtering.motion import BoxMotion, Motion
from gazesim.filtering.particles import (
    Belief,
    ParticleFilter,
    effective_sample_size,
    systematic_ancestors,
)

__all__ = ["Belief", "BoxMotion", "Motion", "ParticleFilter", "effective_sample_size", "systematic_ancestors"]
