"""A CSV file that grows over a long run, and can be taken up again after a kill."""

import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gazesim.errors import InputError
from gazesim.files.store import naming, replacing
from gazesim.files.tables import Rows, format_rows

CHUNK_BYTES = 2**20


class GrowingTable:
    """Rows go to a `partial` file beside `path`, which takes its place at the end."""

    def __init__(self, path: Path, header: Sequence[str]) -> None:
        self.path, self.partial, self.header = path, path.with_suffix(".partial.csv"), header
        self._earlier: Path | None = None
        self._length = self._crc = 0
        self._file: BinaryIO

    def rewind(self, mark: Sequence[int]) -> None:
        """Have `writing` carry on from an earlier run's `mark`, dropping later rows. Changes no file."""
        self._length, self._crc = mark
        self._earlier = next((path for path in (self.partial, self.path) if self._holds_rows(path)), None)
        if self._earlier is None:
            raise InputError(f"Cannot resume: the rows of {self.path} were changed or deleted.")
        # A table from an earlier release may lack the last columns.
        with self._earlier.open("rb") as file:
            self.header = self.header[: file.readline().count(b",") + 1]

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Inside, `append` and `mark` work. The file appears at `path` only if the block succeeds."""
        if self._earlier == self.path:
            with replacing(self.partial) as temporary:
                shutil.copyfile(self.path, temporary)
        with naming(self.partial), self.partial.open("ab") as self._file:
            self._file.truncate(self._length)
            self.append([] if self._length else [self.header])
            self._file.flush()
            yield
            self.mark()
        self.partial.replace(self.path)

    def append(self, rows: Rows) -> None:
        """Add `rows`."""
        content = format_rows(row[: len(self.header)] for row in rows)
        with naming(self.partial):
            self._file.write(content)
        self._length, self._crc = self._length + len(content), zlib.crc32(content, self._crc)

    def mark(self) -> tuple[int, int]:
        """Put the rows so far safely on disk, and return their length and checksum."""
        with naming(self.partial):
            self._file.flush()
            os.fsync(self._file.fileno())
        return self._length, self._crc

    def _holds_rows(self, path: Path) -> bool:
        if not path.is_file():
            return False
        crc = 0
        with path.open("rb") as file:
            for start in range(0, self._length, CHUNK_BYTES):
                crc = zlib.crc32(file.read(min(CHUNK_BYTES, self._length - start)), crc)
        return crc == self._crc
