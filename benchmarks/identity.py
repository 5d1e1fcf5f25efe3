"""Identity switches when three identical drawn beetles walk over each other."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks.harness import Row, main
from benchmarks.trackers import Gazesim, OpenCV, follow, peers
from gazesim.data.scenes import crossing
from gazesim.geometry import iou

# A track is on a beetle when it overlaps it by this much, and that beetle touches no other.
ON_IOU = 0.3


def switches(boxes: Tensor, truth: Tensor) -> tuple[int, int]:
    """How often the tracks `boxes` [T, B, 4] change beetle, and how many do not end on their own."""
    alone = (iou(truth[:, :, None], truth[:, None]) > 0).sum(-1) == 1
    overlap, beetle = (iou(boxes[:, :, None], truth[:, None]) * alone[:, None]).max(-1)
    visits = [beetle[overlap[:, track] > ON_IOU, track] for track in range(truth.shape[1])]
    changes = sum(int((visit[1:] != visit[:-1]).sum()) for visit in visits)
    return changes, int((iou(boxes[-1], truth[-1]) <= ON_IOU).sum())


def count(create: Callable[[], Gazesim | OpenCV], seeds: range, turning: bool) -> list[int]:
    """Those two counts, summed over the scenes of `seeds`."""
    totals = []
    for seed in seeds:
        scene = crossing(seed=seed, turning=turning)
        totals.append(
            switches(follow(create(), scene.__getitem__, len(scene), scene.boxes[0]).boxes, scene.boxes)
        )
    return torch.tensor(totals).sum(0).tolist()


def measure(options: argparse.Namespace) -> Iterator[Row]:
    seeds = range(3 if options.quick else 30)
    others = {name: create for name, create in peers(options).items() if name in ("CSRT", "Nano")}
    for name, create in {"gazesim": partial(Gazesim, device=options.device), **others}.items():
        changes, astray = count(create, seeds, turning=False)
        yield Row(
            f"{len(seeds)} runs",
            name,
            changes,
            "switches",
            peer=name in others,
            notes={"tracks astray": astray},
        )


if __name__ == "__main__":
    main(measure)
