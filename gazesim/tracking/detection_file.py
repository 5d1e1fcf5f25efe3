"""A file of detections as the driver of a run."""

import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from gazesim.data.annotations import (
    box_columns,
    check_width,
    column_names,
    look_like_corners,
    read_box,
    read_value,
)
from gazesim.data.video import VideoFrame
from gazesim.errors import InputError
from gazesim.files.tables import read_rows, to_number
from gazesim.tracking.session import SideTable
from gazesim.tracking.tracker import Tracker, TrackResult

MOT_COLUMNS = ["frame", "id", "x", "y", "w", "h", "score"]
SCORE_COLUMNS = ("score", "confidence", "conf")


def read_detections(path: Path) -> dict[int, list[list[float]]]:
    """By frame, rows of x, y, w, h and score, counted from 0.

    A file without a header has MOTChallenge's form, and counts frames and pixels from 1. One with a header
    counts from 0, unless it has MOTChallenge's own column names.
    """
    lines = read_rows(path)
    start = next(
        (at for at, line in enumerate(lines) if sum(to_number(cell) is not None for cell in line.cells) >= 3),
        None,
    )
    if start is None:
        raise InputError(f"{path} holds no detections: it needs lines of frame,id,x,y,w,h,score.")
    names = column_names(lines[start - 1]) if start else []
    named = box_columns(names) and "frame" in names and "bb_left" not in str(lines[start - 1].cells).lower()
    first = int(not named)
    names, found = names if named else MOT_COLUMNS, defaultdict[int, list[list[float]]](list)
    (columns, corners), score = (
        box_columns(names) or ([], False),
        next((own for own in SCORE_COLUMNS if own in names), None),
    )
    for line in lines[start:]:
        check_width(line, len(names) if named else 10, path)
        if not named and len(line.cells) < len(MOT_COLUMNS):
            raise InputError(
                f"Line {line.number} of {path} needs frame,id,x,y,w,h,score, or the file a header."
            )
        frame = read_value(line, names.index("frame"), path) - first
        if not (frame >= 0 and frame.is_integer()):
            raise InputError(f"Line {line.number} of {path} needs a frame number, counted from {first}.")
        x, y, w, h = read_box(line, columns, corners, path)
        sure = read_value(line, names.index(score), path) if score else 1
        if min(w, h) < 0 or (np.isnan(sure) and not np.isnan(x)):
            raise InputError(f"Line {line.number} of {path} needs a score, and a size that is not negative.")
        # A row without a box says that the detector ran, and found nothing. MOTChallenge's -1 is no score.
        found[int(frame)] += [] if np.isnan(x) else [[x - first, y - first, w, h, 1 if sure == -1 else sure]]
    boxes = np.array([row[:4] for rows in found.values() for row in rows]).reshape(-1, 4)
    if not named and look_like_corners(boxes):
        raise InputError(f"{path} seems to hold corners: give it the header frame,id,x1,y1,x2,y2,score.")
    return dict(found)


class DetectionDriver:
    """Follows what `detections` has for each frame. A frame that it lacks had no detector."""

    def __init__(self, tracker: Tracker, detections: dict[int, list[list[float]]]) -> None:
        self.tracker, self.detections = tracker, detections
        self.names: dict[int, str] = {}
        self.tables: dict[str, SideTable] = {}
        self.most_targets, self._begun = max(map(len, detections.values())), False

    def step(self, frame: VideoFrame) -> tuple[TrackResult, Tensor] | None:
        self._begun |= frame.index in self.detections
        if not self._begun:
            return None
        result = self.tracker.update(frame.pixels, self.detections.get(frame.index))
        if not result.active.all():
            self.tracker.keep(result.active)
        return (result := self.tracker.result), result.ids

    def state(self, frame: int) -> Any:
        return zlib.crc32(repr(sorted(own for own in self.detections.items() if own[0] <= frame)).encode())

    def restore(self, state: Any, frame: int) -> None:
        if state != self.state(frame):
            raise InputError(
                f"Cannot resume: the detections up to frame {frame} differ from the first run's."
            )
        self._begun = True
