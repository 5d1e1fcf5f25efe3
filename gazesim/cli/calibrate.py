"""`gazesim calibrate`: fit the face score and its threshold to the user's own people."""

import math
from argparse import ArgumentParser
from dataclasses import asdict
from pathlib import Path

from gazesim.cli.console import notice, progress
from gazesim.cli.faces import add_groups_argument, add_rate_argument, build_reader, report_groups
from gazesim.cli.job import Job, add_output_arguments
from gazesim.faces.deciding.calibration import FILE_NAME
from gazesim.faces.deciding.strangers import DEFAULT_RATE
from gazesim.faces.groups import read_groups
from gazesim.faces.people_folder import calibrate, list_clips
from gazesim.files.store import write_json


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="one sub-folder of clips for each person")
    add_rate_argument(parser)
    add_groups_argument(parser)
    parser.set_defaults(far=DEFAULT_RATE)
    add_output_arguments(parser)


def run(job: Job) -> None:
    arguments, clips = job.arguments, list_clips(job.arguments.folder)
    groups = arguments.groups and read_groups(arguments.groups, [person for person, _ in clips])
    shown = progress(clips, "Reading faces")
    calibration = calibrate(shown, arguments.far, build_reader(job), notice, job.config.score, groups)
    report, path = calibration.report, job.folder / FILE_NAME
    calibration.save(job.out / FILE_NAME)
    settings = {"method": calibration.method, "far": calibration.far, "threshold": calibration.threshold}
    write_json(job.out / "metrics.json", settings | asdict(report))

    print(f"Calibrated on {report.clips} clips of {report.people} people. Score: {calibration.method}.")
    print(f"Threshold {calibration.threshold:.3f}, for a false-accept rate of {calibration.far:g}.")
    print(f"Held out: {report.false_accepts:.2%} of {report.wrong_pairs} wrong pairs are accepted.")
    if report.false_rejects is None:
        notice("Nobody has two clips, so false rejects are unmeasured.")
    else:
        print(f"Held out: {report.false_rejects:.2%} of {report.matching_pairs} matching pairs are refused.")
    if groups:
        report_groups(job.out / "groups.csv", {"default": report.groups})
    if math.comb(report.people, 2) * calibration.far < 1:
        notice(f"{report.people} people are too few to confirm that rate: the threshold is extrapolated.")
    print(f"Use it with --calibration {path}")
