"""What every policy promises."""

from functools import partial

import pytest
import torch

from gazesim.errors import InputError
from gazesim.gaze import EXP3, BayesOpt, Centre, ExactBayesOpt, Fixed, Hedge, Random, RoundRobin
from gazesim.records import flatten, map_tensors, put_rows, unflatten
from tests.fake_cuda import fake_cuda, no_host_work, on_fake_cuda

CPU = torch.device("cpu")
POLICIES = {
    "bayesopt": BayesOpt,
    "paper": partial(BayesOpt.preset, "paper", memory=24),
    "matern": partial(BayesOpt, kernel="matern32"),
    "best": partial(BayesOpt.preset, "best"),
    "botorch": partial(ExactBayesOpt, search_every=40, memory=24),
    "hedge": Hedge,
    "exp3": EXP3,
    "random": Random,
    "centre": Centre,
    "round_robin": RoundRobin,
    "fixed": partial(Fixed, (0.5, -1)),
}
DRAWS = torch.rand(81, 5, 4, generator=torch.Generator().manual_seed(0))
PEAKS = 2 * DRAWS[0, :, :2] - 1


@pytest.fixture(params=POLICIES)
def policy(request):
    return POLICIES[request.param]()


def play(policy, targets, frames=range(1, 81), state=None, device=CPU):
    """The fixations [T, B, 2] of the numbered `targets`, and the last state."""
    state = policy.init(len(targets), device) if state is None else state
    fixations = []
    for frame in frames:
        draws = DRAWS[frame, targets].to(device)
        state = policy.maintain(state, frame)
        gazes = policy.select(state, draws[:, :2], draws[:, 2])
        distance = (gazes - PEAKS[targets, None].to(device)).square().sum(2)
        state = policy.observe(state, gazes, 0.8 / (1 + distance) + 0.2 * draws[:, 3:])
        fixations.append(gazes[:, 0])
    return torch.stack(fixations), state


def test_gazes_stay_in_the_box_and_the_state_keeps_its_shapes(policy):
    fixations, state = play(policy, [0, 1])
    assert fixations.dtype == torch.float32 and fixations.abs().max() <= 1
    for first, last in zip(flatten(policy.init(2, CPU)).values(), flatten(state).values(), strict=True):
        assert (first.shape, first.dtype, len(last)) == (last.shape, last.dtype, 2)
        assert last.isfinite().all() and not last.requires_grad


def test_a_target_does_not_depend_on_its_batch(policy):
    together = play(policy, [0, 1, 2, 3, 4])[0]
    assert torch.equal(play(policy, [3])[0], together[:, 3:4])


def test_a_slot_restarts_without_touching_the_others(policy):
    whole = play(policy, [0, 1])[0]
    state = put_rows(play(policy, [0, 1], range(1, 26))[1], torch.tensor([1]), policy.init(1, CPU))
    later = play(policy, [0, 2], range(26, 81), state)[0]
    assert torch.equal(later[:, 0], whole[25:, 0])
    assert torch.equal(later[:, 1:], play(policy, [2], range(26, 81))[0])


@pytest.mark.parametrize("make", POLICIES.values(), ids=POLICIES)
def test_the_state_alone_resumes_a_run_and_the_global_generator_is_untouched(make):
    before = torch.get_rng_state()
    with torch.inference_mode():
        whole = play(make(), [0, 1])[0]
    stored = {name: tensor.clone() for name, tensor in flatten(play(make(), [0, 1], range(1, 36))[1]).items()}
    fresh = make()
    assert torch.equal(
        play(fresh, [0, 1], range(36, 81), unflatten(fresh.init(1, CPU), stored))[0], whole[35:]
    )
    assert torch.equal(torch.get_rng_state(), before)


def test_a_step_leaves_the_old_state_as_it_was(policy):
    state = play(policy, [0], range(1, 11))[1]
    copy = map_tensors(torch.clone, state)
    play(policy, [0], range(11, 13), state)
    assert all(map(torch.equal, flatten(state).values(), flatten(copy).values()))


def test_a_step_does_no_host_work(policy):
    inputs = (policy.init(3, CPU), torch.zeros(3, 2), torch.ones(3))
    with fake_cuda(policy):
        state, noise, confidence = (map_tensors(on_fake_cuda, record) for record in inputs)
        with no_host_work():
            gazes = policy.select(state, noise, confidence)
            state = policy.observe(state, gazes, gazes.sum(2))
    assert all(tensor.is_cuda for tensor in flatten(state).values())


@pytest.mark.cuda
@pytest.mark.parametrize("targets", [[0, 1, 2], [0, 1, 2] * 6], ids=["upkeep on the host", "on the device"])
def test_cuda_agrees_with_the_cpu(policy, targets):
    expected = play(policy, targets, range(1, 41))[0]
    found = play(policy.cuda(), targets, range(1, 41), device=torch.device("cuda"))[0]
    torch.testing.assert_close(found.cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["bayesopt", "paper", "hedge"])
def test_a_learned_surface_is_highest_near_the_peak(name):
    policy = POLICIES[name]()
    corners = torch.tensor([[1, 1], [1, -1], [-1, 1], [-1, -1]]) * 0.6
    state = play(policy, [0, 1, 2, 3, 4])[1]
    best = corners[policy.surface(state, corners).argmax(1)]
    assert ((best * PEAKS).sum(1) > 0).all()


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (Fixed, {"gaze": (2, 0)}),
        (RoundRobin, {"side": 0}),
        (Hedge, {"rate": -1}),
        (EXP3, {"gamma": 0}),
        (BayesOpt, {"kernel": "linear"}),
        (BayesOpt, {"drift": 1}),
        (BayesOpt, {"memory": 0}),
        (BayesOpt, {"memory": 100_000}),
        (BayesOpt, {"beta": float("nan")}),
        (BayesOpt, {"extent": 2}),
        (ExactBayesOpt, {"acquisition": "Nonsense"}),
        (ExactBayesOpt, {"options": {"bta": 2}}),
        (BayesOpt, {"length_scale": 0}),
        (BayesOpt, {"prior_scale": 0}),
    ],
)
def test_impossible_settings_are_refused(make, options):
    with pytest.raises(InputError):
        make(**options)
