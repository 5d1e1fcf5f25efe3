"""`gazesim evaluate tracking`."""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from gazesim.cli.console import notice, print_table, progress
from gazesim.cli.job import Job, add_output_arguments
from gazesim.data.tracking_sets import FIRST_PIXEL, read_dataset
from gazesim.data.tracks import write_boxes
from gazesim.errors import InputError
from gazesim.evaluation.distributed import is_main, own_device
from gazesim.evaluation.tracking import Evaluation, evaluate
from gazesim.evaluation.tracking_metrics import DISTANCES, OVERLAPS, PRECISION_PIXELS, score
from gazesim.files.store import write_json
from gazesim.files.tables import read_rows
from gazesim.plotting.success import threshold_plot
from gazesim.plotting.tracks import save_figure
from gazesim.tracking.session import sparing_threads

SHARES_WORK = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, help="OTB, VOT, GOT-10k, LaSOT, UAV123, or folders of your own")
    parser.add_argument("--only", type=Path, metavar="FILE", help="the sequences to score, one name a line")
    add_output_arguments(parser)


def run(job: Job) -> None:
    names = job.arguments.only and {" ".join(line.cells).strip() for line in read_rows(job.arguments.only)}
    sequences = read_dataset(job.arguments.dataset, names)
    tracker = job.build("tracker", device=own_device(job.device), seed=job.config.seed)
    shown = partial(progress, description="Tracking") if is_main() else iter
    if not isinstance(batch := job.config.batch, int) or batch < 1:
        raise InputError(f"batch is a number of videos, 1 or more, not {batch!r}.")
    if batch == 1 and len(sequences) >= 16 and is_main():
        notice("Each sequence is tracked and timed alone. With batch=16 this takes about half as long.")
    with sparing_threads(batch):
        evaluation = evaluate(tracker, sequences, batch, shown)
    if is_main():
        _report(evaluation, job.out)
        print(f"The results are in {job.folder}")


def _report(evaluation: Evaluation, out: Path) -> None:
    metrics = evaluation.metrics()
    write_json(out / "metrics.json", metrics)
    (out / "boxes").mkdir(exist_ok=True)
    for sequence, outcome in zip(*evaluation, strict=True):
        write_boxes(
            out / "boxes" / f"{sequence.name}.txt",
            outcome.boxes.tolist(),
            FIRST_PIXEL.get(sequence.layout, 0),
        )

    whole, each = evaluation.scores(), [score(outcome.errors) for outcome in evaluation.outcomes]
    title = f"Success: AUC {metrics['auc']:.3f}"
    figure = threshold_plot(OVERLAPS, whole.success, [own.success for own in each], "Overlap above", title)
    save_figure(figure, out / "success.png")
    title, axis = (
        f"Precision: {metrics['precision']:.3f} at {PRECISION_PIXELS} pixels",
        "Centre within (pixels)",
    )
    figure = threshold_plot(DISTANCES, whole.precision, [own.precision for own in each], axis, title)
    save_figure(figure, out / "precision.png")

    columns = list(dict.fromkeys([metrics["headline"], "auc", "precision"]))
    rows = [
        (name, own["frames"], *(own[column] for column in columns), round(own["fps"]))
        for name, own in [*metrics["sequences"].items(), ("All", metrics)]
    ]
    print_table(["sequence", "frames", *columns, "fps"], rows, f"One pass, {metrics['layout']} layout")
