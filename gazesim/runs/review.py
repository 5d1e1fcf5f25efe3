"""What to look at after a run: the doubtful intervals, and each target's path."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gazesim.data.tracks import Event, TrackRow

DOUBTFUL_BELOW = 0.5
# Doubts this few frames apart are one thing to check.
JOIN_FRAMES = 15
# More points than this do not show in a plot.
MOST_POINTS = 2048


@dataclass
class Doubt:
    """Frames, both ends included, in which a target is worth a look: a row of doubtful.csv."""

    target: int
    first_frame: int
    last_frame: int
    start: float
    end: float
    lost_frames: int
    least_confidence: float
    reasons: list[str] = field(default_factory=list)


@dataclass
class Review:
    """`paths` holds evenly thinned rows by target, so memory stays flat however long the video."""

    doubts: list[Doubt] = field(default_factory=list)
    paths: dict[int, list[TrackRow]] = field(default_factory=dict)


def review(rows: Iterable[TrackRow], events: Iterable[Event] = ()) -> Review:
    """Read a run's rows and `events` once. Both are in order of frame and target."""
    result = Review()
    latest: dict[int, Doubt] = {}
    strides: dict[int, int] = {}
    last_event: dict[int, int] = {}
    waiting = iter(events)
    event = next(waiting, None)
    for row in rows:
        path, stride = result.paths.setdefault(row.target, []), strides.get(row.target, 1)
        if not path or row.frame >= path[-1].frame + stride:
            path.append(row)
            if len(path) > MOST_POINTS:
                path[:], strides[row.target] = path[::2], 2 * stride
        reasons = ["lost"] if row.lost else ["unsure"] if row.confidence < DOUBTFUL_BELOW else []
        # Doubt lasts after a meeting of look-alikes, and the next meeting still deserves a row of its own.
        news = False
        while event and (event.frame, event.target) == (row.frame, row.target):
            reasons.append(event.event)
            news |= row.frame - last_event.get(row.target, row.frame) > JOIN_FRAMES
            last_event[row.target], event = row.frame, next(waiting, None)
        if reasons:
            doubt = latest.get(row.target)
            if doubt is None or news or row.frame - doubt.last_frame > JOIN_FRAMES:
                doubt = latest[row.target] = Doubt(
                    row.target, row.frame, row.frame, row.time, row.time, 0, 1.0
                )
                result.doubts.append(doubt)
            doubt.last_frame, doubt.end = row.frame, row.time
            doubt.reasons += [reason for reason in reasons if reason not in doubt.reasons]
            doubt.lost_frames += row.lost
            doubt.least_confidence = min(doubt.least_confidence, row.confidence)
    return result
