"""A run's tables and checkpoint, kept so that a run which is killed at any moment can be resumed."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gazesim.data.tracks import Event, TrackRow
from gazesim.data.video import VideoFrame
from gazesim.errors import InputError
from gazesim.files.growing_table import GrowingTable
from gazesim.runs.folder import CHECKPOINT
from gazesim.tracking.session import Driver, TrackedFrame


class Recording:
    """Records what `driver` tracks into `folder`. A resumed run must have the same `settings`."""

    def __init__(
        self, folder: Path, driver: Driver, settings: Mapping[str, Any], checkpoint_every: int
    ) -> None:
        self.driver, self.settings, self.checkpoint_every = driver, dict(settings), checkpoint_every
        self.checkpoint = folder / CHECKPOINT
        self.tracks = GrowingTable(folder / "tracks.csv", TrackRow._fields + ("name",) * bool(driver.names))
        self.events = GrowingTable(folder / "events.csv", Event._fields)
        self._sides = {name: GrowingTable(folder / name, side.header) for name, side in driver.tables.items()}
        self._tables = {"tracks.csv": self.tracks, "events.csv": self.events, **self._sides}
        # The frame of the latest checkpoint, and the latest frame since there first was a target.
        self.saved_frame: int | None = None
        self._frame: int | None = None
        self._footage = 0  # a checksum of every frame so far

    def resume(self, frames: Callable[[int], Iterable[VideoFrame]], size: int) -> None:
        """Put the tracker where the checkpoint left it, at `saved_frame`, if there is one. Changes no file.

        `frames(stop)` are the footage before frame `stop`, and `size` the bytes of a video file, or else 0.
        """
        if not self.checkpoint.exists():
            return
        saved = self.driver.tracker.load(self.checkpoint)
        if not isinstance(saved, dict) or "marks" not in saved:
            raise InputError(f"Cannot resume: {self.checkpoint} is a saved tracker, and no run's checkpoint.")
        if changed := [name for name, value in self.settings.items() if saved["settings"].get(name) != value]:
            raise InputError(f"Cannot resume: the first run had another {' and '.join(changed)}.")
        first = None
        for frame in frames(saved["frame"] + 1):
            first, self._footage = first or frame, _checksum(frame, self._footage)
        if "footage" in saved:
            same = saved["footage"] == self._footage
        else:
            # A checkpoint of release 0.1 knows only its file's size, and its first frame.
            crc, stored = saved["settings"]["video"]
            same = stored == size and (size > 0 or (first and crc == zlib.crc32(first.pixels.numpy().data)))
        if not same:
            raise InputError(f"Cannot resume: the first run had another video, up to frame {saved['frame']}.")
        self.saved_frame = self._frame = saved["frame"]
        self.driver.restore(saved["driver"], saved["frame"])
        for name in self._tables.keys() & saved["marks"].keys():
            self._tables[name].rewind(saved["marks"][name])

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Inside, `add` records frames. The tables appear under their names only if the block succeeds."""
        with ExitStack() as stack:
            for table in self._tables.values():
                stack.enter_context(table.writing())
            yield
            self._save()

    def add(self, batch: list[TrackedFrame]) -> None:
        """Record a batch from `follow`, while the tracker still stands at its last frame."""
        for tracked in batch:
            self._footage = _checksum(tracked.frame, self._footage)
        names, rows = self.driver.names, [row for tracked in batch for row in tracked.rows]
        self.tracks.append([(*row, names.get(row.target, "")) for row in rows] if names else rows)
        self.events.append([event for tracked in batch for event in tracked.events])
        for name, side in self.driver.tables.items():
            self._sides[name].append(side.rows)
            side.rows.clear()
        if rows or self._frame is not None:
            self._frame = batch[-1].frame.index
            if self.saved_frame is None or self._frame - self.saved_frame >= self.checkpoint_every:
                self._save()

    def _save(self) -> None:
        if self._frame is not None:
            marks = {name: table.mark() for name, table in self._tables.items()}
            place = {"frame": self._frame, "marks": marks, "driver": self.driver.state(self._frame)}
            self.driver.tracker.save(
                self.checkpoint, place | {"settings": self.settings, "footage": self._footage}
            )
            self.saved_frame = self._frame


def _checksum(frame: VideoFrame, before: int) -> int:
    # Every fourth row tells footage apart, at a quarter of the cost.
    return zlib.crc32(frame.pixels.numpy()[::4].tobytes(), before)
