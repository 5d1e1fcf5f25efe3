"""Target-frames a second on generated scenes, by frame size and number of targets, and the filter alone."""

import argparse
from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.harness import Row, main, peak_memory, rate
from benchmarks.trackers import Gazesim, follow, peers
from gazesim.data.scenes import balloons
from gazesim.filtering import BoxMotion, ParticleFilter

SIZES = {"360p": (640, 360), "1080p": (1920, 1080), "4K": (3840, 2160)}
# Frame size, targets and frames.
CASES = [
    ("360p", 1, 241),
    ("360p", 16, 61),
    ("1080p", 1, 241),
    ("1080p", 16, 61),
    ("4K", 1, 121),
]
# OpenCV needs one tracker a target, so more targets than this only take longer at the same rate.
MOST_PEER_TARGETS = 16
FILTER_STEPS = 100


def measure(options: argparse.Namespace) -> Iterator[Row]:
    ours = {
        f"gazesim {name}": partial(Gazesim, preset=name, device=options.device)
        for name in ("default", "fast")
    }
    others = peers(options)
    warm_up = balloons(15, 320, 240, 1)
    for create in (ours | others).values():
        follow(create(), warm_up.__getitem__, len(warm_up), warm_up.boxes[0])

    for size, targets, frames in CASES[:2] if options.quick else CASES:
        scene = balloons(frames, *SIZES[size], targets)
        for name, create in (ours | others).items():
            if name in others and targets > (1 if name == "CSRT" else MOST_PEER_TARGETS):
                continue
            with peak_memory(options.device) as peak:
                seconds = follow(create(), scene.__getitem__, frames, scene.boxes[0]).seconds
            speed = targets * (frames - 1) / seconds
            yield Row(f"{size}, {targets} targets", name, speed, "target-frames/s", peak(), name in others)

    for targets in (1, 256):
        filter = ParticleFilter(BoxMotion()).to(options.device)
        noise = torch.rand(targets, filter.count, filter.motion.noise_size, device=options.device)
        work = partial(_filter_steps, filter, noise)
        yield rate(
            f"filter alone, {targets} targets",
            "gazesim",
            work,
            FILTER_STEPS * targets,
            "target-frames/s",
            options.device,
        )


def _filter_steps(filter: ParticleFilter, noise: torch.Tensor) -> None:
    belief = filter.init(torch.zeros_like(noise[:, 0]))
    for _ in range(FILTER_STEPS):
        belief = filter.predict(filter.resample(belief, noise[:, 0, 0]), noise)
        belief = filter.update(belief, -belief.particles.square().sum(-1))


if __name__ == "__main__":
    main(measure)
