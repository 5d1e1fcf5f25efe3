import numpy as np
import pytest
import torch
from torch.autograd import gradcheck

from gazesim import lowlevel
from gazesim.errors import InputError
from gazesim.svm import ConvergenceError, fit_svm, solver
from tests.svm.oracles import objective, problems, reference, relative_error

# Between them: all rows at once on either side, gradient steps, and a growing working set.
SHAPES = [(150, 3), (40, 100), (200, 40), (200, 500)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_agrees_with_libsvm_and_liblinear(shape, bias, dtype):
    x, y = problems(2, *shape, distance=3, dtype=dtype)
    model = fit_svm(x, y, cost=0.5, bias=bias)
    assert model.weight.dtype == model.bias.dtype == model.gap.dtype == dtype
    assert (model.gap <= (1e-4 if dtype == torch.float32 else 1e-8)).all()
    for at in range(2):
        weight, intercept = reference(x[at], y[at], 0.5, bias)
        assert relative_error(model.weight[at], weight) < 2e-4
        assert float(model.bias[at]) == pytest.approx(intercept, abs=2e-4)


def test_without_free_support_vectors_the_bias_is_libsvms_midpoint():
    x, y = problems(3, 30, 5)
    y = torch.where(torch.arange(30) < 15, 1.0, -1.0).expand(3, -1)
    model = fit_svm(x, y, cost=1e-3)
    assert model.bias.tolist() == pytest.approx(
        [reference(x[at], y[at], 1e-3)[1] for at in range(3)], abs=1e-8
    )


def test_sample_weights_and_a_cost_for_each_problem():
    x, y = problems(2, 60, 8)
    weights = torch.rand(2, 60, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 3
    model = fit_svm(x, y, cost=torch.tensor([0.1, 4.0]), sample_weight=weights)
    for at, cost in enumerate([0.1, 4.0]):
        assert (
            relative_error(model.weight[at], reference(x[at], y[at], cost, sample_weight=weights[at])[0])
            < 1e-4
        )


@pytest.mark.parametrize("seed", range(48))
def test_awkward_data_reaches_the_optimum_alone_and_padded_in_a_batch(seed):
    """Repeated rows, extreme scales, offsets, N > D and NaN padding, checked by weak duality."""
    rng = np.random.default_rng(seed)
    rows, features = int(rng.choice([2, 9, 60, 170])), int(rng.choice([1, 3, 30, 90, 400]))
    dtype, bias = (torch.float32, torch.float64)[seed % 2], seed % 3 > 0
    x, y = problems(3, rows + 20, features, rng.choice([0.0, 2.0, 12.0]), seed)
    if rng.random() < 0.5:
        x[:, rows // 2 : rows] = x[:, : rows - rows // 2].clone()
        if rng.random() < 0.7 and rows > 2:
            y[:, rows // 2 : rows] = y[:, : rows - rows // 2].clone()
    x = ((x + rng.choice([0, 5])) * rng.choice([1e-3, 1, 1e3])).to(dtype)
    mask = torch.ones_like(y, dtype=torch.bool)
    mask[1, rows:], x[1, rows:], y[1, rows:] = False, torch.nan, 0
    batched = fit_svm(x, y, bias=bias, mask=mask)
    x, y = x[1, :rows], y[1, :rows]
    alone = fit_svm(x[None], y[None], bias=bias)

    exact = fit_svm(x[None].double(), y[None], bias=bias)
    alpha = exact.dual[0]
    assert (alpha <= 1).all() and (not bias or abs(alpha @ y) <= 1e-8 * alpha.sum())
    lower_bound = alpha.sum() - ((alpha * y) @ x.double()).square().sum() / 2
    for model, at in ((batched, 1), (alone, 0)):
        value = objective(x, y, model.weight[at], model.bias[at])
        assert value <= lower_bound * (1 + (2e-4 if dtype == torch.float32 else 1e-7))
    differences = (
        x.double() @ (batched.weight[1] - alone.weight[0]).double() + batched.bias[1] - alone.bias[0]
    )
    assert differences.abs().max() < (2e-3 if dtype == torch.float32 else 1e-5)
    assert not batched.dual[1, rows:].any()


@pytest.mark.parametrize("shape", SHAPES)
def test_padding_may_come_first_and_hold_huge_values(shape):
    x, y = problems(2, *shape)
    mask = torch.arange(shape[0]) >= torch.tensor([[0], [11]])
    x[~mask] = 1e100
    torch.testing.assert_close(fit_svm(x, y, mask=mask).weight[1:], fit_svm(x[1:, 11:], y[1:, 11:]).weight)


def test_the_answer_does_not_depend_on_how_memory_splits_the_batch(monkeypatch):
    x, y = problems(5, 120, 60)
    whole = fit_svm(x, y)
    monkeypatch.setattr(lowlevel, "CPU_BATCH_BYTES", 300_000)
    monkeypatch.setattr(lowlevel, "CPU_BLOCK_BYTES", 1)
    torch.testing.assert_close(fit_svm(x, y).weight, whole.weight)


def test_batches_on_a_gpu_follow_its_free_memory(monkeypatch):
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda device: 0)
    sizes = []
    for free in (0, 2**30, 2**33):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device, free=free: (free, 2**36))
        sizes.append(lowlevel.batch_size(2**20, torch.device("cuda")))
    assert sizes[0] == 1 and sizes[1] < 2**10 and sizes[2] == 8 * sizes[1]


def test_shared_rows_equal_copied_rows():
    x, y = problems(3, 150, 50)
    x[:, 20:] = x[0, 20:].clone()
    torch.testing.assert_close(fit_svm(x[:, :20], y, shared=x[0, 20:]).weight, fit_svm(x, y).weight)


def test_takes_arrays_strides_and_half_precision_and_leaves_them_alone():
    x, y = problems(2, 40, 6, dtype=torch.bfloat16)
    expected = fit_svm(x.float(), y).weight
    array = x.float().numpy()[:, ::-1]
    array.flags.writeable = False
    before = x.clone()
    for rows, labels in ((x, y.long()), (x.mT.contiguous().mT, y), (array, y.flip(1).tolist())):
        torch.testing.assert_close(fit_svm(rows, labels).weight, expected)
    assert torch.equal(x, before)
    assert fit_svm(x[:0], y[:0]).weight.shape == (0, 6)


def test_identical_rows_give_no_direction():
    model = fit_svm(torch.ones(1, 100, 30), torch.where(torch.arange(100) < 30, 1, -1))
    assert model.weight.abs().max() < 1e-4 and float(model.bias) == pytest.approx(-1, abs=2e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a["y"][1].fill_(1), "both classes.*problem 1 "),
        (lambda a: a.update(mask=a["y"] > 0), "both classes.*problems 0, 1, 2 "),
        (lambda a: a["x"][2, 3].fill_(torch.nan), "NaN.*problem 2 "),
        (lambda a: a["x"][0, 3].fill_(torch.inf), "infinite.*problem 0 "),
        (lambda a: a["y"].clamp_(min=0), r"only \+1 and -1"),
        (lambda a: a.update(x=a["x"][0]), r"\[B, N, D\]"),
        (lambda a: a.update(y=a["y"][:, 1:]), r"y must have shape \[3, 10\]"),
        (lambda a: a.update(cost=0), "cost must be positive"),
        (lambda a: a.update(cost=float("nan")), "cost must be finite"),
        (lambda a: a.update(sample_weight=-a["y"]), "sample_weight"),
        (lambda a: a.update(tol=0), "tol must be positive"),
        (lambda a: a.update(shared=torch.ones(2, 5)), "shared rows"),
    ],
)
def test_bad_input_names_the_problem(change, message):
    arguments = dict(zip("xy", problems(3, 10, 4), strict=True))
    change(arguments)
    with pytest.raises(InputError, match=message):
        fit_svm(**arguments)


