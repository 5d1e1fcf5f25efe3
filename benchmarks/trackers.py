"""gazesim and OpenCV's trackers behind one interface, and the loop that scores them on runs."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks.harness import clock, in_parallel
from benchmarks.runs import Run
from gazesim.data.frames import Frames
from gazesim.tracking import Tracker

# Runs that gazesim follows at once when only accuracy is measured.
BATCH = 12


class Track(NamedTuple):
    """What a tracker said on each of T frames about B targets, and the seconds that it took."""

    boxes: Tensor  # [T, B, 4]
    lost: Tensor  # [T, B]
    confidence: Tensor  # [T, B]
    seconds: float


class OpenCV:
    """One OpenCV tracker per target."""

    device = torch.device("cpu")

    def __init__(self, create: Callable[[], Any]) -> None:
        self.create = create

    def prepare(self, frame: Tensor) -> Any:
        return frame.flip(-1).numpy()

    def init(self, frame: Any, boxes: Tensor) -> None:
        self.boxes = boxes.round().int().tolist()
        self.trackers = [self.create() for _ in self.boxes]
        for tracker, box in zip(self.trackers, self.boxes, strict=True):
            tracker.init(frame, box)

    def update(self, frame: Any) -> tuple[Any, Any]:
        found, boxes = zip(*(tracker.update(frame) for tracker in self.trackers), strict=True)
        self.boxes = [new if ok else old for ok, new, old in zip(found, boxes, self.boxes, strict=True)]
        return self.boxes, [not ok for ok in found]


class Gazesim:
    """One `Tracker` for all targets."""

    def __init__(self, **options: Any) -> None:
        self.tracker = Tracker(**options)
        self.init, self.device = self.tracker.init, self.tracker.device

    def prepare(self, frame: Tensor) -> Any:
        return frame

    def update(self, frame: Any) -> tuple[Any, Any]:
        result = self.tracker.update(frame)
        return result.boxes, result.lost


def peers(options: argparse.Namespace) -> dict[str, Callable[[], OpenCV]]:
    """The peers at hand: none without OpenCV, and Nano and Vit only with their weights in DATA/models."""
    if find_spec("cv2") is None:
        return {}
    import cv2

    cv2.setNumThreads(options.threads)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    # With its default threshold KCF gives up early on most sequences.
    kcf = cv2.TrackerKCF.Params()
    kcf.detect_thresh = 0
    creators = {"CSRT": cv2.TrackerCSRT.create, "KCF": partial(cv2.TrackerKCF.create, kcf)}
    if options.data and (models := options.data / "models").is_dir():
        nano, vit = cv2.TrackerNano.Params(), cv2.TrackerVit.Params()
        nano.backbone = str(models / "nanotrack_backbone_sim.onnx")
        nano.neckhead = str(models / "nanotrack_head_sim.onnx")
        vit.net = str(models / "vit.onnx")
        creators |= {
            "Nano": partial(cv2.TrackerNano.create, nano),
            "Vit": partial(cv2.TrackerVit.create, vit),
        }
    return {name: partial(OpenCV, create) for name, create in creators.items()}


def follow(tracker: OpenCV | Gazesim, frame: Callable[[int], Tensor], count: int, boxes: Tensor) -> Track:
    """Follow `boxes` [B, 4] through `count` frames. Only the tracker's updates are timed."""
    tracker.init(tracker.prepare(frame(0)), boxes)
    answers, seconds = [(boxes, [False] * len(boxes))], 0.0
    for index in range(1, count):
        picture = tracker.prepare(frame(index))
        start = clock(tracker.device)
        answers.append(tracker.update(picture))
        seconds += clock(tracker.device) - start
    found, lost = (
        torch.stack([torch.as_tensor(cell).cpu() for cell in column]) for column in zip(*answers, strict=True)
    )
    return Track(found, lost, (~lost).float(), seconds)


def warmed(create: Callable[[], OpenCV | Gazesim], run: Run) -> Callable[[], OpenCV | Gazesim]:
    """`create`, for one tracker that has already built and checked whatever it needs."""
    tracker = create()
    follow(tracker, run.frame, min(len(run), 15), run.truth[:1])
    return lambda: tracker


def follow_each(create: Callable[[], OpenCV | Gazesim], runs: Sequence[Run]) -> list[Track]:
    """Follow each run's target with a tracker of its own."""
    return [follow(create(), run.frame, len(run), run.truth[:1]) for run in runs]


def follow_together(create: Callable[[], Tracker], runs: Sequence[Run]) -> list[Track]:
    """Follow the runs in batches of similar length, untimed, on every core."""
    order = sorted(range(len(runs)), key=lambda index: -len(runs[index]))

    def follow_batch(start: int) -> list[Track]:
        batch = [runs[index] for index in order[start : start + BATCH]]
        tracker, first = create(), torch.stack([run.truth[0] for run in batch])
        results = [tracker.init(Frames.each([run.frame(0) for run in batch]), first)]
        for index in range(1, len(batch[0])):
            frames = [run.frame(index) for run in batch if index < len(run)]
            if len(frames) < len(results[-1].boxes):
                tracker.keep(range(len(frames)))
            results.append(tracker.update(Frames.each(frames)))

        def column(name: str, slot: int) -> Tensor:
            return torch.stack(
                [getattr(result, name)[slot, None] for result in results[: len(batch[slot])]]
            ).cpu()

        return [Track(*(column(name, slot) for name in Track._fields[:3]), 0.0) for slot in range(len(batch))]

    tracks = [track for batch in in_parallel(follow_batch, range(0, len(order), BATCH)) for track in batch]
    return [tracks[order.index(index)] for index in range(len(runs))]
