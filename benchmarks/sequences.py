"""Annotated sequences, and the score of tracks on them."""

import argparse
from collections.abc import Sequence
from statistics import mean

import torch

from benchmarks.runs import Run
from benchmarks.trackers import Track
from gazesim.data.scenes import balloons
from gazesim.data.tracking_sets import read_dataset
from gazesim.evaluation.tracking_metrics import OVERLAPS
from gazesim.geometry import iou

# Settings and weights come from the first two folders. Published figures come from the third.
TUNING, HELD_OUT = ("tracking", "tracking-tune"), ("tracking-check",)


def read_sequences(options: argparse.Namespace, folders: Sequence[str] = HELD_OUT) -> list[Run]:
    """The sequences in `folders` of DATA, decoded into memory, or generated ones when there is no data."""
    if options.data is None:
        scenes = [balloons(90, targets=1, seed=seed) for seed in range(3)]
        return [
            Run(f"balloon {seed}", list(scene).__getitem__, scene.boxes[:, 0])
            for seed, scene in enumerate(scenes)
        ]
    sequences = [one for folder in folders for one in read_dataset(options.data / folder)]
    return [
        Run(
            one.name,
            [frame.pixels for frame in one.frames()].__getitem__,
            torch.from_numpy(one.boxes).float(),
        )
        for one in sequences[:: 6 if options.quick else 1]
    ]


def seeds(options: argparse.Namespace) -> range:
    """The seeds that gazesim's accuracy is averaged over."""
    return range(1 if options.quick else 3)


def auc(tracks: Sequence[Track], runs: Sequence[Run]) -> float:
    """Success AUC as the OTB toolkit has it, averaged over the runs."""
    overlaps = (iou(track.boxes[:, 0], run.truth).numpy() for track, run in zip(tracks, runs, strict=True))
    return mean(float((overlap[:, None] > OVERLAPS).mean()) for overlap in overlaps)
