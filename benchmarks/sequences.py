"""Annotated sequences, and the score of tracks on them."""

import argparse
from collections.abc import Sequence
from statistics import mean

import torch
from torch import Tensor

from benchmarks.runs import Run
from benchmarks.trackers import Track
from gazesim.data.scenes import balloons
from gazesim.data.tracking_sets import read_dataset
from gazesim.evaluation.tracking_metrics import OVERLAPS
from gazesim.geometry import iou

# Settings and weights come from the first two folders. Published figures come from the third.
TUNING, HELD_OUT = ("tracking", "tracking-tune"), ("tracking-check",)
# A box is right above the first overlap, and wrong below the second.
RIGHT, WRONG = 0.5, 0.1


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


def overlaps(track: Track, run: Run) -> Tensor:
    """The overlap [T] with the truth, which is 0 where the target is absent."""
    return iou(track.boxes[:, 0].float(), run.truth).nan_to_num(0)


def scored(tracks: Sequence[Track], runs: Sequence[Run]) -> tuple[Tensor, Tensor]:
    """The confidence, which is 0 when lost, and the overlap of every frame."""
    confidence = torch.cat([(track.confidence * ~track.lost)[:, 0] for track in tracks])
    return confidence, torch.cat([overlaps(*pair) for pair in zip(tracks, runs, strict=True)])


def doubts(confidence: Tensor, overlap: Tensor) -> dict[str, float]:
    """How many frames are wrong, and how many of the wrong and of the right have a confidence under 0.5."""
    doubted, wrong = (confidence < 0.5).float(), overlap < WRONG
    return {
        "wrong": float(wrong.float().mean()),
        "of which doubted": float(doubted[wrong].mean()),
        "right but doubted": float(doubted[overlap > RIGHT].mean()),
    }


def auc(tracks: Sequence[Track], runs: Sequence[Run]) -> float:
    """Success AUC as the OTB toolkit has it, over the frames that show the target, averaged over the runs."""
    shown = (
        overlaps(track, run)[run.truth[:, 0].isfinite()] for track, run in zip(tracks, runs, strict=True)
    )
    return mean(float((overlap.numpy()[:, None] > OVERLAPS).mean()) for overlap in shown)
