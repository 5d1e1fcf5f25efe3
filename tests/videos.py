"""Writes small videos in the forms that cameras and editors do, without gazesim's own writer."""

from fractions import Fraction

import av
import numpy as np


def numbered(count, width=64, height=48):
    """Frames whose brightness gives their number, with a white top-left corner that shows any turn."""
    frames = np.empty((count, height, width, 3), np.uint8)
    frames[:] = (20 + 4 * np.arange(count))[:, None, None, None]
    frames[:, : height // 4, : width // 4] = 255
    return frames


def number_of(pixels):
    height, width = pixels.shape[:2]
    return round((float(np.asarray(pixels)[height // 2, width // 2].mean()) - 20) / 4)


def encode(path, frames, codec="libx264", pixels="yuv420p", times=None, sound=0, turn=None, options=None):
    """`times` are milliseconds, `sound` is the seconds of a tone, and `turn` is (degrees, mirrored)."""
    with av.open(str(path.absolute()), "w", options=options or {}) as output:
        stream = output.add_stream(codec, 25)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pixels
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
            stream.codec_context.max_b_frames = 0
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        audio = output.add_stream("aac", 8000, layout="mono") if sound else None
        for index, array in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(array), format="rgb24")
            frame.pts = index if times is None else times[index]
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
        if audio:
            wave = np.sin(np.arange(int(8000 * sound), dtype=np.float32) / 3)[None] / 2
            piece = av.AudioFrame.from_ndarray(wave, format="fltp", layout="mono")
            piece.sample_rate, piece.pts = 8000, 0
            output.mux(audio.encode(piece) + audio.encode(None))
    return path


def cut(path, share):
    """Keep only the first `share` of a file."""
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    return path
