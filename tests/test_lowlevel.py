"""Each fast form against the plain one."""

import pytest
import torch
from torch.nn.functional import avg_pool2d, conv2d, linear
from torch.testing import assert_close

from gazesim import lowlevel


@pytest.fixture
def rand():
    generator = torch.Generator().manual_seed(0)
    return lambda *shape, **options: torch.rand(shape, generator=generator, **options)


@pytest.fixture(params=["with private operators", "without"])
def build(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    if request.param == "without":
        monkeypatch.setattr(torch.ops, "mkldnn", object())
    return request.param


@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 130, 90)])
def test_products_and_gram_matrices(rand, build, shape):
    left, right, gram = rand(*shape), rand(*shape), torch.empty(2, shape[1], shape[1])
    assert_close(lowlevel.row_products(left, right), left @ right.mT)
    lowlevel.write_gram(left, gram)
    assert_close(gram, left @ left.mT)


def test_bfloat16_is_used_only_where_it_is_known_to_be_fast(build):
    assert lowlevel.has_fast_bfloat16(torch.device("cuda"))
    assert lowlevel.has_fast_bfloat16(torch.device("cpu")) in (
        (False,) if build == "without" else (False, True)
    )


def test_copies_of_mixed_types(rand):
    sources = [rand(2, 3).T, rand(4) > 0.5, rand(2, dtype=torch.complex64), rand(1).expand(3)]
    lowlevel.copy_each(copies := [torch.zeros(own.shape, dtype=own.dtype) for own in sources], sources)
    assert_close(copies, sources, atol=0, rtol=0)


@pytest.mark.parametrize("features", [3, 40])
def test_orthonormal_rows_span_rows_that_are_dependent_or_zero(rand, features):
    rows = rand(50, 4, features, dtype=torch.float64)
    rows = torch.cat([0 * rows[:, :1], rows[:, :2], rows[:, :1] + 1e-12 * rows[:, 3:], 3 * rows], 1)
    basis = lowlevel.orthonormal_rows(rows)
    assert_close(basis @ basis.mT, basis.norm(dim=2).round().diag_embed(), atol=1e-13, rtol=0)
    assert_close(rows @ basis.mT @ basis, rows, atol=1e-13, rtol=0)


def test_powers(rand):
    values = rand(100) * (rand(100) > 0.2)
    assert_close(lowlevel.three_quarters_power(values), values**0.75)


def test_a_wide_layer_and_its_gradient(rand, build):
    inputs, weight, bias = rand(3, 70, 132) - 0.5, rand(200, 132).requires_grad_(), rand(200)
    ours, plain = lowlevel.wide_linear(inputs, weight, bias), linear(inputs, weight, bias)
    assert_close(ours, plain, atol=1e-4, rtol=0)
    assert_close(*(torch.autograd.grad(own.square().mean(), weight) for own in (ours, plain)))


def test_complex_interpolation(rand):
    (start, end), share = rand(2, 3, 4, dtype=torch.complex64), rand(3, 1)
    assert_close(lowlevel.lerp_complex(start, end, share), start + share * (end - start))


@pytest.mark.parametrize("cell", [2, 3, 4])
def test_pooling(rand, cell):
    images, filters = rand(2, 1, 28, 28), rand(6, 1, 5, 5) - 0.5
    responses = conv2d(images, filters)
    assert_close(lowlevel.cell_sums(responses, cell), avg_pool2d(responses, cell, divisor_override=1))
    expected = avg_pool2d(responses, cell), avg_pool2d(responses.abs(), cell)
    assert_close(lowlevel.pooled_responses(images, filters, cell), expected)
