"""A run's tracks.csv and checkpoint, kept so that a run which is killed at any moment can be resumed.

Rows go to a partial file, which becomes tracks.csv at the end. The checkpoint holds the length and checksum
of the rows up to its frame, and resuming cuts the file back to that.
"""

import os
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from gazesim.data.tables import format_rows
from gazesim.data.tracks import TrackRow
from gazesim.data.video import VideoFrame
from gazesim.errors import InputError
from gazesim.tracking.session import Driver, TrackedFrame

CHUNK_BYTES = 2**20


class Recording:
    """Records what `driver` tracks into `folder`. A resumed run must have the same `settings`."""

    def __init__(
        self, folder: Path, driver: Driver, settings: Mapping[str, Any], checkpoint_every: int
    ) -> None:
        self.tracks, self.partial = folder / "tracks.csv", folder / "tracks.partial.csv"
        self.checkpoint = folder / "checkpoint.safetensors"
        self.driver, self.settings, self.checkpoint_every = driver, dict(settings), checkpoint_every
        # The frame of the latest checkpoint, and the file that holds the rows up to it.
        self.saved_frame: int | None = None
        self._earlier: Path | None = None
        self._length = self._crc = 0
        self._last: VideoFrame | None = None
        self._file: BinaryIO

    def resume(self) -> None:
        """Put the tracker where the checkpoint left it, at `saved_frame`. Changes no file."""
        if not self.checkpoint.exists():
            raise InputError(
                f"There is nothing to resume in {self.checkpoint.parent}: give the first run's --out."
            )
        saved = self.driver.tracker.load(self.checkpoint)
        if changed := [name for name, value in self.settings.items() if saved["settings"].get(name) != value]:
            raise InputError(f"Cannot resume: the first run had another {' and '.join(changed)}.")
        self.driver.restore(saved["driver"], saved["frame"])
        self.saved_frame, self._length, self._crc = saved["frame"], saved["length"], saved["crc"]
        self._earlier = next((path for path in (self.partial, self.tracks) if self._holds_rows(path)), None)
        if self._earlier is None:
            raise InputError(f"Cannot resume: the rows in {self.checkpoint.parent} were changed or deleted.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Inside, `add` records frames. If the block succeeds, the rows become tracks.csv."""
        if self._earlier == self.tracks:
            shutil.copyfile(self.tracks, self.partial)
        with self.partial.open("ab") as self._file:
            self._file.truncate(self._length)
            if not self._length:
                self._write(format_rows([TrackRow._fields + ("name",) * bool(self.driver.names)]))
            self._file.flush()
            yield
            self._save()
        self.partial.replace(self.tracks)

    def add(self, batch: list[TrackedFrame]) -> None:
        """Record a batch from `follow`, while the tracker still stands at its last frame."""
        names, rows = self.driver.names, [row for tracked in batch for row in tracked.rows]
        self._write(format_rows([(*row, names.get(row.target, "")) for row in rows] if names else rows))
        if rows or self._last is not None:
            self._last = batch[-1].frame
            if self.saved_frame is None or self._last.index - self.saved_frame >= self.checkpoint_every:
                self._save()

    def _write(self, content: bytes) -> None:
        self._file.write(content)
        self._length, self._crc = self._length + len(content), zlib.crc32(content, self._crc)

    def _save(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        if self._last is not None:
            frame = self.saved_frame = self._last.index
            place = {"frame": frame, "length": self._length, "crc": self._crc}
            self.driver.tracker.save(
                self.checkpoint, place | {"settings": self.settings, "driver": self.driver.state(frame)}
            )

    def _holds_rows(self, path: Path) -> bool:
        if not path.is_file():
            return False
        crc = 0
        with path.open("rb") as file:
            for start in range(0, self._length, CHUNK_BYTES):
                crc = zlib.crc32(file.read(min(CHUNK_BYTES, self._length - start)), crc)
        return crc == self._crc
