"""`gazesim evaluate faces`."""

from argparse import ArgumentParser
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import OmegaConf

from gazesim.cli.console import notice, print_table, progress
from gazesim.cli.faces import add_groups_argument, report_groups
from gazesim.cli.job import Job, add_output_arguments
from gazesim.data.face_sets import open_face_set
from gazesim.data.face_sets.pairs import FaceSet, Pair
from gazesim.errors import InputError
from gazesim.evaluation.distributed import is_main, own_device
from gazesim.evaluation.face_folds import clip_images
from gazesim.evaluation.face_metrics import face_metrics, score_correlations
from gazesim.evaluation.face_motion import rank_changes, rank_correlations
from gazesim.evaluation.faces import METHODS, PAPER_METHODS, FaceScores, evaluate_faces
from gazesim.faces.descriptors import Descriptor
from gazesim.faces.groups import Groups, errors_by_group, read_groups
from gazesim.files.store import write_json
from gazesim.files.tables import write_table
from gazesim.metrics import roc
from gazesim.plotting.face_scores import pairs_figure, roc_figure
from gazesim.plotting.tracks import save_figure

SHARES_WORK = True
PAPER_DESCRIPTORS = ("cslbp", "fplbp", "lbp")
COLUMNS = ("accuracy", "accuracy_std", "auc", "eer", "fold_auc", "auc_low", "auc_high", "p_against_mbgs")
# For each descriptor, the pairs that are listed and that are pictured.
MOVED_LISTED, MOVED_PICTURED = 20, 2


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, help="YouTube Faces, or faces.npz, clips.json and splits.txt")
    parser.add_argument(
        "--images", action="store_true", help="describe the images even if descriptors are stored"
    )
    add_groups_argument(parser)
    add_output_arguments(parser)


def run(job: Job) -> None:
    dataset, device = open_face_set(job.arguments.dataset), own_device(job.device)
    settings, methods = job.build("settings"), _names(job.config.methods) or list(METHODS)
    results, groups = (
        {},
        job.arguments.groups and read_groups(job.arguments.groups, _people(dataset, dataset.pairs)),
    )
    for place, (name, source) in enumerate(_sources(job, dataset, device).items()):
        shown = partial(progress, description=name) if is_main() else iter
        own = methods if place == 0 else [method for method in methods if method in PAPER_METHODS]
        if own:
            results[name] = evaluate_faces(dataset, source, own, settings, device, shown)
    if is_main():
        _report(results, dataset, job)
        if groups:
            _report_groups(next(iter(results.values())), dataset, groups, job.out)
        print(f"The results are in {job.folder}")


def _people(dataset: FaceSet, pairs: Sequence[Pair]) -> list[str]:
    return [dataset.person(clip) for pair in pairs for clip in (pair.first, pair.second)]


def _report_groups(result: FaceScores, dataset: FaceSet, groups: Groups, out: Path) -> None:
    people, same = _people(dataset, result.pairs), torch.tensor([pair.same for pair in result.pairs])
    pairs, methods = torch.arange(len(people)).view(-1, 2), sorted(result.accepted, key="default".__ne__)
    errors = {name: errors_by_group(groups, people, pairs, same, result.accepted[name]) for name in methods}
    report_groups(out / "groups.csv", errors)


def _names(value: Any) -> list[str]:
    return (
        [] if value is None else [str(name) for name in value] if OmegaConf.is_list(value) else [str(value)]
    )


def _sources(job: Job, dataset: FaceSet, device: torch.device) -> dict[str, str | Descriptor]:
    """By name, a stored descriptor's name or a descriptor to compute. The first is the one under test."""
    if job.arguments.images and not dataset.has_images:
        raise InputError(f"--images needs images, and {job.arguments.dataset} holds only descriptors.")
    stored = () if job.arguments.images else dataset.stored
    chosen = None
    if "descriptor" in job.config and stored == ("features",) and not dataset.has_images:
        notice("The data set holds no frames to describe, so its own features are scored.")
    elif "descriptor" in job.config:
        chosen = job.build("descriptor")
    first = chosen.name if chosen else stored[0] if stored else "dlib"
    others = PAPER_DESCRIPTORS if first in PAPER_DESCRIPTORS else ()
    sources: dict[str, str | Descriptor] = {}
    for name in dict.fromkeys(
        [first, *(others if job.config.compare == "auto" else _names(job.config.compare))]
    ):
        if name in stored:
            sources[name] = name
        elif dataset.has_images:
            sources[name] = (chosen if chosen and name == first else Descriptor.preset(name)).to(device)
        else:
            raise InputError(
                f"The descriptor {name} needs images, and the data set holds only {', '.join(stored)}."
            )
    return sources


