"""`gazesim train`."""

from argparse import ArgumentParser
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from gazesim.appearance.rbm import FactoredRBM
from gazesim.cli.console import notice, progress
from gazesim.cli.job import Job, add_output_arguments
from gazesim.errors import InputError
from gazesim.evaluation.distributed import is_main, join_processes
from gazesim.files.tables import write_table
from gazesim.plotting.curves import training_curves
from gazesim.plotting.filters import save_filters
from gazesim.plotting.tracks import save_figure
from gazesim.runs.folder import CHECKPOINT
from gazesim.training.fit import fit_rbm
from gazesim.training.history import History
from gazesim.training.samples import sample_inputs, sample_pictures
from gazesim.training.subjects import Subject, build_rbm

SHARES_WORK = True
# About 5 GB of glimpses.
MOST_SAMPLES = 10_000_000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a folder of images, videos or MNIST files, or one such file")
    parser.add_argument("--resume", action="store_true", help="continue the run in --out from its checkpoint")
    add_output_arguments(parser)


def run(job: Job) -> None:
    config, device, resume = job.config, job.device, job.arguments.resume
    # The first process has claimed --out before any other looks for a checkpoint there.
    join_processes("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    subject: Subject = job.build("subject")
    rbm = build_rbm(config.rbm, subject, config.components, config.factors, config.hidden, config.seed)
    inputs, history = _read_inputs(job, subject), History()
    fit_rbm(
        rbm,
        subject.for_factored(inputs) if isinstance(rbm, FactoredRBM) else inputs,
        seed=config.seed,
        device=device,
        checkpoint=job.work / CHECKPOINT,
        checkpoint_every=config.checkpoint_every,
        resume=resume and (job.work / CHECKPOINT).exists(),
        history=history,
        progress=partial(_steps, job) if is_main() else iter,
        **{name: config[name] for name in ("steps", "batch_size", "rate", "momentum", "weight_decay")},
    )
    if is_main():
        rbm.save(job.out / "rbm.safetensors")
        save_filters(subject.picture(rbm.pixel_filters()), job.out / "filters.png")
        if rows := history.rows:
            write_table(job.out / "metrics.csv", list(rows[0]), [list(row.values()) for row in rows])
            save_figure(training_curves(rows), job.out / "curve.png")
        print(f"The weights are in {job.folder / 'rbm.safetensors'}, beside the filters and the curve.")


def _steps(job: Job, steps: range) -> Iterable[int]:
    # The config is saved only now, when the input and any checkpoint have been accepted.
    notice(
        f"Training steps {steps.start} to {steps.stop}. --resume continues from the checkpoint in {job.out}"
    )
    return progress(steps, "Training")


def _read_inputs(job: Job, subject: Subject) -> Tensor:
    count, source = job.config.samples, job.arguments.data
    if not isinstance(count, int) or not 2 <= count <= MOST_SAMPLES:
        raise InputError(f"samples must be 2 to {MOST_SAMPLES:,}, not {count!r}.")
    generator, skipped = torch.Generator().manual_seed(job.config.seed), list[str]()
    pictures = sample_pictures(source, subject.size, generator, skipped)
    shown = progress(pictures, "Reading") if is_main() else pictures
    inputs = sample_inputs(shown, partial(subject.cut, generator=generator), count, generator)
    if not len(inputs):
        raise InputError(skipped[0] if skipped else f"{source} holds no images, videos or MNIST files.")
    for reason in skipped * is_main():
        notice(f"Skipped. {reason}")
    return inputs
