from functools import partial

import pytest
import torch
from botorch.acquisition import ProbabilityOfImprovement

from gazesim.gaze import ExactBayesOpt

PEAK = torch.tensor([0.5, -0.3])


@pytest.mark.parametrize(
    "settings",
    [
        {"options": {"beta": 0.5}},
        {"acquisition": "LogExpectedImprovement"},
        {"acquisition": "qLogNoisyExpectedImprovement"},
        {"acquisition": partial(ProbabilityOfImprovement, best_f=1.0)},
    ],
)
def test_any_acquisition_function_finds_a_peak(settings):
    policy, generator = (
        ExactBayesOpt(search_every=2, restarts=2, **settings),
        torch.Generator().manual_seed(0),
    )
    state, nearest = policy.init(1, torch.device("cpu")), 2.0
    for frame in range(1, 21):
        state = policy.maintain(state, frame)
        gazes = policy.select(state, torch.rand(1, 2, generator=generator), torch.ones(1))
        state = policy.observe(state, gazes, (-(gazes - PEAK).square().sum(-1)).exp())
        nearest = min(nearest, (gazes - PEAK).norm()) if frame > 6 else nearest
    assert nearest < 0.1
    assert policy.surface(state, torch.stack([PEAK, -PEAK])).argmax() == 0
