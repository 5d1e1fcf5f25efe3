"""What `verify` costs beside detecting and embedding every frame with the same networks."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.face_inputs import has_weights, panned_portraits, talking_faces
from benchmarks.harness import Row, main, rate
from gazesim.data.video import Video
from gazesim.data.video.writer import write_video
from gazesim.data.windows import cut_windows
from gazesim.faces.clips import FaceReader
from gazesim.faces.deciding.verifier import Verifier
from gazesim.faces.reading.alignment import aligned_windows
from gazesim.similarity import Clips

# Frames, width and height of the generated clips.
SIZES = ((75, 640, 360), (150, 1920, 1080))


@torch.no_grad()
def every_frame(reader: FaceReader, path: Path) -> Tensor:
    """The descriptor of the best face of every frame, embedded in batches."""
    crops = []
    for frame in Video(path):
        pixels = frame.pixels.to(reader.device)
        windows = aligned_windows(reader.faces.detector(pixels).landmarks[:1])
        crops.append(cut_windows(pixels, windows, reader.descriptor.size))
    return reader.descriptor(torch.cat(crops))


def compare(case: str, reader: FaceReader, paths: list[Path]) -> Iterator[Row]:
    verdicts, frames = [], sum(1 for path in paths for _ in Video(path))

    rule, pairs = Verifier(reader=reader).rule, torch.combinations(torch.arange(len(paths)))

    def judge(features_of: Callable[[Path], Tensor]) -> None:
        clips = Clips.of([features_of(path) for path in paths])
        verdicts.append(rule.scorer.score_pairs(clips, pairs) >= rule.threshold())

    reader.read(paths[0])
    timed = partial(rate, case, count=frames, unit="frames/s", device=reader.device, repeats=1)
    yield timed("every frame", lambda: judge(partial(every_frame, reader)), peer=True)
    row = timed("verify", lambda: judge(lambda path: reader.read(path).features))
    if len(paths) > 1:
        row.notes = {
            "pairs": len(verdicts[0]),
            "verdicts that differ": int((verdicts[0] != verdicts[1]).sum()),
        }
    yield row


def measure(options: argparse.Namespace) -> Iterator[Row]:
    if not has_weights():
        return
    reader = FaceReader.on(options.device)
    if paths := talking_faces(options):
        yield from compare("GRID, 360x288", reader, paths[:3] if options.quick else paths)
    with tempfile.TemporaryDirectory() as folder:
        for frames, width, height in SIZES[:1] if options.quick else SIZES:
            with write_video(path := Path(folder, "portrait.mp4"), 25) as write:
                for frame in panned_portraits(frames, width, height):
                    write(frame)
            yield from compare(f"generated, {width}x{height}", reader, [path])


if __name__ == "__main__":
    main(measure)
