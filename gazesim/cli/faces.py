"""What the face commands share."""

from argparse import ArgumentParser
from collections.abc import Iterable, Mapping
from pathlib import Path

from gazesim.cli.console import notice, print_table
from gazesim.cli.job import Job
from gazesim.faces.clips import FaceClip, FaceReader
from gazesim.faces.deciding.strangers import DEFAULT_RATE
from gazesim.faces.groups import COLUMNS, Errors
from gazesim.files.tables import write_table


def add_verdict_arguments(parser: ArgumentParser) -> None:
    """The arguments of the commands that give verdicts."""
    parser.add_argument("--calibration", type=Path, metavar="FILE", help="a file from `gazesim calibrate`")
    add_rate_argument(parser)


def add_rate_argument(parser: ArgumentParser) -> None:
    """The false-accept rate."""
    parser.add_argument(
        "--far",
        type=float,
        metavar="RATE",
        help=f"the share of strangers who may pass (default: {DEFAULT_RATE})",
    )


def add_groups_argument(parser: ArgumentParser) -> None:
    """The argument of the commands that measure errors."""
    parser.add_argument(
        "--groups", type=Path, metavar="FILE", help="a table person,group, for errors by group"
    )


def report_groups(path: Path, errors: Mapping[str, Errors]) -> None:
    """Write each method's `errors` by group, and print the first's."""
    rows = [[method, group, *own.values()] for method in errors for group, own in errors[method].items()]
    write_table(path, ["method", *COLUMNS], rows)
    shown = [["" if cell is None else cell for cell in row[1:]] for row in rows if row[0] == rows[0][0]]
    print_table(COLUMNS, shown, f"Errors within each group: {next(iter(errors))}")


def add_gallery_argument(parser: ArgumentParser) -> None:
    """The first argument of the commands that use a gallery."""
    parser.add_argument("gallery", type=Path, metavar="GALLERY", help="the gallery's folder")


def build_reader(job: Job) -> FaceReader:
    """The configured descriptor and tracker, on the configured device."""
    tracker = job.build("tracker", device=job.device, seed=job.config.seed)
    return FaceReader(job.build("descriptor"), job.build("faces", tracker=tracker))


def report(clips: Iterable[FaceClip]) -> None:
    """Tell the user what was skipped in `clips`, and which face was used where there were several."""
    for clip in clips:
        for note in clip.notes():
            notice(note)
