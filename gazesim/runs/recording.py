"""A run's tables and checkpoints, kept so that it can be resumed after a kill, and mended where it erred."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gazesim.data.tracks import Event, track_columns
from gazesim.data.video import Video, VideoFrame
from gazesim.errors import InputError
from gazesim.files.growing_table import GrowingTable
from gazesim.runs.folder import CHECKPOINT
from gazesim.tracking.session import Driver, TrackedFrame


class Recording:
    """Records what `driver` tracks in `video`, from frame `start`, into `folder`.

    A resumed run must have the same `settings`. Besides the latest checkpoint, about so many `waypoints` are
    kept along the video, and a run whose boxes have changed goes back to the last one that they leave alone.
    """

    def __init__(
        self,
        folder: Path,
        driver: Driver,
        video: Video,
        start: int,
        settings: Mapping[str, Any],
        checkpoint_every: int,
        waypoints: int = 32,
    ) -> None:
        self.driver, self.video, self.start, self.checkpoint_every = driver, video, start, checkpoint_every
        self.settings = {**settings, "--start": start, "frame rate": video.rate}
        self.checkpoint, self._waypoints = folder / CHECKPOINT, folder / "waypoints"
        self._spacing = max((video.expected_frames or waypoints * checkpoint_every) // waypoints, 32)
        self.tracks = GrowingTable(folder / "tracks.csv", track_columns(bool(driver.names)))
        self.events = GrowingTable(folder / "events.csv", Event._fields)
        self._sides = {name: GrowingTable(folder / name, side.header) for name, side in driver.tables.items()}
        self._tables = {"tracks.csv": self.tracks, "events.csv": self.events, **self._sides}
        # The frame of the latest checkpoint, and the latest frame since there first was a target.
        self.saved_frame: int | None = None
        self._frame: int | None = None
        self._waypoint = -self._spacing
        self._footage = 0  # a checksum of every frame so far
        files = ((path.name, path.stat()) for path in dict.fromkeys(video.images) or [video.path])
        self._stamp = zlib.crc32(
            ascii([(name, own.st_size, own.st_mtime_ns) for name, own in files]).encode()
        )

    def resume(self) -> None:
        """Put the tracker at the latest checkpoint that fits, at `saved_frame`, if any. Changes no file."""
        if not self.checkpoint.exists():
            return
        saved = self.driver.tracker.load(self.checkpoint)
        if not isinstance(saved, dict) or "marks" not in saved:
            raise InputError(f"Cannot resume: {self.checkpoint} is a saved tracker, and no run's checkpoint.")
        if changed := [name for name, value in self.settings.items() if saved["settings"].get(name) != value]:
            raise InputError(f"Cannot resume: the first run had another {' and '.join(changed)}.")
        if saved.get("stamp") != self._stamp:
            self._check_footage(saved)
        earlier = [path for frame, path in sorted(self._stored().items()) if frame < saved["frame"]]
        while True:
            try:
                self.driver.restore(saved["driver"], saved["frame"])
                break
            except InputError:
                if not earlier:
                    raise
                saved = self.driver.tracker.load(earlier.pop())
        self.saved_frame = self._frame = self._waypoint = saved["frame"]
        self._footage = saved.get("footage", self._footage)
        for name in self._tables.keys() & saved["marks"].keys():
            self._tables[name].rewind(saved["marks"][name])

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Inside, `add` records frames. The tables appear under their names only if the block succeeds."""
        with ExitStack() as stack:
            for table in self._tables.values():
                stack.enter_context(table.writing())
            # After going back, the later checkpoints are of a track that no longer exists.
            self._save(self.checkpoint)
            for frame, path in self._stored().items():
                if self._frame is None or frame > self._frame:
                    path.unlink()
            yield
            self._save(self.checkpoint)

    def add(self, batch: list[TrackedFrame]) -> None:
        """Record a batch from `follow`, while the tracker still stands at its last frame."""
        for tracked in batch:
            self._footage = _checksum(tracked.frame, self._footage)
        names, rows = self.driver.names, [row for tracked in batch for row in tracked.rows]
        self.tracks.append(
            [(*row[:-3], names.get(row.target, ""), *row[-3:]) for row in rows] if names else rows
        )
        self.events.append([event for tracked in batch for event in tracked.events])
        for name, side in self.driver.tables.items():
            self._sides[name].append(side.rows)
            side.rows.clear()
        if rows or self._frame is not None:
            self._frame = batch[-1].frame.index
            if self._frame - self._waypoint >= self._spacing:
                self._waypoints.mkdir(exist_ok=True)
                self._save(self._waypoints / f"{self._frame}.safetensors")
                self._waypoint = self._frame
            if self.saved_frame is None or self._frame - self.saved_frame >= self.checkpoint_every:
                self._save(self.checkpoint)

    def _stored(self) -> dict[int, Path]:
        return {int(own.stem): own for own in self._waypoints.glob("*.safetensors") if own.stem.isdigit()}

    def _check_footage(self, saved: dict[str, Any]) -> None:
        """Files that were touched or copied may still show the same frames."""
        first = None
        for frame in self.video.frames(self.start, saved["frame"] + 1):
            first, self._footage = first or frame, _checksum(frame, self._footage)
        if "footage" in saved:
            same = saved["footage"] == self._footage
        elif self.video.images:
            # A checkpoint of release 0.1 knows only its first frame, and the size of a video file.
            same = first and saved["settings"]["video"] == [zlib.crc32(first.pixels.numpy().data), 0]
        else:
            same = saved["settings"]["video"][1] == self.video.path.stat().st_size
        if not same:
            raise InputError(f"Cannot resume: the first run had another video, up to frame {saved['frame']}.")

    def _save(self, path: Path) -> None:
        if self._frame is not None:
            marks = {name: table.mark() for name, table in self._tables.items()}
            place = {"frame": self._frame, "marks": marks, "driver": self.driver.state(self._frame)}
            footage = {"settings": self.settings, "footage": self._footage, "stamp": self._stamp}
            self.driver.tracker.save(path, place | footage)
            self.saved_frame = self._frame if path == self.checkpoint else self.saved_frame


def _checksum(frame: VideoFrame, before: int) -> int:
    # Every fourth row tells footage apart, at a quarter of the cost.
    return zlib.crc32(frame.pixels.numpy()[::4].tobytes(), before)