def test_a_problem_that_does_not_converge_raises(monkeypatch):
    monkeypatch.setattr(solver, "MAX_ROUNDS", 1)
    with pytest.raises(ConvergenceError, match=r"duality gap.*problems 0, 1 "):
        fit_svm(*problems(2, 200, 500, dtype=torch.float32))


@pytest.mark.parametrize(("shape", "cost"), [((12, 2), 1.0), ((8, 10), 0.2), ((8, 3), 0.01)])
@pytest.mark.parametrize("bias", [True, False])
def test_gradcheck(shape, cost, bias):
    x, y = problems(2, *shape, seed=3)
    mask = torch.ones_like(y, dtype=torch.bool)
    mask[0, -2:] = False
    cost = torch.full((2,), cost, dtype=torch.float64, requires_grad=True)
    assert gradcheck(
        lambda x, cost: fit_svm(x, y, cost, bias, mask)[:2], (x.requires_grad_(), cost), fast_mode=True
    )


@pytest.mark.parametrize("shape", [(150, 40), (120, 400)])
def test_gradcheck_of_shared_rows_and_weights_with_a_working_set(shape):
    x, y = problems(2, *shape)
    weights = 0.5 + torch.rand(y.shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    inputs = [each.clone().requires_grad_() for each in (x[:, :50], x[0, 50:], weights)]
    assert gradcheck(
        lambda x, shared, w: fit_svm(x, y, 0.02, sample_weight=w, shared=shared)[:2], inputs, fast_mode=True
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_float32_gradients_match_float64s(shape):
    x, y = problems(2, *shape, dtype=torch.float32)
    gradients = []
    for leaf in (x.clone().requires_grad_(), x.double().requires_grad_()):
        model = fit_svm(leaf, y)
        gradients.append(torch.autograd.grad(model.weight.sum() + model.bias.sum(), leaf)[0])
    assert relative_error(*gradients) < 1e-3


def test_copies_of_a_row_share_its_gradient():
    x, y = problems(1, 30, 10)
    gradients = []
    for copies in (1, 2):
        leaf = x.clone().requires_grad_()
        model = fit_svm(leaf.repeat(1, copies, 1), y.repeat(1, copies), cost=1 / copies)
        gradients.append(torch.autograd.grad(model.weight.sum() + model.bias.sum(), leaf)[0])
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-5)


@pytest.mark.cuda
@pytest.mark.parametrize("shape", SHAPES)
def test_cuda_matches_cpu(shape):
    x, y = problems(8, *shape, dtype=torch.float32)
    results = []
    for device in ("cpu", "cuda"):
        leaf = x.to(device, copy=True).requires_grad_()
        model = fit_svm(leaf, y.to(device))
        results.append((model.weight.detach().cpu(), torch.autograd.grad(model.weight.sum(), leaf)[0].cpu()))
    assert relative_error(results[1][0], results[0][0]) < 1e-3
    assert relative_error(results[1][1], results[0][1]) < 1e-2


def test_the_steps_that_end_a_cycle_reach_the_same_optimum(monkeypatch):
    x = torch.randn(20, 101, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64) / 5
    y, weights = torch.tensor([1] + [-1] * 100), torch.tensor([100.0] + [1] * 100)
    bold = fit_svm(x, y, 10.0, sample_weight=weights)
    monkeypatch.setattr("gazesim.svm.subproblem.BOLD_STEPS", 0)
    torch.testing.assert_close(
        fit_svm(x, y, 10.0, sample_weight=weights).weight, bold.weight, atol=1e-4, rtol=0
    )
