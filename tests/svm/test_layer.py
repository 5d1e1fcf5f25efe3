import pytest
import torch
from torch import nn

from examples.reversed_confound import train_and_test
from gazesim.errors import InputError
from gazesim.svm import SVMLayer, fit_svm, fit_svm_minus


def minibatch(seed=0, classes=3):
    labels = torch.arange(60) % classes
    x = torch.randn(60, 5, generator=torch.Generator().manual_seed(seed))
    return x + 3 * nn.functional.one_hot(labels, 5), labels


@pytest.mark.parametrize(
    "nuisance", [None, torch.linspace(0, 1, 60)[:, None], torch.linspace(0, 1, 60), torch.arange(60) % 4]
)
def test_training_solves_one_against_rest_and_eval_keeps_it(nuisance):
    (x, labels), layer = minibatch(), SVMLayer(5, 3)
    rows, y = x.expand(3, -1, -1), torch.where(labels == torch.arange(3)[:, None], 1, -1)
    model = (
        fit_svm(rows, y) if nuisance is None else fit_svm_minus(rows, y, nuisance.expand(3, *nuisance.shape))
    )
    close = {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(layer(x, labels, nuisance), model.decision(x).T, **close)
    restored = SVMLayer(5, 3).eval()
    restored.load_state_dict(layer.state_dict())
    torch.testing.assert_close(restored(x), model.decision(x).T, **close)


def test_the_stored_classifier_is_a_running_average_until_fit_replaces_it():
    layer = SVMLayer(5, 3, momentum=0.25)
    first, second = (SVMLayer(5, 3).fit(*minibatch(seed)).weight for seed in (0, 1))
    for seed in (0, 1):
        layer(*minibatch(seed))
    torch.testing.assert_close(layer.weight, 0.75 * first + 0.25 * second)
    torch.testing.assert_close(layer.fit(*minibatch(1)).weight, second)


@pytest.mark.parametrize("classes", [1, 2])
@pytest.mark.parametrize("warm", [False, True])
def test_a_minibatch_that_lacks_classes_uses_their_stored_classifiers(classes, warm):
    layer = SVMLayer(5, 3).fit(*minibatch()) if warm else SVMLayer(5, 3)
    stored = layer.weight[2].clone(), layer.bias[2].clone()
    x, labels = minibatch(1, classes)
    scores = layer(x.requires_grad_(), labels)
    nn.functional.cross_entropy(scores, labels).backward()
    assert x.grad.isfinite().all() and torch.equal(layer.weight[2], stored[0])
    torch.testing.assert_close(scores[:, 2], x @ stored[0] + stored[1])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_autocast_leaves_the_solution_in_full_precision_and_parameters_learn(device):
    x, labels = (each.to(device) for each in minibatch())
    layer = SVMLayer(5, 3, cost=nn.Parameter(torch.ones(3)), lambda_pos=nn.Parameter(torch.tensor(0.1))).to(
        device
    )
    mixing = torch.eye(5, device=device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        features = x @ mixing
        scores = layer(features, labels, x[:, 4:])
        nn.functional.cross_entropy(scores, labels).backward()
    assert features.dtype == torch.bfloat16
    torch.testing.assert_close(scores, layer(features.float(), labels, x[:, 4:]))
    assert all(each.grad.isfinite().all() and each.grad.any() for each in (mixing, *layer.parameters()))


def test_misuse_is_explained():
    x, labels = minibatch()
    with pytest.raises(InputError, match="needs labels"):
        SVMLayer(5, 3)(x)
    with pytest.raises(InputError, match="no stored classifier"):
        SVMLayer(5, 3).eval()(x)
    with pytest.raises(InputError, match="from 0 to 1"):
        SVMLayer(5, 2)(x, labels)


def test_the_example_survives_a_reversed_confound_only_with_svm_minus():
    plain, minus = (train_and_test(use_scanners, steps=100, seed=0) for use_scanners in (False, True))
    assert plain[0] > 0.9 and plain[1] < 0.55
    assert min(minus) > 0.7


def test_fit_forgets_a_class_that_its_rows_lack():
    x, labels = torch.randn(60, 5, generator=torch.Generator().manual_seed(0)), torch.arange(60) % 3
    refitted, fresh = SVMLayer(5, 3).fit(x, labels).fit(x, labels % 2), SVMLayer(5, 3).fit(x, labels % 2)
    assert refitted.eval()(x).equal(fresh.eval()(x))
