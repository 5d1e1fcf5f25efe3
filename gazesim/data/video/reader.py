"""Reading a video file, a folder of frames or one photograph as a stream of upright RGB frames."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from natsort import natsorted, ns
from torch import Tensor

from gazesim.data.frames import check_frame_size
from gazesim.data.levels import Levels
from gazesim.data.video.decoding import Converter, Packets, counts_of
from gazesim.data.video.pages import IMAGE_SUFFIXES
from gazesim.data.video.pictures import Pictures
from gazesim.errors import InputError

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv"}
    | {".ts", ".webm", ".wmv"}
)
# Over 90 hours at 30 frames a second.
MAX_FRAMES = 10_000_000
# Frames a second where the source states none, as in a folder. OTB, VOT and LaSOT were filmed at this rate.
DEFAULT_RATE = 30.0
# FFmpeg would render a text file as a video with these demuxers.
TEXT_FORMATS = frozenset({"adf", "bin", "idf", "tty", "xbin"})
# FFmpeg would give one tile of such a photograph.
HEIF_BRANDS = frozenset({"avif", "heic", "heix", "mif1"})
# Each frame's time, and a function that gives its pixels.
Source = Generator[tuple[float, Callable[[], Tensor]], None, None]


class VideoFrame(NamedTuple):
    """One frame: its number from 0, its seconds since frame 0, and its uint8 RGB pixels [H, W, 3]."""

    index: int  # type: ignore[assignment]
    time: float
    pixels: Tensor


def list_files(folder: Path, suffixes: Iterable[str], recursive: bool = False) -> list[Path]:
    """The visible files in `folder` with one of `suffixes`, in natural order: 1.jpg, 2.JPG, 10.jpg."""
    found = (path for path in folder.glob("**/*" if recursive else "*") if path.suffix.lower() in suffixes)
    visible = (path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts))
    return natsorted((path for path in visible if path.is_file()), alg=ns.PATH | ns.IGNORECASE)


def open_container(path: Path) -> InputContainer:
    """The file, opened by FFmpeg."""
    # A relative name such as cam12:30.mp4 would be taken for a protocol, and a playlist may name a host.
    return av.open(str(path.absolute()), options={"protocol_whitelist": "file"})


class Video:
    """A video file, a folder of frames or one photograph. Each iteration streams it from the start.

    `rate` is frames a second and `expected_frames` the length, as the header states them, rightly or not.
    `pixel_aspect` is how many times as wide as high a player shows a pixel.
    `images` is the file of each frame, and empty for a video file.
    After an iteration, `damage` says what could not be read, or is None if the source is whole.
    """

    def __init__(self, path: str | Path, rate: float = DEFAULT_RATE) -> None:
        self.path, self.rate, self.pixel_aspect = Path(path), rate, 1.0
        self.damage: str | None = None
        if not (self.path.is_file() or self.path.is_dir()):
            raise InputError(f"There is no video or folder at {path}.")
        files = [self.path] * (self.path.suffix.lower() in IMAGE_SUFFIXES)
        if self.path.is_dir() and not (files := list_files(self.path, IMAGE_SUFFIXES)):
            raise InputError(f"The folder {path} holds no frames ({', '.join(sorted(IMAGE_SUFFIXES))}).")
        self.pictures = Pictures(files)
        self.images = [file for file, _ in self.pictures.places]
        self.expected_frames = len(self.images) or self._read_header()
        self._check_length(self.expected_frames or 0)

    def __iter__(self) -> Iterator[VideoFrame]:
        return self.frames()

    def frames(
        self, start: int = 0, stop: int | None = None, step: int = 1
    ) -> Generator[VideoFrame, None, None]:
        """The frames whose numbers are in `range(start, stop, step)`. The others cost less to pass."""
        self.damage, count = self.pictures.damage, 0
        with closing(self._list() if self.images else self._decode()) as source:
            for count, (time, load) in enumerate(source, 1):
                self._check_length(count)
                if count > start and (count - 1 - start) % step == 0:
                    try:
                        pixels = load()
                    except InputError as error:
                        if count == start + 1:
                            named = str(self.path) in str(error)
                            raise (
                                error if named else InputError(f"Cannot read {self.path}. {error}")
                            ) from None
                        self.damage = f"{self.path} breaks off after frame {count - 2}. {error}"
                        return
                    yield VideoFrame(count - 1, time, pixels)
                if count == stop:
                    break
        if count == 0:
            raise InputError(f"Cannot read {self.path}: none of its frames can be decoded.")
        if count <= start:
            raise InputError(f"{self.path} has frames 0 to {count - 1}, so there is no frame {start}.")

    def frame(self, index: int = 0) -> VideoFrame:
        """One frame."""
        with closing(self.frames(index)) as frames:
            return next(frames)

    def _check_length(self, frames: int) -> None:
        if frames > MAX_FRAMES:
            raise InputError(f"{self.path} has over {MAX_FRAMES:,} frames, which is the limit: split it.")

    def _list(self) -> Source:
        with closing(self.pictures.loaders(range(len(self.images)))) as loaders:
            yield from ((index / self.rate, load) for index, load in enumerate(loaders))

    @cached_property
    def _levels(self) -> Levels:
        """Of a video with 16 bits a value, from frames all through it."""
        sample = []
        with open_container(self.path) as container:
            stream = self._stream(container)
            for share in np.linspace(0, 0.95, 8):
                with suppress(av.FFmpegError, StopIteration):
                    container.seek(int(share * (container.duration or 0)) + (container.start_time or 0))
                    sample.append(counts_of(next(container.decode(stream))))
        return Levels.of(sample)

    def _read_header(self) -> int | None:
        try:
            with open_container(self.path) as container:
                stream = self._stream(container)
                check_frame_size(stream.codec_context.width, stream.codec_context.height)
                self.rate = float(stream.guessed_rate or stream.average_rate or self.rate)
                if (aspect := stream.sample_aspect_ratio or 1) != 1:
                    first = next(iter(Packets(container, stream)), None)
                    self.pixel_aspect = float(1 / aspect if first and Converter(first).turned else aspect)
                stated = stream.frames or round((container.duration or 0) / av.time_base * self.rate)
        except av.FFmpegError as error:
            raise InputError(
                f"Cannot read {self.path} as a video ({error.strerror}). "
                "It is another kind of file, or was cut off before its index was written."
            ) from error
        # A frame takes at least a byte, so a wild count in the header does not trip the limit on length.
        return min(stated, self.path.stat().st_size) or None

    def _stream(self, container: InputContainer) -> av.VideoStream:
        if container.metadata.get("major_brand") in HEIF_BRANDS:
            raise InputError(f"{self.path} is a HEIC or AVIF picture: give it that ending.")
        moving = [own for own in container.streams.video if Disposition.attached_pic not in own.disposition]
        if not moving or container.format.name in TEXT_FORMATS:
            raise InputError(f"Cannot read {self.path} as a video: it holds no moving pictures.")
        if moving[0].codec_context is None or not moving[0].codec_context.width:
            raise InputError(f"Cannot read {self.path}: its pictures are damaged or in an unknown format.")
        return moving[0]

    def _decode(self) -> Source:
        with open_container(self.path) as container:
            stream = self._stream(container)
            stream.codec_context.thread_type = "AUTO"
            reader = Packets(container, stream)
            # AVI stores no display times. The ones that FFmpeg guesses are out of order where frames are.
            avi = container.format.name == "avi"
            converter, origin, time, count = None, 0.0, -1 / self.rate, 0
            for frame in reader:
                stamp = frame.dts if avi else frame.pts
                stated = math.nan if stamp is None else float(stamp * (stream.time_base or 0))
                if converter is None:
                    converter = Converter(
                        frame, self._levels if frame.format.components[0].bits >= 16 else None
                    )
                if not count or not stated - origin > time:
                    # The clock starts here, or is missing, or was reset where two recordings were joined.
                    time += 1 / self.rate
                    origin = stated - time
                else:
                    time = stated - origin
                count += 1
                yield time, partial(converter, frame)
            if reader.ended_early(self.rate):
                self.damage = (
                    f"{self.path} breaks off after frame {count - 1} ({time:.2f} s), before its stated end. "
                    "The frames up to there were read."
                )
            elif reader.damaged_at is not None:
                self.damage = (
                    f"{self.path} is damaged near frame {reader.damaged_at}: {count} frames were read."
                )
