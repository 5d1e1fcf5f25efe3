"""Loss and re-detection across a cut to other footage, and drift over very long runs."""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import mean

import torch

from benchmarks.harness import Row, main
from benchmarks.runs import (
    CUT_LENGTH,
    CUT_START,
    RETURN_LENGTH,
    Run,
    back_and_forth,
    cut_away,
    cut_pairs,
    held_still,
)
from benchmarks.sequences import overlaps, read_sequences, seeds
from benchmarks.trackers import Track, follow_each, follow_together, peers
from gazesim.geometry import iou
from gazesim.tracking import Tracker

LOST_WITHIN, FOUND_WITHIN = 5, 10
FOUND_IOU, WRONG_IOU = 0.3, 0.1
LONG_FRAMES, STILL_FRAMES = 5_000, 2_000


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
        "found in a wrong place": mean(
            bool(((iou(track.boxes[:, 0], run.truth) < WRONG_IOU) & ~track.lost[:, 0])[back:][-1])
            for track, run in zip(tracks, runs, strict=True)
        ),
        "claimed in the other footage": mean(
            not track.lost[CUT_START + LOST_WITHIN : back].all() for track in tracks
        ),
    }


def measure(options: argparse.Namespace) -> Iterator[Row]:
    sequences, create = read_sequences(options), partial(Tracker, device=options.device)
    whole = [
        run
        for run in sequences
        if len(run) > CUT_START + RETURN_LENGTH
        and run.truth[: CUT_START + CUT_LENGTH + RETURN_LENGTH].isfinite().all()
    ]
    cases = {
        "held out, resuming where it left": (whole, 0),
        "held out, 30 frames later": (whole, CUT_LENGTH),
        "tuning set, 30 frames later": (read_sequences(options, ["tracking"]), CUT_LENGTH),
    }
    for case, (clips, skipped) in cases.items():
        runs = [cut_away(run, other, skipped) for run, other in cut_pairs(clips)]
        tracks = [
            track for seed in seeds(options) for track in follow_together(partial(create, seed=seed), runs)
        ]
        results = {"gazesim": cut_shares(tracks, runs * len(seeds(options)))}
        if clips is whole and skipped:
            others = {name: peer for name, peer in peers(options).items() if name in ("Nano", "Vit")}
            results |= {name: cut_shares(follow_each(peer, runs), runs) for name, peer in others.items()}
        for name, shares in results.items():
            yield Row(
                f"{len(runs)} x {case}",
                name,
                shares.pop("found in time"),
                "found in time",
                peer=name != "gazesim",
                notes={**shares},
            )

    # Every twelfth sequence, by name. Each is compared over whole rounds, at its start and at its end.
    sample, scale = whole[::12], 20 if options.quick else 1
    trials = [
        ("back and forth", back_and_forth(run, LONG_FRAMES // scale), 2 * len(run) - 2) for run in sample
    ]
    trials += [("still", held_still(run, STILL_FRAMES // scale), 100) for run in sample]
    for (case, run, span), track in zip(
        trials, follow_together(create, [run for _, run, _ in trials]), strict=True
    ):
        overlap = overlaps(track, run)
        notes = {"at the start": float(overlap[:span].mean())}
        yield Row(
            f"{run.name} {case}, {len(run)} frames",
            "gazesim",
            float(overlap[-span:].mean()),
            "overlap at the end",
            notes={**notes},
        )

    for preset in ("default", "fast"):
        for noise in (0, 4):
            runs = [held_still(run, 100, noise) for run in sequences]
            boxes = torch.stack(
                [own.boxes[:, 0] for own in follow_together(partial(create, preset=preset), runs)]
            )
            centres = boxes[..., :2] + boxes[..., 2:] / 2
            notes = {"largest drift": float((centres[:, -1] - centres[:, 0]).norm(dim=-1).max())}
            step = float(centres.diff(dim=1).norm(dim=-1).mean())
            yield Row(f"frozen, noise of {noise}", f"gazesim {preset}", step, "px a frame", notes={**notes})


if __name__ == "__main__":
    main(measure)
