"""Loss and re-detection across a cut to other footage, and drift over very long runs."""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import mean

from benchmarks.harness import Row, main
from benchmarks.runs import CUT_LENGTH, CUT_START, Run, back_and_forth, cut_away, cut_pairs, held_still
from benchmarks.sequences import read_sequences, seeds
from benchmarks.trackers import Track, follow_each, follow_together, peers
from gazesim.geometry import iou
from gazesim.tracking import Tracker

LOST_WITHIN, FOUND_WITHIN = 5, 10
FOUND_IOU = 0.3
LONG_FRAMES, STILL_FRAMES = 20_000, 5_000


def cut_shares(tracks: Sequence[Track], runs: Sequence[Run]) -> dict[str, float]:
    """The shares of cuts that are noticed in time, undone in time, and mistaken for the target."""
    back = CUT_START + CUT_LENGTH
    found = (
        ((iou(track.boxes[:, 0], run.truth) > FOUND_IOU) & ~track.lost[:, 0])[back : back + FOUND_WITHIN]
        for track, run in zip(tracks, runs, strict=True)
    )
    return {
        "lost in time": mean(bool(track.lost[CUT_START : CUT_START + LOST_WITHIN].any()) for track in tracks),
        "found in time": mean(bool(frames.any()) for frames in found),
        "claimed in the other footage": mean(
            not track.lost[CUT_START + LOST_WITHIN : back].all() for track in tracks
        ),
    }


def measure(options: argparse.Namespace) -> Iterator[Row]:
    sequences = read_sequences(options)
    create = partial(Tracker, device=options.device)
    for case, skipped in {"cut, resuming where it left": 0, "cut, 30 frames later": CUT_LENGTH}.items():
        runs = [cut_away(run, other, skipped) for run, other in cut_pairs(sequences)]
        tracks = [
            track for seed in seeds(options) for track in follow_together(partial(create, seed=seed), runs)
        ]
        results = {"gazesim": cut_shares(tracks, runs * len(seeds(options)))}
        if skipped:
            results |= {
                name: cut_shares(follow_each(peer, runs), runs)
                for name, peer in peers(options).items()
                if name != "KCF"
            }
        for name, shares in results.items():
            yield Row(
                f"{len(runs)} x {case}",
                name,
                shares.pop("found in time"),
                "found in time",
                peer=name != "gazesim",
                notes={**shares},
            )

    # Every sixth sequence, by name. Each is compared over whole rounds, at its start and at its end.
    sample, scale = sequences[::6], 20 if options.quick else 1
    trials = [
        ("back and forth", back_and_forth(run, LONG_FRAMES // scale), 2 * len(run) - 2) for run in sample
    ]
    trials += [("still", held_still(run, STILL_FRAMES // scale), 100) for run in sample]
    for (case, run, span), track in zip(
        trials, follow_together(create, [run for _, run, _ in trials]), strict=True
    ):
        overlap = iou(track.boxes[:, 0], run.truth)
        notes = {"at the start": float(overlap[:span].mean())}
        yield Row(
            f"{run.name} {case}, {len(run)} frames",
            "gazesim",
            float(overlap[-span:].mean()),
            "overlap at the end",
            notes={**notes},
        )


if __name__ == "__main__":
    main(measure)
