"""From a video file's packets to upright RGB."""

import math
from collections.abc import Iterator
from functools import partial

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from torch import Tensor

from gazesim.data.frames import as_frame, as_picture
from gazesim.data.levels import Levels
from gazesim.errors import InputError

# FFmpeg's codes for no colour space, and for those that it does not convert.
UNTAGGED, COLOUR_SPACES = 2, {8: "YCgCo", 10: "BT.2020 with constant luminance", 14: "ICtCp"}
# Whole files end within a frame or two of their stated length.
SLACK_FRAMES = 3


class Packets:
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


class Converter:
    """Turns decoded frames into upright RGB of the first one's size."""

    def __init__(self, first: av.VideoFrame, levels: Levels | None = None) -> None:
        self.width, self.height, self.levels = first.width, first.height, levels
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
        if abs(frame.width * self.height / (frame.height * self.width) - 1) > 0.02:
            raise InputError(
                f"The picture changes shape, from {self.width}x{self.height} to {frame.width}x{frame.height}."
            )
        # As players do, take high definition without a tag for BT.709.
        untagged = (
            frame.colorspace == UNTAGGED and not frame.format.is_rgb and min(self.width, self.height) > 576
        )
        try:
            if self.levels:
                pixels = self.levels(counts_of(self.reformat(frame))).numpy()
            else:
                pixels = self.reformat(
                    frame, format="rgb24", src_colorspace="ITU709" if untagged else None
                ).to_ndarray()
        except av.FFmpegError as error:
            space = COLOUR_SPACES.get(frame.colorspace, frame.colorspace)
            raise InputError(
                f"FFmpeg cannot convert the colour space {space}: encode the video as BT.709."
            ) from error
        # A player shows the stored pixel (x, y) at (x, y) @ matrix.
        across, down = self.matrix.diagonal()
        if self.turned:
            pixels, across, down = pixels.swapaxes(0, 1), self.matrix[1, 0], self.matrix[0, 1]
        return as_frame(pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1])


def counts_of(frame: av.VideoFrame) -> Tensor:
    """The values [H, W, C] of a frame that has 16 bits of each."""
    grey = len(frame.format.components) == 1 and not frame.format.is_bayer
    return as_picture(frame.to_ndarray(format="gray16le" if grey else "rgb48le"))
