"""Writing H.264 video that a browser plays, with true timestamps and, if asked, the source's sound."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.reformatter import VideoReformatter
from torch import Tensor

from gazesim.data.video.reader import DEFAULT_RATE, open_container
from gazesim.files.store import replacing

# MPEG's clock, which every common frame rate divides.
TIME_BASE = Fraction(1, 90_000)
ENCODER_OPTIONS = {"preset": "superfast", "crf": "21"}
# A video for checking boxes on must be quick to write more than faithful. These take a third of the time.
DRAFT_OPTIONS = {"preset": "ultrafast", "crf": "22", "x264-params": "cabac=1:deblock=1"}
# FFmpeg's codes for BT.601 and for limited range, which are what its conversion from RGB produces.
BT601, LIMITED_RANGE = 6, 1
SOUND_RATE = 48_000


@contextmanager
def write_video(
    path: str | Path,
    rate: float = DEFAULT_RATE,
    sound_from: Path | None = None,
    pixel_aspect: float = 1.0,
    draft: bool = False,
) -> Iterator[Callable[..., None]]:
    """Gives `write(pixels, time=None)`, which adds a uint8 RGB frame [H, W, 3] to the MP4 file at `path`.

    `time` is in seconds, as `Video` gives it; without it frames follow at `rate`. The sound of the video file
    `sound_from`, if it has any, is kept for those times. The file appears only once the block succeeds.
    A `draft` is quicker to write and less faithful.
    """
    with ExitStack() as stack:
        temporary = stack.enter_context(replacing(path))
        output = stack.enter_context(av.open(str(temporary), "w", "mp4", options={"movflags": "faststart"}))
        pictures = _Pictures(output, rate, pixel_aspect, DRAFT_OPTIONS if draft else ENCODER_OPTIONS)
        if sound_from is not None and sound_from.is_file():
            source = stack.enter_context(open_container(sound_from))
            if source.streams.audio and source.streams.audio[0].codec_context is not None:
                pictures.sound = _Sound(source, output)
        yield pictures.write
        pictures.finish()


class _Pictures:
    def __init__(
        self, output: OutputContainer, rate: float, pixel_aspect: float, options: dict[str, str]
    ) -> None:
        self.output, self.rate = output, rate
        self.stream = output.add_stream("libx264", Fraction(rate).limit_denominator(1001), options)
        self.stream.codec_context.pix_fmt, self.stream.codec_context.thread_type = "yuv420p", "AUTO"
        codec = self.stream.codec_context
        codec.time_base, codec.colorspace, codec.color_range = TIME_BASE, BT601, LIMITED_RANGE
        codec.sample_aspect_ratio = Fraction(pixel_aspect).limit_denominator(1000)
        # With B-frames, an MP4 file of varying frame rate states a wrong length and players drop its end.
        codec.max_b_frames = 0
        self.reformatter = VideoReformatter()
        self.sound: _Sound | None = None
        self.count, self.origin, self.time, self.stamp = 0, 0.0, 0.0, -1

    def write(self, pixels: Tensor | np.ndarray, time: float | None = None) -> None:
        array = pixels.cpu().numpy() if isinstance(pixels, Tensor) else pixels
        height, width = array.shape[:2]
        if height % 2 or width % 2:
            # Browsers need yuv420p, which needs even sizes. Padding keeps every pixel in its place.
            array = np.pad(array, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        self.time = self.count / self.rate if time is None else time
        if not self.count:
            self.stream.codec_context.height, self.stream.codec_context.width = array.shape[:2]
            self.origin = self.time
        source = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(array), format="rgb24")
        frame = self.reformatter.reformat(
            source, self.stream.codec_context.width, self.stream.codec_context.height, "yuv420p"
        )
        self.stamp = max(self.stamp + 1, round((self.time - self.origin) / TIME_BASE))
        frame.pts, frame.time_base = self.stamp, TIME_BASE
        self.output.mux(self.stream.encode(frame))
        self.count += 1
        if self.sound:
            self.sound.copy(self.origin, self.time + 1 / self.rate)

    def finish(self) -> None:
        if not self.count:
            raise ValueError("A video needs at least one frame.")
        self.output.mux(self.stream.encode(None))
        if self.sound:
            self.output.mux(self.sound.stream.encode(None))


class _Sound:
    """Re-encodes the source's sound as AAC, in step with the pictures."""

    def __init__(self, source: InputContainer, output: OutputContainer) -> None:
        self.output, self.stream = output, output.add_stream("aac", SOUND_RATE, layout="stereo")
        video = source.streams.video[0]
        self.first_picture = float((video.start_time or 0) * (video.time_base or 0))
        self.pieces = self._decode(source)
        self.next = next(self.pieces, None)
        self.written: int | None = None

    def copy(self, start: float, end: float) -> None:
        """Carry on up to `end`, in a file that begins at `start`: both seconds since the first picture."""
        while self.next is not None and (time := (self.next.time or 0) - self.first_picture) < end:
            if time >= start:
                position = max(self.written or 0, round((time - start) * SOUND_RATE))
                self.next.pts, self.next.time_base = position, Fraction(1, SOUND_RATE)
                self.written = position + self.next.samples
                self.output.mux(self.stream.encode(self.next))
            self.next = next(self.pieces, None)

    @staticmethod
    def _decode(source: InputContainer) -> Iterator[av.AudioFrame]:
        resampler = av.AudioResampler("fltp", "stereo", SOUND_RATE)
        try:
            for piece in source.decode(audio=0):
                yield from resampler.resample(piece)
        except (av.FFmpegError, ValueError):
            # Sound that breaks off, or changes its format, must not cost the pictures.
            return
