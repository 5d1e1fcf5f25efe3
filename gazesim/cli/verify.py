"""`gazesim verify`: whether two clips show the same person."""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from gazesim.cli.faces import add_verdict_arguments, build_reader, report
from gazesim.cli.job import Job, add_output_arguments
from gazesim.faces.clips import FaceClip
from gazesim.faces.deciding.strangers import MIN_RATE
from gazesim.faces.deciding.verifier import Verifier
from gazesim.files.store import write_json
from gazesim.plotting.contact_sheet import save_contact_sheet


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "clips", type=Path, nargs=2, metavar="CLIP", help="a video, a folder of images or a photograph"
    )
    add_verdict_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON")
    add_output_arguments(parser)


def run(job: Job) -> None:
    verifier = Verifier(job.arguments.calibration, build_reader(job), job.arguments.far, job.config.score)
    verdict = verifier.verify(*job.arguments.clips)
    report([verdict.a, verdict.b])
    sheet = job.folder / "contact_sheet.png"
    summary = {
        "same": verdict.same,
        "score": verdict.score,
        "threshold": verdict.threshold,
        "frames_a": len(verdict.a.frames),
        "frames_b": len(verdict.b.frames),
        "unsure": verdict.unsure,
        "chance": verdict.chance,
        "far": verifier.rule.far if verifier.rule.measured else None,
        "method": verifier.rule.method,
        "a": _details(verdict.a),
        "b": _details(verdict.b),
        "contact_sheet": str(sheet),
    }
    headline = (
        f"{'Same person' if verdict.same else 'Different people'}{', but unsure' * verdict.unsure}: "
        f"score {verdict.score:.3f}, threshold {verdict.threshold:.3f}"
    )
    save_contact_sheet(job.out / sheet.name, headline, [verdict.a, verdict.b])
    write_json(job.out / "verdict.json", summary)
    if job.arguments.json:
        print(json.dumps(summary))
    else:
        print(f"{headline} ({summary['method']})")
        if verdict.chance is not None:
            print(_odds(verdict.chance))
        if verdict.unsure:
            print("The score is close to the threshold. More or clearer pictures of either would settle it.")
        print(f"Frames used: {summary['frames_a']} and {summary['frames_b']}. They are shown in {sheet}")


def _odds(chance: float) -> str:
    if chance < MIN_RATE:
        return f"Fewer than 1 stranger in {1 / MIN_RATE:,.0f} would score as high."
    if chance > 0.5:
        return "Most strangers would score as high."
    return f"About 1 stranger in {float(f'{1 / chance:.2g}'):,.0f} would score as high."


def _details(clip: FaceClip) -> dict[str, Any]:
    return {
        "clip": clip.name,
        "frames": clip.frames.tolist(),
        "boxes": clip.boxes.double().round(decimals=1).tolist(),
        "pose": clip.pose.double().round(decimals=1).tolist(),
        "skipped": clip.skipped,
        "other_people": clip.others,
    }
