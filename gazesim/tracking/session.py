"""Running a tracker through a video: decoding beside it, and reading its results back in batches."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from gazesim.data.masks import Masks
from gazesim.data.tracks import DECIMALS, Event, TrackRow
from gazesim.data.video import Video, VideoFrame
from gazesim.records import map_tensors, take_rows
from gazesim.threads import prefetch
from gazesim.tracking.tracker import Tracker, TrackResult

# Frames between reads from the device. Their pixels wait in memory meanwhile.
READ_BACK_FRAMES = 8
TIME_DECIMALS = 6
# Those of `_as_table` before the particles.
COLUMNS = 14
# On two cores, a second thread pays for what it takes from the decoder from about eight targets.
TARGETS_PER_THREAD = 4


class SideTable(NamedTuple):
    """A table that a driver adds to a run's results: its header, and the rows that are not yet written."""

    header: Sequence[str]
    rows: list[Sequence[object]]


class Driver(Protocol):
    """Decides which targets a tracker follows, as `Schedule` does."""

    tracker: Tracker
    names: dict[int, str]
    tables: dict[str, SideTable]  # by file name
    most_targets: int  # at one time, as far as that is known beforehand

    def step(self, frame: VideoFrame) -> tuple[TrackResult, Tensor] | None: ...

    def state(self, frame: int) -> Any: ...

    def restore(self, state: Any, frame: int) -> None: ...


class TrackedFrame(NamedTuple):
    """A frame, the rows of its R targets in order of number, and their slots and particles [R, N, 2]."""

    frame: VideoFrame
    rows: list[TrackRow]
    slots: list[int]
    particles: np.ndarray | None
    events: list[Event]
    masks: Masks | None = None


@contextmanager
def sparing_threads(targets: int) -> Iterator[None]:
    """Inside, torch has no more threads than `targets` keep busy. Idle ones spin, and starve the decoder."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, max(1, targets // TARGETS_PER_THREAD)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def stream(
    video: Video, start: int, stop: int | None, device: torch.device
) -> Generator[VideoFrame, None, None]:
    """The frames from `start`, decoded ahead in another thread and ready for a quick upload to `device`."""

    def prepared() -> Iterator[VideoFrame]:
        shape = None
        with closing(video.frames(start, stop)) as frames:
            for frame in frames:
                if frame.pixels.shape != (shape := shape or frame.pixels.shape):
                    name, (height, width, _) = video.images[frame.index].name, frame.pixels.shape
                    video.damage = (
                        f"{video.path} breaks off after frame {frame.index - 1}: "
                        f"{name} is {width}x{height}, and the frames before it are {shape[1]}x{shape[0]}."
                    )
                    return
                yield frame._replace(pixels=frame.pixels.pin_memory()) if device.type == "cuda" else frame

    return prefetch(prepared())


def follow(frames: Iterator[VideoFrame], driver: Driver) -> Iterator[list[TrackedFrame]]:
    """The tracked frames, in batches. After each one the tracker stands at that batch's last frame."""
    while True:
        waiting, tables, targets = [], [], []
        for frame in islice(frames, READ_BACK_FRAMES):
            pixels = frame.pixels.to(driver.tracker.device, non_blocking=True)
            answer = driver.step(frame._replace(pixels=pixels))
            waiting.append((frame, len(answer[1]), answer[0].masks) if answer else (frame, 0, None))
            if answer is not None:
                tables.append(_as_table(answer[0]))
                targets.append(answer[1])
        if not waiting:
            return
        yield list(_read_back(waiting, tables, targets))


def _as_table(result: TrackResult) -> Tensor:
    flags = torch.stack([result.active, result.found, result.crowded, result.confidence, result.lost], -1)
    centres, angles = result.centres_and_angles()
    parts = [flags, result.boxes, result.gaze, centres, angles.rad2deg(), result.particles.flatten(1)]
    return torch.column_stack(parts)


def _read_back(
    waiting: list[tuple[VideoFrame, int, Masks | None]], tables: list[Tensor], targets: list[Tensor]
) -> Iterator[TrackedFrame]:
    table = torch.cat(tables).cpu().numpy() if tables else np.empty((0, COLUMNS))
    numbers = torch.cat(targets).tolist() if tables else []
    values, particles = table[:, :COLUMNS].astype(float).round(DECIMALS).tolist(), table[:, COLUMNS:]
    first = 0
    for frame, count, masks in waiting:
        own = sorted((at for at in range(first, first + count) if values[at][0]), key=numbers.__getitem__)
        rows, events, time = [], [], round(frame.time, TIME_DECIMALS)
        for at in own:
            _, found, crowded, confidence, lost, x, y, w, h, *rest = values[at]
            happened = {"found again": found, "near a look-alike": crowded}
            events += [Event(frame.index, numbers[at], name) for name in happened if happened[name]]
            rows.append(TrackRow(frame.index, time, numbers[at], x, y, w, h, confidence, int(lost), *rest))
        points = particles[own].reshape(len(own), particles.shape[1] // 2, 2)
        slots = [at - first for at in own]
        masks = take_rows(map_tensors(Tensor.cpu, masks), torch.tensor(slots, dtype=torch.long))
        yield TrackedFrame(frame, rows, slots, points, events, masks)
        first += count
