"""`gazesim calibrate`: fit the face score and its threshold to the user's own people."""

import math
from argparse import ArgumentParser
from dataclasses import asdict
from pathlib import Path

from gazesim.cli.console import notice, progress
from gazesim.cli.faces import build_reader
from gazesim.cli.job import Job, add_output_arguments
from gazesim.faces.deciding.calibration import DEFAULT_FALSE_ACCEPT_RATE, FILE_NAME
from gazesim.faces.people_folder import calibrate, list_clips
from gazesim.files.store import write_json


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="one sub-folder of clips for each person")
    parser.add_argument(
        "--far",
        type=float,
        default=DEFAULT_FALSE_ACCEPT_RATE,
        metavar="RATE",
        help="the share of wrong pairs that may be accepted (default: %(default)s)",
    )
    add_output_arguments(parser)


def run(job: Job) -> None:
    clips = progress(list_clips(job.arguments.folder), "Reading faces")
    calibration = calibrate(clips, job.arguments.far, build_reader(job), notice)
    report, path = calibration.report, job.out / FILE_NAME
    calibration.save(path)
    settings = {"method": calibration.method, "far": calibration.far, "threshold": calibration.threshold}
    write_json(job.out / "metrics.json", settings | asdict(report))

    print(f"Calibrated on {report.clips} clips of {report.people} people. Score: {calibration.method}.")
    print(f"Threshold {calibration.threshold:.3f}, for a false-accept rate of {calibration.far:g}.")
    print(f"Held out: {report.false_accepts:.2%} of {report.wrong_pairs} wrong pairs are accepted.")
    if report.false_rejects is None:
        notice("Nobody has two clips, so false rejects are unmeasured and stacking was not tried.")
    else:
        print(f"Held out: {report.false_rejects:.2%} of {report.matching_pairs} matching pairs are refused.")
    if math.comb(report.people, 2) * calibration.far < 1:
        notice(f"{report.people} people are too few to confirm that rate: the threshold is extrapolated.")
    print(f"Use it with --calibration {path}")
