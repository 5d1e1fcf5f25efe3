import pytest
import torch
from torch.autograd import gradcheck
from torch.nn.functional import one_hot

from gazesim.errors import InputError
from gazesim.svm import fit_svm, fit_svm_minus
from tests.svm.oracles import dense_reduction, reference, relative_error, with_nuisance


def confidences(privileged, y, bias=True):
    return (privileged @ reference(privileged, y, bias=bias, class_weight="balanced")[0])[:, None]


@pytest.mark.parametrize("shape", [(60, 1), (60, 8), (150, 60), (130, 400)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_agrees_with_the_dense_cholesky_reduction(shape, dtype):
    x, y, privileged = with_nuisance(2, *shape)
    strengths = (0.7, 0.01) if shape[1] > 1 else (1e-3, 1e-4)
    model = fit_svm_minus(x.to(dtype), y, privileged, *strengths)
    for at in range(2):
        weight, bias = dense_reduction(x[at], y[at], confidences(privileged[at], y[at]), *strengths)
        assert relative_error(model.weight[at], weight) < 5e-4
        assert float(model.bias[at]) == pytest.approx(bias, abs=5e-4)


def test_without_a_bias_it_is_the_papers_equation():
    x, y, privileged = with_nuisance(1, 60, 20)
    signals = confidences(privileged[0], y[0], bias=False)
    model = fit_svm_minus(x, y, privileged, bias=False)
    assert relative_error(model.weight[0], dense_reduction(x[0], y[0], signals, 1, 1, bias=False)[0]) < 5e-4
    assert model.bias == 0


def test_each_category_gets_a_penalty():
    x, y, privileged = with_nuisance(1, 120, 20)
    site = (privileged[..., 0] > 0) + 2 * (privileged[..., 1] > 0)
    expected = dense_reduction(x[0], y[0], one_hot(site[0]).double(), 0.5, 2)[0]
    assert relative_error(fit_svm_minus(x, y, 10 * site - 7, 0.5, 2).weight[0], expected) < 5e-4


def test_the_covariance_with_the_nuisance_vanishes_in_each_class():
    x, y, privileged = with_nuisance(1, 100, 30)
    signal = confidences(privileged[0], y[0])[:, 0]
    for label in (1, -1):
        plain, minus = (
            torch.stack([model.decision(x)[0], signal])[:, y[0] == label].cov()[0, 1].abs()
            for model in (fit_svm(x, y), fit_svm_minus(x, y, privileged, 100, 100))
        )
        assert minus < plain / 100


def test_a_class_with_one_row_or_constant_nuisance_drops_its_term():
    x, y, privileged = with_nuisance(2, 50, 10)
    privileged[0, y[0] == 1] = torch.tensor([0.1, 7.3, -2.9], dtype=torch.float64)
    y[1, 1:] = -1
    torch.testing.assert_close(
        fit_svm_minus(x, y, privileged).weight, fit_svm_minus(x, y, privileged, 0).weight
    )


def test_an_uninformative_nuisance_or_zero_lambdas_give_the_plain_svm():
    x, y, privileged = with_nuisance(2, 50, 10)
    plain = fit_svm(x, y).weight
    torch.testing.assert_close(fit_svm_minus(x, y, privileged, 0, 0).weight, plain)
    for constant in (0, 12.3):
        torch.testing.assert_close(fit_svm_minus(x, y, torch.full_like(privileged, constant)).weight, plain)
    members = (y[..., None] == 1).double()
    for share in (members, 1 - members):
        privileged = privileged - share * (share * privileged).sum(1, keepdim=True) / share.sum(
            1, keepdim=True
        )
    torch.testing.assert_close(fit_svm_minus(x, y, privileged).weight, plain)


def test_a_short_clip_inside_the_backgrounds_poses_does_not_depend_on_row_order():
    x, _, privileged = with_nuisance(4, 260, 40)
    y = torch.where(torch.arange(260) < 10, 1, -1)
    order = torch.randperm(260, generator=torch.Generator().manual_seed(0))
    first, second = (
        fit_svm_minus(x[:, at].float(), y[at], 30 * privileged[:, at]) for at in (slice(None), order)
    )
    assert relative_error(first.weight, second.weight) < 1e-3


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_padding_weights_and_sharing_act_as_the_rows_they_stand_for(scale):
    x, y, privileged = with_nuisance(1, 100, 30)
    x = x * scale
    repeated = torch.cat([torch.arange(90), torch.arange(10)])
    expected = fit_svm_minus(x[:, repeated], y[:, repeated], privileged[:, repeated]).weight
    x[:, 90:], privileged[:, 90:] = torch.nan, torch.nan
    options = {"mask": torch.arange(100) < 90, "sample_weight": 1.0 + (torch.arange(100) < 10)}
    assert relative_error(fit_svm_minus(x, y, privileged, **options).weight, expected) < 1e-5
    options = {
        "shared": x[0, 30:90],
        "shared_privileged": privileged[0, 30:90],
        "sample_weight": options["sample_weight"][:90],
    }
    assert (
        relative_error(fit_svm_minus(x[:, :30], y[:, :90], privileged[:, :30], **options).weight, expected)
        < 1e-5
    )


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(14, 4), (10, 12), (100, 40)])
def test_gradcheck(shape, bias):
    x, y, privileged = with_nuisance(2, *shape, seed=1)
    scalars = [torch.tensor(value, dtype=torch.float64) for value in (0.05, [0.02, 1.0], 0.3)]
    inputs = [each.requires_grad_() for each in (x, privileged, *scalars)]
    assert gradcheck(lambda x, *rest: fit_svm_minus(x, y, *rest, bias=bias)[:2], inputs, fast_mode=True)


