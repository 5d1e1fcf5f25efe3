"""Calibrating on a folder with one sub-folder for each person."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import torch

from gazesim.data.video import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_files
from gazesim.errors import InputError
from gazesim.faces.clips import FaceReader, Source
from gazesim.faces.deciding.calibration import Calibration, as_clips, check_people
from gazesim.faces.deciding.scorer import check_score
from gazesim.faces.deciding.strangers import DEFAULT_RATE, check_rate
from gazesim.faces.groups import Groups
from gazesim.faces.reading.grouping import spread

# Clips of one person that are read, evenly spaced: a folder of a thousand frames is not a thousand sittings.
MAX_CLIPS = 48


def list_clips(folder: str | Path) -> list[tuple[str, Path]]:
    """Each person's name with each of their clips: a video, a photograph, or a deeper folder of images."""
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}.")
    people: dict[str, dict[Path, None]] = {}
    for path in list_files(folder, IMAGE_SUFFIXES | VIDEO_SUFFIXES, recursive=True):
        person, *below = path.relative_to(folder).parts
        if below:
            is_frame = len(below) > 1 and path.suffix.lower() in IMAGE_SUFFIXES
            people.setdefault(person, {})[path.parent if is_frame else path] = None
    if not people:
        raise InputError(f"{folder} needs one sub-folder for each person, with videos or photographs in it.")
    check_people(len(people))
    paths = {person: list(clips) for person, clips in people.items()}
    return [
        (person, own[row])
        for person, own in paths.items()
        for row in spread(torch.arange(len(own)), MAX_CLIPS)
    ]


def calibrate(
    clips: str | Path | Iterable[tuple[str, Source]],
    far: float = DEFAULT_RATE,
    reader: FaceReader | None = None,
    note: Callable[[str], object] = warnings.warn,
    score: str | None = None,
    groups: Groups | None = None,
) -> Calibration:
    """Calibrate on a folder as `list_clips` reads it, or on pairs of a person's name and a clip.

    A clip that cannot be used is left out, and `note` is told. `score` and `groups` are `Calibration.fit`'s.
    """
    check_rate(far)
    check_score(score or "normalised")
    listed = list_clips(clips) if isinstance(clips, str | Path) else clips
    reader = reader or FaceReader()
    people, usable = [], []
    for person, source in listed:
        try:
            clip = reader.read(source)
        except InputError as error:
            note(f"Left out: {error}")
            continue
        for text in clip.notes():
            note(text)
        people.append(person)
        usable.append(replace(clip, thumbnails=clip.thumbnails[:0].clone()))
    check_people(len(set(people)))
    return Calibration.fit(as_clips(usable), people, far, reader.signature, score, groups)
