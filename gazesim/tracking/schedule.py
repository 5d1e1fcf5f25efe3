"""Targets that are added, corrected and removed at given frames."""

import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gazesim.data.annotations import Box, box_columns, check_width, column_names, read_box
from gazesim.data.video import VideoFrame
from gazesim.errors import InputError
from gazesim.files.tables import GROUPED, Line, read_rows, to_number
from gazesim.geometry import as_boxes, check_boxes
from gazesim.names import name_key, tidy
from gazesim.tracking.session import SideTable
from gazesim.tracking.tracker import Tracker, TrackResult

TARGET_COLUMNS = ("target", "name", "id")


class Edit(NamedTuple):
    """At `frame`, put `target` (a number or a name) at `box`, or remove it if `box` is None."""

    frame: int
    target: int | str
    box: Box | None


def read_edits(path: Path) -> list[Edit]:
    """The edits in a table with the columns frame, target, x, y, w and h. An empty box removes its target."""
    lines = read_rows(path)
    for at, header in enumerate(lines):
        names = column_names(header)
        target = next((names.index(name) for name in TARGET_COLUMNS if name in names), None)
        if (columns := box_columns(names)) and "frame" in names and target is not None and lines[at + 1 :]:
            return [_read_edit(line, names, target, *columns, path) for line in lines[at + 1 :]]
    raise InputError(f"{path} needs the header frame,target,x,y,w,h and then a line for each box.")


def _read_edit(
    line: Line, names: list[str], target: int, columns: list[int], corners: bool, path: Path
) -> Edit:
    check_width(line, len(names), path)
    cells = line.cells + [""] * len(names)
    text, name, box = cells[names.index("frame")], cells[target], read_box(line, columns, corners, path)
    frame = to_number(text)
    if GROUPED.fullmatch(text):
        raise InputError(f"Line {line.number} of {path} has the frame {text}: write it without a separator.")
    if frame is None or frame < 0 or not frame.is_integer():
        raise InputError(f"Line {line.number} of {path} has {text!r} where a frame number from 0 should be.")
    if not name:
        raise InputError(f"Line {line.number} of {path} needs a target.")
    return Edit(int(frame), _number_or_name(name), None if math.isnan(box[0]) else box)


def _number_or_name(text: str) -> int | str:
    # Spreadsheets and pandas may save 2 as 2.0.
    whole = text.removesuffix(".0")
    return int(whole) if whole.isascii() and whole.isdigit() and len(whole) < 10 else tidy(text)


class Schedule:
    """Drives `tracker` through frames and applies `edits`, whose targets are numbers or names.

    `names` names targets by number. Other names get the lowest free numbers, in order of appearance.
    """

    def __init__(self, tracker: Tracker, edits: Sequence[Edit], names: Sequence[str] = ()) -> None:
        names = [tidy(name) for name in names]
        self.tracker, self.names = tracker, dict(enumerate(names))
        self.tables: dict[str, SideTable] = {}
        self.most_targets = 0
        if len(set(map(name_key, names))) < len(names):
            raise InputError(f"Each target needs its own name, and these repeat: {', '.join(names)}.")
        numbers: dict[int | str, int] = {
            edit.target: edit.target for edit in edits if isinstance(edit.target, int)
        }
        taken = {*numbers, *self.names}
        free = (number for number in count() if number not in taken)
        numbers |= {name_key(name): number for number, name in self.names.items()}
        self.edits: dict[int, dict[int, Box | None]] = defaultdict(dict)
        present: set[int] = set()
        for frame, target, box in sorted(edits, key=lambda edit: edit.frame):
            key = target if isinstance(target, int) else name_key(target)
            if key not in numbers:
                numbers[key] = next(free)
                self.names[numbers[key]] = str(target)
            if self.edits[frame].setdefault(numbers[key], box) != box:
                raise InputError(f"Target {target!r} is given two different boxes at frame {frame}.")
            if box is None and numbers[key] not in present:
                raise InputError(
                    f"Target {target!r} is removed at frame {frame}, but has no box before that."
                )
            (present.discard if box is None else present.add)(numbers[key])
            self.most_targets = max(self.most_targets, len(present))
        # Each slot's target, whether or not it is still there, and the slots of those that are.
        self._targets: list[int] = []
        self._slots: dict[int, int] = {}

    def check(self, frame: VideoFrame) -> None:
        """Refuse at once any edit that cannot work in a video whose first frame to track is `frame`."""
        if min(self.edits) < frame.index:
            raise InputError(
                f"There is a box for frame {min(self.edits)}, before the start at {frame.index}."
            )
        boxes = [box for edits in self.edits.values() for box in edits.values() if box is not None]
        check_boxes(as_boxes(boxes), torch.tensor(frame.pixels.shape[1::-1]), typed=True)

    def first_boxes(self) -> list[Edit]:
        """The edit that adds each target."""
        boxes = (
            Edit(frame, *own)
            for frame in sorted(self.edits, reverse=True)
            for own in self.edits[frame].items()
        )
        return sorted({edit.target: edit for edit in boxes if edit.box}.values(), key=lambda edit: edit[:2])

    def step(self, frame: VideoFrame) -> tuple[TrackResult, Tensor] | None:
        """The tracker's answer for `frame` and each slot's target [B], or None while there is no target."""
        result = self.tracker.update(frame.pixels) if self._slots else None
        if edits := self.edits.get(frame.index):
            self._apply(frame.pixels, edits)
            result = self.tracker.result
        return None if result is None else (result, torch.tensor(self._targets))

    def state(self, frame: int) -> Any:
        """What `restore` needs after `frame`, as a JSON value."""
        return {"targets": self._targets, "slots": list(self._slots.items()), "past": self._past(frame)}

    def restore(self, state: Any, frame: int) -> None:
        """Continue after `frame`. Later edits may have changed since `state` was taken."""
        if state["past"] != self._past(frame):
            raise InputError(
                f"Cannot resume: the boxes or names up to frame {frame} differ from the first run's."
            )
        self._targets, self._slots = state["targets"], dict(state["slots"])

    def _past(self, frame: int) -> str:
        past = [
            (at, [(*edit, self.names.get(edit[0])) for edit in edits.items()])
            for at, edits in self.edits.items()
            if at <= frame
        ]
        return str(zlib.crc32(ascii((past, bool(self.names))).encode()))

    def _apply(self, pixels: Tensor, edits: dict[int, Box | None]) -> None:
        if gone := [self._slots.pop(target) for target, box in edits.items() if box is None]:
            self.tracker.remove(gone)
        if moved := {self._slots[target]: box for target, box in edits.items() if target in self._slots}:
            self.tracker.correct(pixels, list(moved), list(moved.values()))
        if new := {target: box for target, box in edits.items() if box and target not in self._slots}:
            for target, slot in zip(new, self.tracker.add(pixels, list(new.values())), strict=True):
                self._slots[target] = slot
                self._targets[slot : slot + 1] = [target]
