"""IDF1 on DATA/crowd from one file of detections, beside ByteTrack and SORT of the package `trackers`.

That package needs another build of OpenCV than the other peers, so install it by hand:
`pip install --no-deps trackers==2.6.1 supervision pyDeprecate defusedxml requests`.
"""

import argparse
import time
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from benchmarks.harness import Row, main
from gazesim import Tracker, Video
from gazesim.geometry import iou
from gazesim.tracking.detection_file import read_detections

# For each frame, ids [N] and boxes [N, 4].
Tracks = list[tuple[Tensor, Tensor]]


def idf1(found: Tracks, truth: Tracks) -> float:
    """Ristani et al. 2016, at an overlap of 0.5."""
    shared = torch.zeros([1 + int(torch.cat([ids for ids, _ in own]).max()) for own in (found, truth)])
    for (ids, boxes), (true_ids, true_boxes) in zip(found, truth, strict=True):
        shared[ids[:, None], true_ids] += iou(boxes[:, None], true_boxes) >= 0.5
    hits = shared.numpy()[linear_sum_assignment(shared, maximize=True)].sum()
    return float(2 * hits / sum(len(ids) for ids, _ in found + truth))


def by_gazesim(video: Video, detections: dict[int, list[list[float]]], device: torch.device) -> Tracks:
    tracker, found = Tracker(device=device), []
    for frame in video:
        result = tracker.update(frame.pixels, detections.get(frame.index))
        shown = result.active & ~result.lost
        found.append((result.ids[shown].cpu(), result.boxes[shown].cpu()))
    return found


def by_peer(name: str, frames: int, detections: dict[int, list[list[float]]]) -> Tracks:
    """At its defaults, with each box held until the next detection."""
    import supervision
    import trackers

    tracker, found = getattr(trackers, f"{name}Tracker")(), []
    for index in range(frames):
        if index in detections:
            rows = np.array(detections[index])
            corners = np.column_stack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])
            own = tracker.update(supervision.Detections(corners, confidence=rows[:, 4]))
            own = own[own.tracker_id >= 0]
            boxes = np.column_stack([own.xyxy[:, :2], own.xyxy[:, 2:] - own.xyxy[:, :2]])
        found.append((torch.tensor(own.tracker_id).long(), torch.tensor(boxes).float()))
    return found


def measure(options: argparse.Namespace) -> Iterator[Row]:
    if not options.data or not (folder := options.data / "crowd").is_dir():
        return
    video, every = Video(folder / "video.mp4"), read_detections(folder / "det.txt")
    rows = torch.from_numpy(np.loadtxt(folder / "gt.txt", delimiter=",")).float()
    frames = (rows[rows[:, 0] == index + 1] for index in range(video.expected_frames))
    truth = [(own[:, 1].long(), own[:, 2:6] - torch.tensor([1, 1, 0, 0])) for own in frames]
    for step in (10,) if options.quick else (1, 10):
        case, detections = (
            f"detections from 1 frame in {step}",
            {at: every[at] for at in every if at % step == 0},
        )
        start = time.process_time()
        score = idf1(by_gazesim(video, detections, options.device), truth)
        yield Row(
            case, "gazesim", score, "IDF1", notes={"frames/s": len(truth) / (time.process_time() - start)}
        )
        for name in ("ByteTrack", "SORT") if find_spec("trackers") else ():
            yield Row(case, name, idf1(by_peer(name, len(truth), detections), truth), "IDF1", peer=True)


if __name__ == "__main__":
    main(measure)
