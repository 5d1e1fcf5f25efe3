"""Clips of the kind that users bring, in DATA/field, against reference paths of their centres."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Row, in_parallel, main
from benchmarks.sequences import seeds
from gazesim import Tracker, Video

# How far, in pixels, a centre may lie from the reference. The data's README gives these.
TOLERANCES = {"shoal": 20, "mouse": 15, "spiders": 20, "pendulum": 30, "ball": 10, "leaves": 60}


def follow(folder: Path, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """The centres [T, B, 2] that a tracker with `options` gives, and whether it doubts them [T, B]."""
    boxes = np.loadtxt(folder / "boxes.csv", delimiter=",", skiprows=1, ndmin=2)[:, 2:]
    tracker, centres, doubted = Tracker(**options), [], []
    for frame in Video(folder / "video.mp4"):
        result = tracker.update(frame.pixels) if frame.index else tracker.init(frame.pixels, boxes)
        centres.append((result.boxes[:, :2] + result.boxes[:, 2:] / 2).tolist())
        doubted.append((result.lost | (result.confidence < 0.5)).tolist())
    return np.array(centres), np.array(doubted)


def score(folder: Path, seed: int, **options: Any) -> dict[str, float]:
    """The shares of the reference's rows that are right and confidently wrong, and the shortest path."""
    centres, doubted = follow(folder, seed=seed, **options)
    rows = np.genfromtxt(folder / "reference.csv", delimiter=",", skip_header=1)
    at, reference = tuple(rows[:, :2].astype(int).T), np.full_like(centres, np.nan)
    reference[at] = rows[:, 2:]
    near = np.linalg.norm(centres - reference, axis=-1) <= TOLERANCES[folder.name]
    right = np.where(np.isnan(reference[..., 0]), doubted, near)
    own, theirs = (
        np.nansum(np.linalg.norm(np.diff(path, axis=0), axis=-1), 0) for path in (centres, reference)
    )
    return {
        "right": right[at].mean(),
        "confidently wrong": (~right & ~doubted)[at].mean(),
        "shortest path": own[theirs.argmin()],
        "its reference": theirs.min(),
    }


def measure(options: argparse.Namespace) -> Iterator[Row]:
    for name in TOLERANCES if options.data else ():
        scores = in_parallel(
            partial(score, options.data / "field" / name, device=options.device), seeds(options)
        )
        notes = {key: float(np.mean([own[key] for own in scores])) for key in scores[0]}
        yield Row(name, "gazesim", notes.pop("right"), "right", notes={**notes})


if __name__ == "__main__":
    main(measure)
