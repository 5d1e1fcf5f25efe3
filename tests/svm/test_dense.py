"""The solver's way on a GPU, in which the host seldom waits. Here it runs on the CPU."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from gazesim.svm import fit_svm, fit_svm_minus

WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "new_tensor"}
WAITING |= {"nonzero", "unique", "masked_select", "masked_scatter_", "tensor"}


class Syncs(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU."""

    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if (name := func.__name__) in ("__getitem__", "__setitem__"):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            self.count += any(isinstance(own, torch.Tensor) and own.dtype == torch.bool for own in index)
        self.count += name in WAITING
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("minus", [False, True])
@pytest.mark.parametrize(("features", "apart", "bias"), [(3, 0.5, True), (40, 0.3, False), (300, 0.1, True)])
def test_it_gives_the_same_model_and_gradients_in_few_syncs(monkeypatch, minus, features, apart, bias):
    generator = torch.Generator().manual_seed(features)
    y = torch.tensor([1.0, -1]).repeat(60)
    x = torch.randn(3, 120, features, generator=generator) + apart * y[:, None]
    pose, mask = (
        torch.randn(3, 120, 2, generator=generator) + y[:, None] / 2,
        torch.rand(3, 120, generator=generator) < 0.9,
    )
    x[~mask] = 50

    def fit():
        own, shared = x[:, :100].clone().requires_grad_(), x[0, 100:].clamp(max=3)
        options = {"bias": bias, "mask": mask, "shared": shared}
        with Syncs() as syncs:
            if minus:
                model = fit_svm_minus(own, y, pose[:, :100], shared_privileged=pose[0, 100:], **options)
            else:
                model = fit_svm(own, y, **options)
        (model.weight.sum() + model.bias.sum()).backward()
        return model.weight.detach(), own.grad, syncs.count

    usual = fit()
    monkeypatch.setattr("gazesim.svm.rows.is_bound_by_latency", lambda *_: True)
    *dense, syncs = fit()
    assert syncs <= 20 < usual[2]
    for got, expected, tolerance in zip(dense, usual, (2e-3, 3e-2), strict=False):
        assert (got - expected).norm() <= tolerance * expected.norm()
