"""`gazesim experiment`."""

from argparse import ArgumentParser
from functools import partial
from inspect import signature
from pathlib import Path

from gazesim.cli.console import print_table, progress
from gazesim.cli.job import Job, add_output_arguments
from gazesim.data.annotations import parse_box
from gazesim.errors import InputError
from gazesim.experiments.study import Report
from gazesim.files.store import write_json
from gazesim.files.tables import write_table
from gazesim.plotting.tracks import save_figure

EXPERIMENTS = {
    "gaze_policies": "Table 1",
    "gaze_kernels": "Figure 3",
    "gaze_surfaces": "Figure 4",
    "gaze_faces": "Figure 5",
}


def add_arguments(parser: ArgumentParser) -> None:
    listing = ", ".join(f"{name} ({source})" for name, source in EXPERIMENTS.items())
    parser.add_argument("name", choices=EXPERIMENTS, metavar="NAME", help=listing)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="MNIST's idx files (default: download them); for gaze_faces, a video or a folder of videos",
    )
    parser.add_argument("--box", metavar="X,Y,W,H", help="for gaze_faces: the face, in place of detecting it")
    add_output_arguments(parser)


def run(job: Job) -> None:
    name, box = job.arguments.name, job.arguments.box
    if box and name != "gaze_faces":
        raise InputError(f"--box is for gaze_faces: {name} draws its own videos.")
    make_tracker = job.build("tracker", _partial_=True, device=job.device, seed=job.config.seed)
    shown = partial(progress, description=name)
    study = job.build(
        "study", make_tracker=make_tracker, data=job.arguments.data, device=job.device, progress=shown
    )
    experiment = job.build(name, _partial_=True)
    if unknown := set(experiment.keywords) - set(list(signature(experiment.func).parameters)[1:]):
        raise InputError(f"{name} has no setting {', '.join(sorted(unknown))}.")
    report: Report = experiment(study, **({"box": parse_box(box)} if box else {}))

    write_json(job.out / "metrics.json", report.metrics)
    write_table(job.out / "table.csv", report.header, report.rows)
    save_figure(report.figure, job.out / "figure.png")
    print_table(report.header, report.summary or report.rows, f"{name}: the paper's {EXPERIMENTS[name]}")
    print(f"The table, metrics and figure are in {job.folder}")
