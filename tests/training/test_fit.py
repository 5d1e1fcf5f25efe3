import csv
import itertools
import signal
from pathlib import Path

import pytest
import torch
from lightning.pytorch.loggers import CSVLogger

from gazesim.appearance.rbm import BinaryRBM, FactoredRBM
from gazesim.errors import InputError
from gazesim.training.fit import fit_rbm
from gazesim.training.samples import sample_inputs

MACHINES = [lambda: BinaryRBM(6, 4), lambda: FactoredRBM(6, 4, 5)]
INPUTS = torch.rand(200, 6, generator=torch.Generator().manual_seed(0))


def test_a_binary_machine_learns_a_known_distribution():
    everything = torch.tensor(list(itertools.product([0.0, 1.0], repeat=6)))
    # Two patterns, with each bit flipped one time in eight.
    flips = torch.cdist(everything, torch.tensor([[1.0, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]]), p=1)
    truth = (7.0**-flips).sum(1) / (7.0**-flips).sum()
    inputs = everything[truth.multinomial(5000, True, generator=torch.Generator().manual_seed(0))]
    rbm = fit_rbm(BinaryRBM(6, 4), inputs, steps=400, rate=0.5)
    divergence = truth @ (truth.log() - (-rbm.free_energy(everything)).log_softmax(0))
    assert divergence < 0.03 < 1 < truth @ (64 * truth).log()


def test_a_factored_machine_finds_the_axes_of_sparse_sources():
    generator = torch.Generator().manual_seed(0)
    sources = torch.randn(4000, 3, generator=generator) ** 3
    mixing = torch.eye(3) + 0.5 * torch.randn(3, 3, generator=generator)
    rbm = fit_rbm(FactoredRBM(3, 3, 3), sources @ mixing, steps=250, rate=1)
    response = torch.nn.functional.normalize(rbm.pixel_filters() @ mixing.T, dim=1)
    assert response.abs().amax(0).min() > 0.97
    torch.testing.assert_close(rbm.filters.norm(dim=0), rbm.filter_length.expand(3))
    torch.testing.assert_close(rbm.pooling.clamp(max=0).sum(0), -torch.ones(3))


@pytest.mark.parametrize("machine", MACHINES)
def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, machine):
    def interrupt(steps):
        yield from steps[:7]
        raise KeyboardInterrupt

    before, on_interrupt = torch.get_rng_state(), signal.getsignal(signal.SIGINT)
    options = {
        "steps": 12,
        "momentum": 0.5,
        "checkpoint": tmp_path / "epoch=3 (é).ckpt",
        "checkpoint_every": 5,
    }
    with pytest.raises(KeyboardInterrupt):
        fit_rbm(machine(), INPUTS, progress=interrupt, **options)
    assert signal.getsignal(signal.SIGINT) is on_interrupt
    asked = []
    resumed = fit_rbm(
        machine(), INPUTS, resume=True, progress=lambda steps: asked.append(steps) or steps, **options
    )
    assert asked == [range(5, 12)]
    whole = fit_rbm(machine(), INPUTS, steps=12, momentum=0.5)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), before)
    with pytest.raises(InputError, match="other data"):
        fit_rbm(machine(), INPUTS.flip(0), resume=True, **options)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (INPUTS[:, :5], {}, r"shape \[N, 6\]"),
        (INPUTS * torch.nan, {}, "NaN"),
        (INPUTS * 255, {}, "from 0 to 1"),
        (INPUTS, {"steps": 0}, "above 0"),
        (INPUTS, {"rate": "fast"}, "fast"),
    ],
)
def test_bad_input_is_named(inputs, options, message):
    with pytest.raises(InputError, match=message):
        fit_rbm(BinaryRBM(6, 4), inputs, **options)


def test_every_picture_gives_about_as_many_inputs():
    pictures, generator = torch.arange(8).view(8, 1), torch.Generator().manual_seed(0)
    inputs = sample_inputs(pictures, lambda picture, count: picture.repeat(count, 1), 8000, generator)
    assert inputs.flatten().bincount().tolist() == pytest.approx([1000] * 8, rel=0.1)


@pytest.mark.cuda
@pytest.mark.parametrize("machine", MACHINES)
def test_cuda_trains_as_the_cpu_does(machine):
    cpu, cuda = (fit_rbm(machine(), INPUTS, steps=5, device=device) for device in ("cpu", "cuda"))
    torch.testing.assert_close(cuda.state_dict(), cpu.state_dict(), atol=1e-2, rtol=0)


def test_any_lightning_logger_gets_the_metrics(tmp_path):
    inputs = torch.rand(200, 6, generator=torch.Generator().manual_seed(0))
    fit_rbm(BinaryRBM(6, 4), inputs, steps=40, logger=(logger := CSVLogger(tmp_path)))
    with Path(logger.log_dir, "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["step"]) for row in rows] == [20, 40] and 0 < float(rows[0]["hidden_activity"]) < 1
