"""Reading a video file, a folder of frames or one photograph as a stream of upright RGB frames."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from natsort import natsorted, ns
from PIL import Image
from torch import Tensor

from gazesim.data.frames import as_frame, check_frame_size
from gazesim.errors import InputError

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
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
# Whole files end within a frame or two of their stated length.
SLACK_FRAMES = 3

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


def read_image(path: Path) -> Tensor:
    """A photograph as upright uint8 RGB [H, W, 3]."""
    with _reading(path), Image.open(path) as image:
        return as_frame(image)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read {path} as an image: {error}") from error


def _count_pages(path: Path) -> int:
    """The pictures in an image file: more than one in a TIFF stack, or an animated PNG or WebP."""
    with _reading(path), Image.open(path) as image:
        # A phone's JPEG may carry a depth or gain map as a second picture.
        return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def open_container(path: Path) -> InputContainer:
    """The file, opened by FFmpeg."""
    # A relative name such as cam12:30.mp4 would be taken for a protocol, and a playlist may name a host.
    return av.open(str(path.absolute()), options={"protocol_whitelist": "file"})


class Video:
    """A video file, a folder of frames or one photograph. Each iteration streams it from the start.

    `rate` is frames a second and `expected_frames` the length, as the header states them, rightly or not.
    `pixel_aspect` is how many times as wide as high a player shows a pixel.
    After an iteration, `damage` says what could not be read, or is None if the source is whole.
    """

    def __init__(self, path: str | Path, rate: float = DEFAULT_RATE) -> None:
        self.path, self.rate, self.pixel_aspect = Path(path), rate, 1.0
        self.images: list[Path] = []
        self.damage: str | None = None
        if not (self.path.is_file() or self.path.is_dir()):
            raise InputError(f"There is no video or folder at {path}.")
        if self.path.is_dir():
            self.images = list_files(self.path, IMAGE_SUFFIXES)
            if not self.images:
                raise InputError(f"The folder {path} holds no frames ({', '.join(sorted(IMAGE_SUFFIXES))}).")
        elif self.path.suffix.lower() in IMAGE_SUFFIXES:
            self.images = [self.path] * _count_pages(self.path)
        self.expected_frames = len(self.images) or self._read_header()
        self._check_length(self.expected_frames or 0)

    def __iter__(self) -> Iterator[VideoFrame]:
        return self.frames()

    def frames(
        self, start: int = 0, stop: int | None = None, step: int = 1
    ) -> Generator[VideoFrame, None, None]:
        """The frames whose numbers are in `range(start, stop, step)`. The others cost less to pass."""
        self.damage, count = None, 0
        with closing(self._list() if self.images else self._decode()) as source:
            for count, (time, load) in enumerate(source, 1):
                self._check_length(count)
                if count > start and (count - 1 - start) % step == 0:
                    try:
                        pixels = load()
                    except InputError as error:
                        if count == start + 1:
                            raise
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
        if self.path.is_dir():
            yield from (
                (index / self.rate, partial(read_image, path)) for index, path in enumerate(self.images)
            )
            return

        def read_page(page: int) -> Tensor:
            with _reading(self.path):
                stack.seek(page)
                return as_frame(stack)

        with Image.open(self.path) as stack:
            yield from ((page / self.rate, partial(read_page, page)) for page in range(len(self.images)))

    def _read_header(self) -> int | None:
        try:
            with open_container(self.path) as container:
                stream = self._stream(container)
                check_frame_size(stream.codec_context.width, stream.codec_context.height)
                self.rate = float(stream.guessed_rate or stream.average_rate or self.rate)
                if (aspect := stream.sample_aspect_ratio or 1) != 1:
                    first = next(iter(_Packets(container, stream)), None)
                    self.pixel_aspect = float(1 / aspect if first and _Converter(first).turned else aspect)
                stated = stream.frames or round((container.duration or 0) / av.time_base * self.rate)
        except av.FFmpegError as error:
            raise InputError(
                f"Cannot read {self.path} as a video ({error.strerror}). "
                "It is another kind of file, or was cut off before its index was written."
            ) from error
        # A frame takes at least a byte, so a wild count in the header does not trip the limit on length.
        return min(stated, self.path.stat().st_size) or None

    def _stream(self, container: InputContainer) -> av.VideoStream:
        moving = [own for own in container.streams.video if Disposition.attached_pic not in own.disposition]
        if not moving or container.format.name in TEXT_FORMATS:
            raise InputError(f"Cannot read {self.path} as a video: it holds no moving pictures.")
        if moving[0].codec_context is None or not moving[0].codec_context.width:
            raise InputError(f"Cannot read {self.path}: its pictures are damaged or in an unknown format.")
        return moving[0]

    def _decode(self) -> Source:
        with open_container(self.path) as container:
            stream = self._stream(container)
            stream.thread_type = "AUTO"
            reader = _Packets(container, stream)
            # AVI stores no display times. The ones that FFmpeg guesses are out of order where frames are.
            avi = container.format.name == "avi"
            converter, origin, time, count = None, 0.0, -1 / self.rate, 0
            for frame in reader:
                stamp = frame.dts if avi else frame.pts
                stated = math.nan if stamp is None else float(stamp * (stream.time_base or 0))
                if converter is None:
                    converter = _Converter(frame)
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


class _Packets:
    """The frames of a stream. Like a player, it carries on past damage, and notes where that was."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.container, self.stream = container, stream
        self.damaged_at: int | None = None
        self.start, self.end, self.last_slot = 0.0, 0.0, 0

    def __iter__(self) -> Iterator[av.VideoFrame]:
        count = 0
        for packet in self._demux():
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                frames = None
            broken = frames is None or (packet is not None and packet.is_corrupt)
            if self.damaged_at is None and (broken or any(frame.is_corrupt for frame in frames or [])):
                self.damaged_at = count
            count += len(frames or [])
            yield from frames or []

    def _demux(self) -> Iterator[av.Packet | None]:
        try:
            # The stated length is that of the longest stream, which may be the sound.
            for packet in self.container.demux():
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None:
                    # Sound may begin before 0, by its codec's delay, which the stated length includes.
                    self.start = min(self.start, float(stamp * packet.time_base))
                    self.end = max(self.end, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream_index == self.stream.index and packet.size:
                    self.last_slot = packet.dts or 0
                    yield packet
        except av.FFmpegError:
            self.end = -math.inf
        yield None

    def ended_early(self, rate: float) -> bool:
        """Whether the file stops before the end that its header states. Matroska does so without an error."""
        if self.container.format.name == "avi":
            # FFmpeg shortens an AVI file's duration to fit its size, but leaves the count of frames.
            return self.last_slot + SLACK_FRAMES < self.stream.frames
        return self.end - self.start + SLACK_FRAMES / rate < (self.container.duration or 0) / av.time_base


class _Converter:
    """Turns decoded frames into upright RGB of the first one's size."""

    def __init__(self, first: av.VideoFrame) -> None:
        # One reformatter for all frames, because setting one up costs as much as using it.
        self.reformat = partial(VideoReformatter().reformat, width=first.width, height=first.height)
        stored = first.side_data.get("DISPLAYMATRIX")
        self.matrix = (
            np.eye(2)
            if stored is None
            else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2].copy()
        )

    @property
    def turned(self) -> bool:
        """Whether rows are shown as columns."""
        return bool(abs(self.matrix[0, 1]) > abs(self.matrix[0, 0]))

    def __call__(self, frame: av.VideoFrame) -> Tensor:
        pixels = self.reformat(frame, format="rgb24").to_ndarray()
        # A player shows the stored pixel (x, y) at (x, y) @ matrix.
        across, down = self.matrix.diagonal()
        if self.turned:
            pixels, across, down = pixels.swapaxes(0, 1), self.matrix[1, 0], self.matrix[0, 1]
        return as_frame(pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1])