def _report(results: dict[str, FaceScores], dataset: FaceSet, job: Job) -> None:
    metrics = {
        name: face_metrics(result, dataset.person, job.config.seed) for name, result in results.items()
    }
    first, out = next(iter(results)), job.out
    write_json(out / "metrics.json", metrics[first])
    table = [
        [name, method, *(figures.get(column) for column in COLUMNS)]
        for name, own in metrics.items()
        for method, figures in own.items()
    ]
    write_table(out / "table1.csv", ["descriptor", "method", *COLUMNS], table)
    names, correlations = score_correlations(results)
    rows = [[name, *row] for name, row in zip(names, correlations.tolist(), strict=True)]
    write_table(out / "table2.csv", ["score", *names], rows)

    pairs = results[first].pairs
    columns = {
        f"{method} {name}": own.tolist() for name in results for method, own in results[name].scores.items()
    }
    listed = (
        [*pair[:3], int(pair.same), *scores] for pair, *scores in zip(pairs, *columns.values(), strict=True)
    )
    write_table(out / "scores.csv", ["fold", "first", "second", "same", *columns], listed)
    for place, (name, result) in enumerate(results.items()):
        curves = {
            method: roc(own.numpy(), [pair.same for pair in pairs]) for method, own in result.scores.items()
        }
        save_figure(roc_figure(curves, name), out / (f"roc_{name}.png" if place else "roc.png"))
    analysis = {"descriptor": first, "metrics": metrics, "skipped": results[first].skipped}
    write_json(out / "analysis.json", analysis | {"rank_correlations": _report_moved(results, dataset, out)})

    shown = [["" if cell is None else cell for cell in row] for row in table]
    print_table(
        ["descriptor", "method", *COLUMNS], shown, f"Table 1: {len(pairs)} pairs, {len(dataset.folds)} folds"
    )
    if len(names) > 1:
        print_table(["", *names], rows, "Table 2: correlations between scores")
    for reason in dict.fromkeys(results[first].skipped.values()):
        left_out = [method for method, own in results[first].skipped.items() if own == reason]
        notice(f"Left out {', '.join(left_out)}: {reason}.")


def _report_moved(results: dict[str, FaceScores], dataset: FaceSet, out: Path) -> dict[str, Any]:
    """List and picture the pairs that SVM-minus moves most. Returns the rank correlations by descriptor."""
    comparable = {
        name: result for name, result in results.items() if {"mbgs", "svm_minus"} <= set(result.scores)
    }
    rows, pictured, correlations, measured = [], [], {}, []
    for name, result in comparable.items():
        changes, measured = rank_changes(result.scores), list(result.measurements)
        correlations[name] = rank_correlations(changes, result.measurements)
        for place, at in enumerate(np.argsort(-np.abs(changes), kind="stable")[:MOVED_LISTED]):
            pair, values = result.pairs[at], (float(own[at]) for own in result.measurements.values())
            rows.append([name, pair.first, pair.second, int(pair.same), float(changes[at]), *values])
            if place < MOVED_PICTURED and dataset.has_images:
                caption = f"{name}: {pair.first} and {pair.second}, {'same' if pair.same else 'different'}"
                faces = clip_images(dataset, pair.first), clip_images(dataset, pair.second)
                pictured.append((f"{caption}, {changes[at]:+g} places", *faces))
    write_table(
        out / "moved_pairs.csv", ["descriptor", "first", "second", "same", "rank_change", *measured], rows
    )
    if pictured:
        save_figure(pairs_figure(pictured), out / "moved_pairs.png")
    return correlations
