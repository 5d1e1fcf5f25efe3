import itertools

import pytest
import torch

from gazesim.appearance.rbm import PATCH_RBM, RBM, BinaryRBM, FactoredRBM
from gazesim.errors import InputError


def states(count):
    return torch.tensor(list(itertools.product([0.0, 1.0], repeat=count)))


def randomised(rbm, spread):
    generator = torch.Generator().manual_seed(1)
    for parameter in rbm.requires_grad_(False).parameters():
        parameter.normal_(0, spread, generator=generator)
    if isinstance(rbm, FactoredRBM):
        rbm.pooling.abs_().neg_()
    return rbm


def run_chains(rbm, start, moves):
    generator = torch.Generator().manual_seed(0)
    for _ in range(moves):
        start = rbm.transition(start, rbm.noise(len(start), generator))
    return start


def test_the_binary_machine_agrees_with_enumeration():
    rbm, visible, hidden = randomised(BinaryRBM(4, 3), 1), states(4), states(3)
    log_joint = (
        (visible @ rbm.visible_bias)[:, None] + hidden @ rbm.hidden_bias + visible @ rbm.weight.T @ hidden.T
    )
    torch.testing.assert_close(rbm.free_energy(visible), -log_joint.logsumexp(1))
    torch.testing.assert_close(rbm.hidden(visible), log_joint.softmax(1) @ hidden)
    samples = run_chains(rbm, torch.zeros(20_000, 4), 20)
    frequencies = (samples[:, None] == visible).all(-1).float().mean(0)
    torch.testing.assert_close(frequencies, log_joint.logsumexp(1).softmax(0), atol=0.01, rtol=0)


def test_the_factored_machine_agrees_with_enumeration():
    rbm, hidden = randomised(FactoredRBM(2, 2, 4, 3), 1.5), states(3)
    line = torch.linspace(-5, 5, 201)
    visible = torch.cartesian_prod(line, line)
    unit = visible / (visible.square().mean(1, keepdim=True) + 0.5).sqrt()
    three_way = torch.einsum(
        "ni,nj,if,jf,fk,hk->nh", unit, unit, rbm.filters, rbm.filters, rbm.pooling, hidden
    )
    log_joint = three_way / 2 + hidden @ rbm.hidden_bias - visible.square().sum(1, keepdim=True) / 2
    torch.testing.assert_close(rbm.free_energy(visible), -log_joint.logsumexp(1))
    torch.testing.assert_close(rbm.hidden(visible), log_joint.softmax(1) @ hidden)

    # Exact samples must stay exact, at a step so long that the Metropolis test has work to do.
    rbm.step_size.fill_(0.3)
    density = log_joint.logsumexp(1).softmax(0)
    start = visible[density.multinomial(20_000, True, generator=torch.Generator().manual_seed(0))]
    samples = run_chains(rbm, start, 5)
    assert 0.05 < (run_chains(rbm, start, 1) == start).all(1).float().mean() < 0.8
    torch.testing.assert_close(
        samples.T @ samples / len(samples), visible.T * density @ visible, atol=0.04, rtol=0
    )
    torch.testing.assert_close(rbm.hidden(samples).mean(0), density @ rbm.hidden(visible), atol=0.01, rtol=0)


def test_the_written_out_gradient_is_autograds():
    rbm = randomised(FactoredRBM(6, 5, 7, 3), 1).double()
    visible = torch.randn(9, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = torch.func.grad(lambda point: rbm.free_energy(point).sum())(visible)
    torch.testing.assert_close(rbm.energy_gradient(visible), expected)


@pytest.mark.parametrize("rbm", [BinaryRBM(4, 3), FactoredRBM(4, 4, 5)])
def test_the_training_energy_has_the_free_energys_gradient(rbm):
    parameters = list(randomised(rbm, 1).requires_grad_().parameters())
    free, expected = (energy(states(4)).sum() for energy in (rbm.free_energy, rbm.expected_energy))
    torch.testing.assert_close(
        torch.autograd.grad(expected, parameters), torch.autograd.grad(free, parameters)
    )


def test_whitening_and_the_filters_in_pixels():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(500, 6, generator=generator) @ torch.randn(6, 6, generator=generator) + 3
    rbm = FactoredRBM(6, 4, 5).requires_grad_(False)
    rbm.fit_whitening(inputs)
    torch.testing.assert_close(rbm.visible(inputs).T.cov(), torch.eye(4), atol=1e-4, rtol=0)
    torch.testing.assert_close((inputs - rbm.mean) @ rbm.pixel_filters().T, rbm.visible(inputs) @ rbm.filters)
    with pytest.raises(InputError, match="fewer than 4 directions"):
        rbm.fit_whitening(torch.ones(50, 6))


def test_a_stored_machine_comes_back_as_its_own_kind(tmp_path):
    rbm = randomised(BinaryRBM(4, 3), 1)
    rbm.save(tmp_path / "rbm.safetensors")
    assert torch.equal(RBM.load(tmp_path / "rbm.safetensors").hidden(states(4)), rbm.hidden(states(4)))
    with pytest.raises(InputError, match="holds a BinaryRBM"):
        FactoredRBM.load(tmp_path / "rbm.safetensors")


def test_the_shipped_filters_are_oriented_and_ignore_brightness():
    rbm = FactoredRBM.load(PATCH_RBM)
    side = round(rbm.sizes["inputs"] ** 0.5)

    def coherence(filters):
        dy, dx = torch.gradient(filters.view(-1, side, side), dim=(1, 2))
        doubled = torch.complex(dx, dy).square().flatten(1)
        return (doubled.sum(1).abs() / doubled.abs().sum(1)).mean()

    untrained = (rbm.whitening @ FactoredRBM(**rbm.sizes).filters).T.detach().contiguous()
    assert rbm.pixel_filters().sum(1).abs().max() < 1e-3 * rbm.pixel_filters().abs().max()
    assert coherence(rbm.pixel_filters().contiguous()) > 1.5 * coherence(untrained)
