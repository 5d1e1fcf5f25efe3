"""The compiled tracker beside Nano on real frames, its accuracy, its start, and its growth with the targets.

One target is that of each held-out clip, with the searches for lost ones. Sixteen are sixteen of those clips
at once, for their first 80 frames. The first run builds each preset, which takes minutes.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any

import torch

from benchmarks.harness import Row, main
from benchmarks.runs import Run
from benchmarks.sequences import auc, read_sequences
from benchmarks.trackers import Gazesim, OpenCV, follow, follow_each, peers, warmed
from gazesim.data.frames import Frames
from gazesim.data.scenes import balloons

UNIT = "target-frames/s"
START = """
import gazesim, torch
torch.set_num_threads({threads})
tracker, frame = gazesim.Tracker(compile={compile}, device="{device}"), torch.rand(240, 320, 3)
tracker.init(frame, [100, 100, 50, 50])
for _ in range(5):
    tracker.update(frame)
"""


def measure(options: argparse.Namespace) -> Iterator[Row]:
    clips = read_sequences(options)
    makers: dict[str, Any] = {name: own for name, own in peers(options).items() if name == "Nano"}
    for preset in ("default", "fast"):
        for label, compile in ((preset, False), (f"{preset}, compiled", True)):
            makers[label] = partial(Gazesim, preset=preset, compile=compile, device=options.device)
    makers = {name: warmed(create, clips[0]) for name, create in makers.items()}

    # Clip by clip, so that a slow spell of the machine falls on all alike.
    tracks = [{name: follow_each(create, [clip])[0] for name, create in makers.items()} for clip in clips]
    for name in makers:
        own = [each[name] for each in tracks]
        speed = sum(len(clip) - 1 for clip in clips) / sum(track.seconds for track in own)
        yield Row("one target", name, speed, UNIT, peer=name == "Nano", notes={"AUC": auc(own, clips)})

    many = [clip.ordered(range(80)) for clip in clips if len(clip) >= 80][:16]
    rounds = [{name: _together(create(), many) for name, create in makers.items()} for _ in range(3)]
    for name in makers:
        speed = 79 * len(many) / median(own[name] for own in rounds)
        yield Row(f"{len(many)} targets", name, speed, UNIT, peer=name == "Nano")

    for targets in (6, 64) if options.quick else (6, 64, 640):
        scene = balloons(18, 3840, 2160, targets)
        frames = list(scene)
        for name in ("default", "default, compiled"):
            seconds = follow(makers[name](), frames.__getitem__, len(frames), scene.boxes[0]).seconds
            yield Row(f"{targets} balloons in 4K", name, targets * (len(frames) - 1) / seconds, UNIT)

    for name, compile in (("default", False), ("default, compiled", True)):
        script = START.format(compile=compile, threads=options.threads, device=options.device)
        yield Row("a fresh process, five frames", name, median(_seconds(script) for _ in range(3)), "seconds")


def _together(tracker: Gazesim | OpenCV, clips: Sequence[Run]) -> float:
    """The seconds for all `clips`, which gazesim takes as one batch."""
    if isinstance(tracker, OpenCV):
        return sum(own.seconds for own in follow_each(lambda: tracker, clips))

    def frames(index: int) -> Any:
        return Frames.each([clip.frame(index).to(tracker.device) for clip in clips])

    return follow(tracker, frames, len(clips[0]), torch.stack([clip.truth[0] for clip in clips])).seconds


def _seconds(script: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], check=True)
    return time.perf_counter() - began


if __name__ == "__main__":
    main(measure)