def test_the_gradient_at_a_zero_lambda_is_the_one_sided_slope():
    x, y, privileged = with_nuisance(1, 30, 20)
    strength = torch.zeros((), dtype=torch.float64, requires_grad=True)
    at_zero = fit_svm_minus(x, y, privileged, strength, 0).weight.sum()
    slope = (fit_svm_minus(x, y, privileged, 1e-8, 0).weight.sum() - at_zero.detach()) / 1e-8
    assert float(torch.autograd.grad(at_zero, strength)[0]) == pytest.approx(float(slope), rel=1e-3)


def test_bad_nuisance_or_lambda_is_named():
    x, y, privileged = with_nuisance(2, 10, 4)
    with pytest.raises(InputError, match=r"privileged must be \[2, 10, P\]"):
        fit_svm_minus(x, y, privileged[:, 1:])
    with pytest.raises(InputError, match="lambda_neg must be finite and not negative"):
        fit_svm_minus(x, y, privileged, 1, -1)
    privileged[1, 4] = torch.nan
    with pytest.raises(InputError, match=r"privileged holds NaN.*problem 1 "):
        fit_svm_minus(x, y, privileged)


@pytest.mark.cuda
@pytest.mark.parametrize("categories", [False, True])
def test_cuda_matches_cpu(categories):
    x, y, privileged = (each.float() for each in with_nuisance(8, 200, 500))
    inputs = x, y, privileged.argmax(2) if categories else privileged
    on_gpu = fit_svm_minus(*(each.cuda() for each in inputs))
    assert relative_error(on_gpu.weight.cpu(), fit_svm_minus(*inputs).weight) < 1e-3


def test_many_integers_must_say_whether_they_are_categories():
    generator = torch.Generator().manual_seed(0)
    x, age = (
        torch.randn(1, 200, 12, generator=generator),
        torch.randint(20, 80, (1, 200), generator=generator),
    )
    y = x[..., 0].sign()
    with pytest.raises(InputError, match=r"as floats.*categorical=True"):
        fit_svm_minus(x, y, age)
    measured = fit_svm_minus(x, y, age, categorical=False)
    assert measured.weight.equal(fit_svm_minus(x, y, age.float()).weight)
    assert fit_svm_minus(x, y, age, categorical=True).weight.norm() < 0.5 * measured.weight.norm()
