"""Success AUC on held-out sequences beside OpenCV's trackers, and how reliable the confidence is.

The forward pass is also timed, one target at a time. gazesim's figures are over three seeds.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from statistics import mean

from matplotlib.figure import Figure
from torch import Tensor

from benchmarks.harness import Row, in_parallel, main
from benchmarks.runs import passes
from benchmarks.sequences import RIGHT, WRONG, auc, doubts, read_sequences, scored, seeds
from benchmarks.trackers import Gazesim, follow_each, follow_together, peers
from gazesim.tracking import Tracker


def reliability(confidence: Tensor, overlap: Tensor, bins: int = 10) -> Figure:
    """How often a box of each confidence is on its target, and how many boxes have that confidence."""
    figure = Figure(figsize=(5, 4.5), layout="constrained")
    shares, counts = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    members = [(confidence * bins).long().clamp(max=bins - 1) == at for at in range(bins)]
    middles = [confidence[rows].mean() for rows in members]
    for least in (WRONG, RIGHT):
        on = [(overlap[rows] > least).float().mean() for rows in members]
        shares.plot(middles, on, marker="o", label=f"overlap above {least}")
    shares.plot([0, 1], [0, 1], color="grey", linestyle=":")
    shares.set_ylabel("Share of frames")
    shares.legend()
    counts.hist(confidence, bins, range=(0, 1), log=True, color="grey")
    counts.set(xlabel="Confidence", ylabel="Frames")
    return figure


def measure(options: argparse.Namespace) -> Iterator[Row]:
    runs, others = passes(read_sequences(options)), peers(options)
    presets = {
        f"gazesim {name}": partial(Gazesim, preset=name, device=options.device)
        for name in ("default", "fast")
    }
    # Trackers take turns on each sequence, so that a change in the machine's speed hits all alike.
    timed = [
        {name: follow_each(create, [run])[0] for name, create in (presets | others).items()}
        for run in runs["forwards"]
    ]
    frames = sum(len(run) - 1 for run in runs["forwards"])
    for name in presets | others:
        speed = frames / sum(tracks[name].seconds for tracks in timed)
        yield Row("forwards", name, speed, "frames/s", peer=name in others)

    for name, create in (presets | others).items():
        if name in others:
            back = in_parallel(partial(follow_each, create), [[run] for run in runs["reversed"]])
            tracks = {"forwards": [own[name] for own in timed], "reversed": [own[0] for own in back]}
        else:
            trackers = [partial(Tracker, seed=seed, **create.keywords) for seed in seeds(options)]
            tracks = {
                kind: [own for one in trackers for own in follow_together(one, runs[kind])] for kind in runs
            }
        followed = {kind: runs[kind] * (len(tracks[kind]) // len(timed)) for kind in runs}
        scores = {kind: auc(tracks[kind], followed[kind]) for kind in runs}
        confidence, overlap = scored(*(own["forwards"] + own["reversed"] for own in (tracks, followed)))
        notes = doubts(confidence, overlap)
        yield Row(
            "both ways", name, mean(scores.values()), "AUC", peer=name in others, notes={**scores, **notes}
        )
        if name == "gazesim default":
            options.out.mkdir(parents=True, exist_ok=True)
            reliability(confidence, overlap).savefig(options.out / "reliability.png")


if __name__ == "__main__":
    main(measure)
