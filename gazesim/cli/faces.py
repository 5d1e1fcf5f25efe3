"""What the face commands share."""

from argparse import ArgumentParser
from collections.abc import Iterable
from pathlib import Path

from gazesim.cli.console import notice
from gazesim.cli.job import Job
from gazesim.faces.clips import FaceClip, FaceReader


def add_calibration_argument(parser: ArgumentParser) -> None:
    """The argument of the commands that can use a calibration."""
    parser.add_argument("--calibration", type=Path, metavar="FILE", help="a file from `gazesim calibrate`")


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
