import numpy as np
import torch

from gazesim.gaze import EXP3, Hedge, RoundRobin

CPU = torch.device("cpu")
SURE = torch.ones(1)


def test_exp3_follows_algorithm_1():
    policy, weights, random = EXP3(gamma=0.1), np.ones(9), np.random.default_rng(0)
    state = policy.init(1, CPU)
    for draw, reward in random.random((200, 2)).tolist():
        chances = 0.9 * weights / weights.sum() + 0.1 / 9
        action = np.searchsorted(chances.cumsum(), draw)
        weights[action] *= np.exp(0.1 * reward / chances[action] / 9)
        gazes = policy.select(state, torch.full((1, 2), draw), SURE)
        assert torch.equal(gazes[0, 0], policy.gazes[action])
        state = policy.observe(state, gazes, torch.tensor([[reward]]))
    np.testing.assert_allclose(state.log_weights.softmax(1)[0], weights / weights.sum(), atol=1e-5)


def test_hedge_scores_every_gaze_and_fixates_by_the_softmax_of_summed_rewards():
    policy = Hedge(rate=0.1)
    state = policy.init(1000, CPU)
    noise = torch.linspace(0, 0.9999, 1000)[:, None].expand(-1, 2)
    for _ in range(20):
        gazes = policy.select(state, noise, SURE)
        state = policy.observe(state, gazes, (gazes.sum(2) + 2) / 4)
    expected = (0.1 * 20 * (policy.gazes.sum(1) + 2) / 4).softmax(0)
    torch.testing.assert_close(policy.probabilities(state), expected.expand(1000, -1))
    fixated = (policy.select(state, noise, SURE)[:, :1] == policy.gazes).all(2).float().mean(0)
    torch.testing.assert_close(fixated, expected, atol=0.002, rtol=0)


def test_round_robin_visits_nine_gazes_in_turn():
    policy, seen = RoundRobin(), []
    state = policy.init(1, CPU)
    for _ in range(18):
        gazes = policy.select(state, torch.zeros(1, 2), SURE)
        state = policy.observe(state, gazes, torch.zeros(1, 1))
        seen.append(tuple(gazes.flatten().tolist()))
    assert seen[:9] == seen[9:] and len(set(seen)) == 9
