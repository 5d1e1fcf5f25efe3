"""Success AUC on real sequences beside OpenCV's trackers: forwards, reversed and from the middle.

The forward pass is also timed, one target at a time. gazesim's figures are the mean of three seeds.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from statistics import mean

from benchmarks.harness import Row, main
from benchmarks.runs import passes
from benchmarks.sequences import auc, read_sequences, seeds
from benchmarks.trackers import Gazesim, follow_each, follow_together, peers
from gazesim.geometry import iou
from gazesim.tracking import Tracker

# A frame is tracked well from this overlap.
WELL = 0.5


def measure(options: argparse.Namespace) -> Iterator[Row]:
    runs = passes(read_sequences(options))
    presets = {
        f"gazesim {name}": partial(Gazesim, preset=name, device=options.device)
        for name in ("default", "fast")
    }
    others = peers(options)
    # Trackers take turns on each sequence, so that a change in the machine's speed hits all alike.
    timed = [
        {name: follow_each(create, [run])[0] for name, create in (presets | others).items()}
        for run in runs["forwards"]
    ]
    frames = sum(len(run) - 1 for run in runs["forwards"])
    for name in presets | others:
        yield Row(
            "forwards",
            name,
            frames / sum(tracks[name].seconds for tracks in timed),
            "frames/s",
            peer=name in others,
        )

    for name, create in (presets | others).items():
        scores, alarms, good = {}, 0, 0
        for kind, group in runs.items():
            if name in others:
                repeats = [
                    [tracks[name] for tracks in timed] if kind == "forwards" else follow_each(create, group)
                ]
            else:
                repeats = [
                    follow_together(partial(Tracker, seed=seed, **create.keywords), group)
                    for seed in seeds(options)
                ]
            scores[kind] = mean(auc(tracks, group) for tracks in repeats)
            for tracks in repeats:
                for track, run in zip(tracks, group, strict=True):
                    well = iou(track.boxes[:, 0], run.truth) > WELL
                    alarms, good = alarms + int(track.lost[well].sum()), good + int(well.sum())
        notes = {**scores, "lost while tracked well": alarms / good}
        yield Row("all three passes", name, mean(scores.values()), "AUC", peer=name in others, notes=notes)


if __name__ == "__main__":
    main(measure)
