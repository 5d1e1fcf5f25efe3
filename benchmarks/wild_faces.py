"""Photographs of LFW and FairFace. One half of each fits and tunes, and the other is only scored."""

import csv
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.harness import in_parallel
from gazesim.data.video import read_image
from gazesim.faces import FaceReader, NoFaceError
from gazesim.similarity import Clips

FITTING, HELD_OUT = 0, 1


class Photograph(NamedTuple):
    path: Path
    person: str
    group: str


def fairface(data: Path, half: int) -> list[Photograph]:
    """Every other photograph, each of another person, with the data set's own label of race."""
    folder = data / "faces" / "fairface"
    with (folder / "labels.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[half::2]
    return [Photograph(folder / row["file"], row["file"], row["race"]) for row in rows]


def lfw(data: Path, half: int) -> list[Photograph]:
    """The photographs of every other person."""
    people = sorted(path for path in (data / "faces" / "lfw").iterdir() if path.is_dir())[half::2]
    return [Photograph(path, person.name, "LFW") for person in people for path in sorted(person.iterdir())]


class Described(NamedTuple):
    """The N photographs that could be judged."""

    features: Tensor  # [N, D]
    pose: Tensor  # [N, 3]
    thumbnails: Tensor  # uint8 [N, S, S, 3]
    people: Tensor  # [N], numbered in order
    groups: Tensor  # [N], numbered in the order of their names


def describe(
    reader: FaceReader,
    photographs: Sequence[Photograph],
    change: Callable[[Tensor], Tensor] = lambda own: own,
) -> Described:
    """`photographs` as `verify` reads them, each after a `change`."""
    people = list(dict.fromkeys(own.person for own in photographs))
    groups = sorted({own.group for own in photographs})

    def read(own: Photograph) -> list[Tensor]:
        with suppress(NoFaceError):
            clip = reader.read(change(read_image(own.path)))
            numbers = torch.tensor([[people.index(own.person)], [groups.index(own.group)]])
            return [clip.features.cpu(), clip.pose.cpu(), clip.thumbnails.cpu(), *numbers]
        return []

    blank = [torch.zeros(0, dtype=torch.uint8)] * len(Described._fields)
    return Described(*map(torch.cat, zip(blank, *filter(None, in_parallel(read, photographs)), strict=True)))


def pairs_of(faces: Described, first: int, second: int) -> tuple[Clips, Tensor, Tensor, Tensor]:
    """Clips of `first` and of `second` photographs of one person, and those of their pairs that share none.

    Also returns which pairs match, and each pair's group, or -1 across groups.
    """
    rows = torch.arange(len(faces.people)).split(faces.people.unique(return_counts=True)[1].tolist())
    clips = [
        own for size in {first, second} for person in rows for own in person.split(size) if len(own) == size
    ]
    starts, sizes = torch.tensor([[int(own[0]), len(own)] for own in clips]).T
    pairs = torch.combinations(torch.arange(len(clips)))
    apart = (starts + sizes)[pairs].amin(-1) <= starts[pairs].amax(-1)
    pairs = pairs[apart & (sizes[pairs].sum(-1) == first + second)]
    people, groups = faces.people[starts][pairs], faces.groups[starts][pairs]
    return (
        Clips(faces.features[torch.cat(clips)], sizes, faces.pose[torch.cat(clips)]),
        pairs,
        people[:, 0] == people[:, 1],
        torch.where(groups[:, 0] == groups[:, 1], groups[:, 0], -1),
    )
