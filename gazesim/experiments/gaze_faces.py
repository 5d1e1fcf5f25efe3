"""The paper's Figure 5: where the policy learns to look on a real face."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from gazesim.appearance.glimpse import GlimpseModel
from gazesim.data.frames import Frames
from gazesim.data.video import VIDEO_SUFFIXES, Video, list_files
from gazesim.errors import InputError
from gazesim.experiments.study import Report, Study, learned_surfaces, spread
from gazesim.faces.detection import FaceDetector
from gazesim.geometry import as_boxes, iou, to_poses
from gazesim.plotting.gaze import FaceRun, faces_figure

MOST_VIDEOS = 16  # One row of the figure each.
SEARCHED_FRAMES = 30  # For the first face: about a second.
PAPER = "qualitative only"


def run(study: Study, box: Sequence[float] | None = None) -> Report:
    """Track a face for up to `study.frames` frames of each video, with `study.seeds` runs as one batch.

    The face is at `box` on the first frame, or else is the first that the detector finds. The detector then
    also checks the last frame, by its overlap with the tracked box.
    """
    paths = _videos(study.data)
    if box is not None and len(paths) > 1:
        raise InputError(f"--box fits one video, and {study.data} holds {len(paths)}: name one of them.")
    detector = FaceDetector().to(study.device) if box is None else None
    header = ("video", "frames", "best_x", "best_y", "spread", "confidence", "last_overlap", "paper")
    runs, metrics = {}, {}
    for path in study.progress(paths):
        runs[path.name], figures = _follow_face(study, path, box, detector)
        metrics[path.name] = dict(zip(header[1:-1], figures, strict=True))
    rows = [
        [name, *("" if cell is None else cell for cell in row.values()), PAPER]
        for name, row in metrics.items()
    ]
    return Report(metrics, header, rows, faces_figure(runs))


def _videos(data: Path | None) -> list[Path]:
    if data is None:
        raise InputError("gaze_faces needs --data: a video of a face, or a folder of such videos.")
    paths = (list_files(data, VIDEO_SUFFIXES) if data.is_dir() else []) or [data]
    if len(paths) > MOST_VIDEOS:
        raise InputError(f"{data} holds {len(paths)} videos, and the figure has room for {MOST_VIDEOS}.")
    return paths


def _follow_face(
    study: Study, path: Path, box: Sequence[float] | None, detector: FaceDetector | None
) -> tuple[FaceRun, list[float | None]]:
    frames = (frame.pixels.to(study.device) for frame in Video(path))
    for first in islice(frames, SEARCHED_FRAMES):
        if len(boxes := detector(first).boxes[:1] if detector else as_boxes(box).to(study.device)):
            break
    else:
        raise InputError(f"No face was found in the first {SEARCHED_FRAMES} frames of {path}: give --box.")
    tracker = study.make_tracker()
    result = tracker.init(first, boxes.expand(study.seeds, -1))
    gazes: list[Tensor] = []
    confidences: list[Tensor] = []
    for last in islice(frames, study.frames - 1):
        result = tracker.update(last)
        gazes.append(2 * (result.gaze[0] - result.boxes[0, :2]) / result.boxes[0, 2:] - 1)
        confidences.append(result.confidence)
    if not gazes:
        raise InputError(f"{path} has no frame after the one with the face: give a video.")

    surfaces, best = learned_surfaces(tracker)
    fixation = best[:1, None].to(study.device)
    view = GlimpseModel().to(study.device).view(Frames.shared(first, 1), to_poses(boxes), fixation)[0, 0]
    overlap = None
    if detector and len(found := detector(last).boxes):
        overlap = iou(result.boxes.unsqueeze(1), found).amax(1).mean().item()
    parts = (first, boxes[0], last, result.boxes[0], surfaces[0], torch.stack(gazes), best[0], view)
    figures = [
        len(gazes) + 1,
        *best.mean(0).tolist(),
        spread(best).item(),
        torch.cat(confidences).mean().item(),
    ]
    return FaceRun(*(part.cpu() for part in parts)), [*figures, overlap]
