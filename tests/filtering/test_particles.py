import math

import pytest
import torch

from gazesim import InputError
from gazesim.filtering import (
    Belief,
    BoxMotion,
    Motion,
    ParticleFilter,
    effective_sample_size,
    systematic_ancestors,
)
from gazesim.geometry import Heatmap, cell_grid, to_frame

TRANSITION = torch.eye(4) + torch.diag(torch.ones(2), 2)
DEVIATIONS = torch.tensor([0.8, 0.8, 0.3, 0.3])
SENSOR = 1.2


class ConstantVelocity(Motion):
    noise_size = 4

    def next_position(self, particles):
        return (particles @ TRANSITION.T)[..., :2], torch.full_like(particles[..., :1], DEVIATIONS[0])

    def forward(self, particles, noise):
        return particles @ TRANSITION.T + noise * DEVIATIONS


def kalman(observations):
    mean, covariance = torch.zeros(len(observations[0]), 4), torch.zeros(4, 4)
    for seen in observations:
        mean = mean @ TRANSITION.T
        covariance = TRANSITION @ covariance @ TRANSITION.T + DEVIATIONS.square().diag()
        gain = covariance[:, :2] @ (covariance[:2, :2] + SENSOR**2 * torch.eye(2)).inverse()
        mean, covariance = mean + (seen - mean[:, :2]) @ gain.T, covariance - gain @ covariance[:2]
        yield mean, covariance


def log_likelihood(positions, seen):
    return -(positions - seen[:, None]).square().sum(-1) / (2 * SENSOR**2)


@pytest.mark.parametrize(("guided", "resample_below"), [(False, 1.0), (False, 0.5), (True, 1.0)])
def test_matches_a_kalman_filter(guided, resample_below):
    generator = torch.Generator().manual_seed(0)
    observations = torch.randn(12, 2, 2, generator=generator).cumsum(0) * 0.7
    filter = ParticleFilter(ConstantVelocity(), 20_000, resample_below)
    belief = filter.init(torch.zeros(2, 4))
    for seen, (mean, covariance) in zip(observations, kalman(observations), strict=True):
        belief = filter.resample(belief, torch.rand(2, generator=generator))
        noise = torch.rand(2, filter.count, 4, generator=generator)
        if guided:
            region = torch.cat([seen + 0.5, torch.tensor([[math.log(16), math.log(14), 0.6]] * 2)], -1)
            values = log_likelihood(to_frame(cell_grid(48), region), seen).view(2, 48, 48)
            belief = filter.predict(belief, noise, Heatmap(values, region))
        else:
            belief = filter.predict(belief, noise)
            belief = filter.update(belief, log_likelihood(belief.particles[..., :2], seen))
        spread = (belief.log_weights.exp()[..., None] * (belief.particles - mean[:, None]).square()).sum(1)
        torch.testing.assert_close(belief.mean(), mean, atol=0.06, rtol=0)
        torch.testing.assert_close(spread, covariance.diag().expand(2, 4), atol=0, rtol=0.12)


def test_systematic_resampling_gives_each_particle_its_share():
    generator = torch.Generator().manual_seed(1)
    log_weights = (3 * torch.randn(50, 64, generator=generator)).log_softmax(-1)
    ancestors = systematic_ancestors(log_weights, torch.rand(50, generator=generator))
    copies = torch.zeros(50, 64).scatter_add_(1, ancestors, torch.ones(50, 64))
    assert ((copies - 64 * log_weights.exp()).abs() < 1.001).all()


def test_effective_sample_size_runs_from_one_to_the_count():
    log_weights = torch.tensor([[0.0, 0, 0, 0], [0, -1e4, -1e4, -1e4]]) - 5000
    assert effective_sample_size(log_weights).tolist() == [4, 1]


def test_only_degenerate_filters_are_resampled():
    log_weights = torch.tensor([[0.0, -0.1, -0.2, -0.3], [-50, -50, 0, -50]]).log_softmax(-1)
    belief = Belief(torch.arange(8.0).view(2, 4, 1), log_weights)
    after = ParticleFilter(ConstantVelocity(), 4, 0.5).resample(belief, torch.full((2,), 0.5))
    assert torch.equal(after.log_weights[0], log_weights[0])
    assert after.particles.flatten().tolist() == [0, 1, 2, 3, 6, 6, 6, 6]


@pytest.mark.parametrize("value", [-math.inf, math.nan])
def test_impossible_evidence_leaves_the_weights(value):
    filter = ParticleFilter(ConstantVelocity(), 4)
    belief = filter.init(torch.zeros(1, 4))
    torch.testing.assert_close(filter.update(belief, torch.full((1, 4), value)), belief)


def test_box_motion_moves_by_its_velocity_and_scales_its_noise_with_the_box():
    motion = BoxMotion(position=0.1, position_tail=1, gain=0, damping=1, fast=None)
    state = torch.tensor([10, 20, math.log(20), math.log(80), 0, 1, -2]).view(1, 1, -1)
    moved = motion(state, torch.tensor([1.0, 0, 0, 0, 0, 0, 0]).view(1, 1, -1))
    torch.testing.assert_close(moved[0, 0, :2], torch.tensor([15.0, 18]))
    torch.testing.assert_close(moved[..., 2:], state[..., 2:])


def test_a_fast_box_keeps_its_velocity_and_a_slow_one_loses_it():
    states = torch.tensor([[0, 0, 3, 3, 0, speed, 0] for speed in (0.5, 50)])[None]
    slow, fast = BoxMotion()(states, torch.zeros(1, 2, 7))[0, :, 5] / states[0, :, 5]
    assert slow < 0.9 and fast > 0.99


@pytest.mark.parametrize("count", [0, 10**9, 2.5])
def test_particle_count_is_limited(count):
    with pytest.raises(InputError, match="count"):
        ParticleFilter(BoxMotion(), count)
