"""`identify` and the gallery's changes with 10 to 10,000 people, on generated frames and descriptors."""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from benchmarks.face_inputs import has_weights, panned_portraits
from benchmarks.harness import Row, main, rate
from gazesim.faces.clips import FaceClip, FaceReader
from gazesim.faces.deciding.gallery import FACES_PER_CLIP, Gallery
from gazesim.faces.deciding.identifier import Identifier

PEOPLE = (10, 100, 1000, 10_000)
# Deviations of one value between people and within one. They give the default descriptor's distances, 0.8 and
# 0.3.
BETWEEN, WITHIN = 0.05, 0.02


def invented_people(count: int, like: FaceClip) -> dict[str, list[FaceClip]]:
    """People scattered around the real face of `like`."""
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    size, device = like.features.shape[1], like.features.device
    features = BETWEEN * (draw(size) + draw(count, 1, size)) + WITHIN * draw(count, FACES_PER_CLIP, size)
    features, poses = features.to(device) + like.features[0], 15 * draw(count, FACES_PER_CLIP, 3).to(device)
    return {str(n): [replace(like, features=features[n], pose=poses[n])] for n in range(count)}


def play(identifier: Identifier, frames: list[Tensor]) -> float:
    """The share of faces that are rightly named."""
    identifier.reset()
    names = [face.name for number, frame in enumerate(frames) for face in identifier.step(frame, number / 25)]
    return names.count("real") / len(names)


def measure(options: argparse.Namespace) -> Iterator[Row]:
    if not has_weights():
        return
    reader, device = FaceReader.on(options.device), options.device
    scenes = {faces: list(panned_portraits(50, 1280, 720, faces)) for faces in (1, 4)}
    real = reader.read(scenes[1][::5])
    for count in PEOPLE[:2] if options.quick else PEOPLE:
        with tempfile.TemporaryDirectory() as folder:
            gallery, case = Gallery(folder, reader), f"{count} people"
            once = partial(rate, case, device=device, repeats=1)
            yield once(
                "enrol all", partial(gallery.add_many, invented_people(count, real)), count, "people/s"
            )
            yield once("add one", partial(gallery.add, "real", real), 1, "changes/s")
            yield once("remove one", partial(gallery.remove, "0"), 1, "changes/s")
            identifier = Identifier(gallery)
            for faces, frames in scenes.items():
                named = play(identifier, frames[:25])
                row = once(
                    f"identify, 720p, {faces} in view",
                    partial(play, identifier, frames),
                    len(frames),
                    "frames/s",
                )
                yield replace(row, notes={"rightly named": named})


if __name__ == "__main__":
    main(measure)
