"""A stored gallery of people, each with a one-sided SVM-minus model that is fitted beforehand."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock

from gazesim.errors import InputError
from gazesim.faces.clips import FaceClip, FaceReader, Source
from gazesim.faces.deciding.roster import Roster
from gazesim.faces.descriptors import Signature
from gazesim.faces.reading.grouping import spread
from gazesim.files.store import load_tensors, remove_unfinished, save_tensors
from gazesim.records import flatten

KIND = "gallery"
FILE_NAME = "people.gallery"
# Faces stored for each clip. Ten thousand people then take 90 MB.
FACES_PER_CLIP = 16
MAX_NAME_LENGTH = 200


class Enrolled(NamedTuple):
    """What a gallery holds."""

    names: list[str]
    clips: list[int]  # how many each person was enrolled from
    roster: Roster
    signature: Signature


class Gallery:
    """The people in the folder `path`, which the first addition creates.

    Every change replaces one file under a lock, so a kill leaves the gallery as it was, and changes from
    several processes all arrive. The gallery holds descriptors and names, and no images or paths.
    """

    def __init__(self, path: str | Path, reader: FaceReader | None = None) -> None:
        self.path, self._reader = Path(path), reader
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{path} is a file, and a gallery is a folder.")
        self._file = self.path / FILE_NAME

    @cached_property
    def reader(self) -> FaceReader:
        """What turns clips into descriptors. Built on first use, as listing and removing need none."""
        return self._reader or FaceReader()

    def add(self, name: str, *clips: Source | FaceClip) -> list[FaceClip]:
        """Enrol `name` from `clips`, or add them to that person, and return the faces that were read."""
        return self.add_many({name: clips})

    def add_many(self, people: Mapping[str, Sequence[Source | FaceClip]]) -> list[FaceClip]:
        """`add` for several people in one change. If any clip is unusable, nobody is added."""
        if not people or not all(people.values()):
            raise InputError("Give at least one clip of each person to enrol.")
        names = [_check_name(name) for name, clips in people.items() for _ in clips]
        clips = [self.reader.read(clip) for clips in people.values() for clip in clips]
        rows = [spread(torch.arange(len(clip.features)), FACES_PER_CLIP) for clip in clips]
        features = torch.cat([clip.features[own] for clip, own in zip(clips, rows, strict=True)]).cpu()
        pose = torch.cat([clip.pose[own] for clip, own in zip(clips, rows, strict=True)]).cpu()
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._locked():
            signature = self.reader.signature
            old = (
                self.load()
                if self._file.exists()
                else Enrolled([], [], Roster.empty(features.shape[1]), signature)
            )
            old.signature.require(signature, self.path)
            counts = dict(zip(old.names, old.clips, strict=True))
            for name in names:
                counts[name] = counts.get(name, 0) + 1
            numbers = {name: number for number, name in enumerate(counts)}
            owners = torch.tensor([numbers[name] for name in names]).repeat_interleave(
                torch.tensor([*map(len, rows)])
            )
            roster = old.roster.to(self.reader.device).add(
                *(part.to(self.reader.device) for part in (features, pose, owners))
            )
            self._save(Enrolled(list(counts), list(counts.values()), roster, old.signature))
        return clips

    def remove(self, name: str) -> None:
        """Delete a person's faces and model, and refit every model that had them in its background."""
        self._require_file()
        with self._locked():
            names, clips, roster, signature = self.load()
            if (name := _check_name(name)) not in names:
                raise InputError(
                    f"Nobody in {self.path} is called {name!r}: `gazesim gallery list` shows the names."
                )
            person = names.index(name)
            del names[person], clips[person]
            self._save(Enrolled(names, clips, roster.remove(person), signature))

    def names(self) -> list[str]:
        """Who is enrolled, in order of enrolment."""
        return self.load().names

    def load(self) -> Enrolled:
        """The gallery as it is now, on the CPU."""
        self._require_file()
        tensors, settings = load_tensors(self._file, KIND)
        roster = Roster(*(tensors[f"roster.{part}"] for part in Roster._fields))
        return Enrolled(
            settings["names"],
            settings["clips"],
            roster,
            Signature(settings["descriptor"], tensors["response"]),
        )

    def _require_file(self) -> None:
        if not self._file.exists():
            raise InputError(f"There is no gallery at {self.path}: start one with `gazesim gallery add`.")

    def _save(self, enrolled: Enrolled) -> None:
        tensors = {**flatten(enrolled.roster, "roster"), "response": enrolled.signature.response}
        settings = {"names": enrolled.names, "clips": enrolled.clips, "descriptor": enrolled.signature.name}
        save_tensors(self._file, KIND, tensors, settings)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with FileLock(self.path / ".lock"):
            # A killed writer leaves its temporary copy, which would outlive the removal of the people in it.
            remove_unfinished(self._file)
            yield


def _check_name(name: str) -> str:
    """The name in the form in which it is stored: an accent typed in either of Unicode's ways is the same."""
    name = unicodedata.normalize("NFC", name).strip()
    if not 0 < len(name) <= MAX_NAME_LENGTH or any(
        unicodedata.category(letter) in ("Cc", "Cs") for letter in name
    ):
        raise InputError(
            f"A name is 1 to {MAX_NAME_LENGTH} characters on one line, and {name[:40]!r} is not."
        )
    return name
