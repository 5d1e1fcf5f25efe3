"""tracks.csv: its rows, reading it back, and exporting it for other tools."""

import csv
import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gazesim.files.tables import write_table

# A thousandth of a pixel is all that float32 holds in a frame of 8K.
DECIMALS = 3


class TrackRow(NamedTuple):
    """One target in one frame. The fields are the columns of tracks.csv, but for `name`."""

    frame: int
    time: float
    target: int
    x: float
    y: float
    w: float
    h: float
    confidence: float
    lost: int
    gaze_x: float
    gaze_y: float
    centre_x: float = math.nan
    centre_y: float = math.nan
    angle: float = math.nan  # of the long axis, in degrees clockwise from level

    @property
    def box(self) -> tuple[float, float, float, float]:
        return self.x, self.y, self.w, self.h

    @property
    def centre(self) -> tuple[float, float]:
        if math.isnan(self.centre_x):
            return self.x + self.w / 2, self.y + self.h / 2
        return self.centre_x, self.centre_y


def track_columns(named: bool) -> list[str]:
    """The header of tracks.csv."""
    return [*TrackRow._fields[:-3], *["name"] * named, *TrackRow._fields[-3:]]


class Event(NamedTuple):
    """A row of events.csv: on this frame a target was `found again`, or was `near a look-alike`."""

    frame: int
    target: int
    event: str


def read_events(path: str | Path) -> Iterator[Event]:
    """The rows of an events.csv that gazesim wrote, streamed."""
    return _read(path, Event)


def read_tracks(path: str | Path) -> Iterator[TrackRow]:
    """The rows of a tracks.csv that gazesim wrote, streamed."""
    return _read(path, TrackRow)


def _read(path: str | Path, row: Any) -> Iterator[Any]:
    with Path(path).open(encoding="utf-8", newline="") as file:
        lines = csv.reader(file)
        kinds = [row.__annotations__.get(column) for column in next(lines)]
        for cells in lines:
            yield row(*(kind(cell) for kind, cell in zip(kinds, cells, strict=False) if kind))


def write_boxes(path: Path, boxes: Iterable[Sequence[float]], first_pixel: int = 1) -> None:
    """One line of x,y,w,h a frame, as OTB has it. `first_pixel` is the coordinate of the top-left pixel."""
    write_table(path, None, (_shifted(box, first_pixel) for box in boxes))


def export_otb(rows: Iterable[TrackRow], folder: Path) -> None:
    """A file target_N.txt per target, from the first tracked frame, with NaN where it was not followed."""
    values: dict[int, array[float]] = {}
    first = last = -1
    for row in rows:
        first, last = row.frame if first < 0 else first, row.frame
        own = values.setdefault(row.target, array("d"))
        own.extend([math.nan] * (4 * (row.frame - first) - len(own)) + list(row.box))
    folder.mkdir(exist_ok=True)
    for target, own in values.items():
        own.extend([math.nan] * (4 * (last + 1 - first) - len(own)))
        write_boxes(folder / f"target_{target}.txt", (own[at : at + 4] for at in range(0, len(own), 4)))


def export_mot(rows: Iterable[TrackRow], path: Path) -> None:
    """MOTChallenge's form, in which frames, targets and pixels count from 1. A lost target has no line."""
    lines = (
        (row.frame + 1, row.target + 1, *_shifted(row.box, 1), row.confidence, -1, -1, -1)
        for row in rows
        if not row.lost
    )
    write_table(path, None, lines)


def _shifted(box: Sequence[float], shift: int) -> list[float]:
    x, y, w, h = box
    return [round(value, DECIMALS) for value in (x + shift, y + shift, w, h)]
