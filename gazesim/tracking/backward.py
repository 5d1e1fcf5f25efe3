"""Following targets from their first box back to the start of a video."""

from collections.abc import Iterator
from contextlib import closing
from tempfile import TemporaryFile

import numpy as np
import torch

from gazesim.data.tracks import Event, TrackRow
from gazesim.data.video import Video, VideoFrame
from gazesim.tracking.schedule import Edit, Schedule
from gazesim.tracking.session import TrackedFrame, follow, stream
from gazesim.tracking.tracker import Tracker

# By frame.
Earlier = dict[int, tuple[list[TrackRow], list[Event]]]


def reversed_frames(video: Video, start: int, last: int, spool_bytes: int = 2**31) -> Iterator[VideoFrame]:
    """The frames from `last` down to `start`. Video decodes only forwards, so stretches wait in a file."""
    shape = video.frame(start).pixels.shape
    length = max(spool_bytes // shape.numel(), 1)
    for stop in range(last + 1, start, -length):
        with (
            TemporaryFile() as spool,
            closing(stream(video, max(stop - length, start), stop, torch.device("cpu"))) as frames,
        ):
            moments = []
            for frame in frames:
                spool.write(frame.pixels.numpy().data)
                moments.append(frame[:2])
            for place in reversed(range(len(moments))):
                spool.seek(place * shape.numel())
                pixels = np.frombuffer(bytearray(spool.read(shape.numel())), np.uint8)
                yield VideoFrame(*moments[place], torch.from_numpy(pixels).view(shape))


def follow_back(video: Video, start: int, firsts: list[Edit], tracker: Tracker) -> Earlier:
    """The rows and events of each target from `start` until before its first box, which `firsts` holds."""
    begins, earlier = {edit.target: edit.frame for edit in firsts}, Earlier()
    for batch in follow(reversed_frames(video, start, max(begins.values())), Schedule(tracker, firsts)):
        for tracked in batch:
            earlier[tracked.frame.index] = (
                [row for row in tracked.rows if row.frame < begins[row.target]],
                tracked.events,
            )
    return earlier


def with_earlier(tracked: TrackedFrame, earlier: Earlier) -> TrackedFrame:
    """`tracked` with the rows that `follow_back` found for its frame. It then has no particles or masks."""
    rows, events = earlier.get(tracked.frame.index, ([], []))
    if not rows:
        return tracked
    rows, events = sorted(tracked.rows + rows, key=lambda row: row.target), sorted(tracked.events + events)
    return TrackedFrame(tracked.frame, rows, [], None, events)
