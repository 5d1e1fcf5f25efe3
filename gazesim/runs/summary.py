"""How far and how fast each target went, and for how long it was seen."""

import math
import re
from array import array
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.signal import butter, sosfiltfilt

from gazesim.data.tracks import TrackRow
from gazesim.errors import InputError
from gazesim.files.tables import THOUSANDS, to_number

LENGTH = r"\s*(\d[\d.,]*(?:e-?\d+)?|\.\d+)\s*"
SCALE = re.compile(rf"{LENGTH}(?:px|pixels?)\s*={LENGTH}([^\W\d_]+)\s*", re.IGNORECASE)


class Scale(NamedTuple):
    """One pixel is `length` of that `unit`."""

    length: float = 1.0
    unit: str = "px"

    @classmethod
    def parse(cls, text: str) -> "Scale":
        """From a form such as 37.5px=1cm, or 1cm=37.5px."""
        found = SCALE.fullmatch(text) or SCALE.fullmatch("=".join(reversed(text.split("="))))
        if found and any("," in own and THOUSANDS.fullmatch(own) for own in found.groups()[:2]):
            raise InputError(
                f"The scale {text!r} may hold a thousands separator: write it without, or with a point."
            )
        pixels, length = (to_number(own) for own in found.groups()[:2]) if found else (None, None)
        if not (found and pixels and length):
            raise InputError(f"Cannot read the scale {text!r}: give two lengths above 0, such as 37.5px=1cm.")
        return cls(length / pixels, found[3])


@dataclass
class Summary:
    """A row of summary.csv. Times are seconds, and speeds are lengths a second."""

    target: int
    first_frame: int
    last_frame: int
    time_seen: float = 0.0
    distance: float = 0.0
    mean_speed: float = 0.0
    top_speed: float = 0.0


def smoothed(path: np.ndarray, cutoff: float = 0.1) -> np.ndarray:
    """`path` [T, 2] without what changes in over `cutoff` cycles a frame. Going both ways, it has no lag."""
    if len(path) < 3:
        return path
    # Taking out the chord first leaves steady motion exact, however short the path.
    chord = np.linspace(path[0], path[-1], len(path))
    return chord + sosfiltfilt(
        butter(2, 2 * cutoff, output="sos"), path - chord, 0, padlen=min(len(path) - 1, 30)
    )


def summarise(
    rows: Iterable[TrackRow], jumps: Container[tuple[int, int]], scale: Scale, pixel_aspect: float = 1.0
) -> list[Summary]:
    """From rows in order of frame. No path crosses a lost stretch, or a (frame, target) of `jumps`."""
    totals: dict[int, Summary] = {}
    stretches: dict[int, array[float]] = {}

    def close(total: Summary) -> None:
        values = np.array(stretches.pop(total.target, ())).reshape(-1, 3)
        if len(values) > 1:
            steps = (
                np.hypot(*np.diff(smoothed(values[:, 1:]), axis=0).T * [[1], [1 / pixel_aspect]])
                * scale.length
            )
            total.distance += float(steps.sum())
            total.time_seen += float(values[-1, 0] - values[0, 0])
            total.top_speed = max(total.top_speed, float((steps / np.diff(values[:, 0])).max()))

    for row in rows:
        total = totals.setdefault(row.target, Summary(row.target, row.frame, row.frame))
        if row.lost or row.frame > total.last_frame + 1 or (row.frame, row.target) in jumps:
            close(total)
        if not row.lost:
            stretches.setdefault(row.target, array("d")).extend((row.time, *row.centre))
        total.last_frame = row.frame
    for total in totals.values():
        close(total)
        total.mean_speed = total.distance / (total.time_seen or math.inf)
    return [totals[target] for target in sorted(totals)]
