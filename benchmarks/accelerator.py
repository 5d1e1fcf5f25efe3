"""Whether a device answers as the CPU does, and its speed at full load. It needs no data and no download.

Without --quick the tracker is also compiled, which takes some minutes the first time.
The looks are timed with random weights of SAM 2.1 tiny's size, and only where the extra `deep` is installed.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

from benchmarks.harness import Row, main, rate
from benchmarks.svm_problems import clip_problems
from benchmarks.trackers import Gazesim, follow
from gazesim.appearance.segmenter import Segmenter, resized
from gazesim.data.frames import Frames
from gazesim.data.scenes import balloons
from gazesim.geometry import iou, to_poses
from gazesim.lowlevel import batch_size, has_fast_bfloat16
from gazesim.svm import fit_svm, fit_svm_minus

CPU = torch.device("cpu")


def measure(options: argparse.Namespace) -> Iterator[Row]:
    yield from _agreement(options.device)
    # A CPU gets a load that it finishes in seconds.
    device, load = options.device, 1024 if options.device.type == "cuda" else 16
    ways = {"default": {}, "without graph replay": {"replay": False}} if load > 16 else {"default": {}}
    if not options.quick:
        ways |= {"compiled": {"compile": True}, "fast, compiled": {"preset": "fast", "compile": True}}
    # One target's frames take in every kind of upkeep twice, and the many's the commoner kinds once.
    for targets, count in ((1, 361), (load, 81)):
        scene = balloons(count, *((640, 360) if targets == 1 else (3840, 2160)), targets)
        frames = [frame.to(device) for frame in scene]
        for name, settings in ways.items():
            tracker = Gazesim(device=device, **settings)
            for length in (16, count):
                seconds = follow(tracker, frames.__getitem__, length, scene.boxes[0]).seconds
            yield Row(f"{targets} targets", name, targets * (count - 1) / seconds, "target-frames/s")
    yield from _svm_minus(device, [64, 1024, 8192] if load > 16 else [16])
    if find_spec("transformers"):
        yield _looks(device, load // 16)


def _svm_minus(device: torch.device, batches: list[int]) -> Iterator[Row]:
    """The larger batches repeat the problems of the first, and are left out if they would fill the card."""
    problems = [own.to(device) for own in clip_problems(batches[0])]
    for batch in batches:
        if batch == batches[0] or batch <= 4 * batch_size(problems[0][0].nbytes, device):
            fit = partial(fit_svm_minus, *(torch.cat([own] * (batch // len(own))) for own in problems))
            yield rate(f"{batch} problems of 430 x 1770", "SVM-minus", fit, batch, "problems/s", device)


def _agreement(device: torch.device) -> Iterator[Row]:
    scene = balloons(40, 480, 240, targets=2)
    frames = list(scene)

    def boxes(preset: str, device: torch.device) -> Tensor:
        return follow(
            Gazesim(preset=preset, device=device), frames.__getitem__, len(frames), scene.boxes[0]
        ).boxes

    for preset in ("default", "fast"):
        there = boxes(preset, device)
        yield _check(
            preset, "1 - overlap with the CPU's boxes", (1 - iou(there, boxes(preset, CPU))).mean(), 0.05
        )
        yield _check(
            preset, "pixels between two runs of one seed", (there - boxes(preset, device)).abs().max(), 0
        )
    x, y, pose = clip_problems(4)
    for name, fit, arguments in (("SVM", fit_svm, (x, y)), ("SVM-minus", fit_svm_minus, (x, y, pose))):
        here, there = (fit(*(own.to(on) for own in arguments)).weight.cpu() for on in (CPU, device))  # type: ignore[operator]
        yield _check(
            name, "relative distance from the CPU's weights", (there - here).norm() / here.norm(), 0.02
        )


def _check(case: str, method: str, value: Tensor, most: float) -> Row:
    return Row(
        case, method, float(value), "difference", notes={"check": "passed" if value <= most else "FAILED"}
    )


@torch.inference_mode()
def _looks(device: torch.device, count: int) -> Row:
    from transformers import Sam2VideoConfig, Sam2VideoModel

    network = Sam2VideoModel(resized(Sam2VideoConfig(), Segmenter.size)).eval()
    dtype = torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
    segmenter, scene = Segmenter(source=network.to(dtype)).to(device), balloons(1, 640, 360, 1)  # type: ignore[arg-type]
    frames = Frames.shared(scene[0].to(device), count)
    windows = to_poses(torch.tensor([[100.0, 50, 250, 250]] * count, device=device))
    first = segmenter.prompt(frames, windows, torch.tensor([[[-0.4] * 2, [0.4] * 2]] * count, device=device))
    chosen = torch.zeros(count, dtype=torch.long, device=device)
    memories = segmenter.first_memories(first, chosen)

    def look() -> None:
        segmenter.remember(segmenter(frames, windows, memories), chosen)

    return rate(f"{count} windows", "deep looks", look, count, "looks/s", device, repeats=5)


if __name__ == "__main__":
    main(measure)
