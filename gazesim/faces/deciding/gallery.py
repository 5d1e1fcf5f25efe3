"""A stored gallery of people: their names, and descriptors of their faces."""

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
from gazesim.faces.deciding.faces import Faces
from gazesim.faces.descriptors import Signature
from gazesim.faces.reading.grouping import spread
from gazesim.files.store import load_tensors, remove_unfinished, save_tensors
from gazesim.names import name_key, tidy
from gazesim.records import take_rows

# Version 1 also has models of its people, which are now fitted when they are needed.
KIND, VERSION = "gallery", 2
TENSORS = ("roster.features", "roster.pose", "roster.owners")
FILE_NAME = "people.gallery"
# Faces stored for each clip. Ten thousand people then take 90 MB.
FACES_PER_CLIP = 16
MAX_NAME_LENGTH = 200


class Enrolled(NamedTuple):
    """What a gallery holds."""

    names: list[str]
    clips: list[int]  # how many each person was enrolled from
    faces: Faces
    signature: Signature

    def merged(self) -> "Enrolled":
        """With names that print alike as one person, under the first spelling."""
        numbers: dict[str, int] = {}
        renumbered = [numbers.setdefault(name_key(name), len(numbers)) for name in self.names]
        names, clips = [""] * len(numbers), [0] * len(numbers)
        for number, name, count in zip(renumbered, self.names, self.clips, strict=True):
            names[number], clips[number] = names[number] or tidy(name), clips[number] + count
        people = torch.tensor(renumbered, dtype=torch.long)[self.faces.people]
        return Enrolled(names, clips, self.faces._replace(people=people).by_person(), self.signature)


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
        owners = torch.repeat_interleave(torch.tensor([*map(len, rows)]))
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._locked():
            new = Enrolled(names, [1] * len(names), Faces(features, pose, owners), self.reader.signature)
            if self._file.exists():
                old = self.load()
                old.signature.require(new.signature, self.path)
                faces = old.faces.joined(Faces(features, pose, owners + len(old.names)))
                new = Enrolled(old.names + names, old.clips + new.clips, faces, old.signature)
            self._save(new.merged())
        return clips

    def remove(self, name: str) -> None:
        """Delete a person and their faces."""
        self._require_file()
        with self._locked():
            names, clips, faces, signature = self.load()
            if (key := name_key(_check_name(name))) not in (keys := [*map(name_key, names)]):
                raise InputError(
                    f"Nobody in {self.path} is called {name!r}: `gazesim gallery list` shows the names."
                )
            person = keys.index(key)
            del names[person], clips[person]
            features, pose, people = take_rows(faces, faces.people != person)
            self._save(
                Enrolled(names, clips, Faces(features, pose, people - (people > person).long()), signature)
            )

    def names(self) -> list[str]:
        """Who is enrolled, in order of enrolment."""
        return self.load().names

    def load(self) -> Enrolled:
        """The gallery as it is now, on the CPU."""
        self._require_file()
        tensors, settings = load_tensors(self._file, KIND, VERSION)
        signature = Signature(settings["descriptor"], tensors["response"])
        faces = Faces(*(tensors[name] for name in TENSORS))
        return Enrolled(settings["names"], settings["clips"], faces, signature).merged()

    def _require_file(self) -> None:
        if not self._file.exists():
            raise InputError(f"There is no gallery at {self.path}: start one with `gazesim gallery add`.")

    def _save(self, enrolled: Enrolled) -> None:
        tensors = dict(zip(TENSORS, enrolled.faces, strict=True), response=enrolled.signature.response)
        settings = {"names": enrolled.names, "clips": enrolled.clips, "descriptor": enrolled.signature.name}
        save_tensors(self._file, KIND, tensors, settings, VERSION, private=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with FileLock(self.path / ".lock"):
            # A killed writer leaves its temporary copy, which would outlive the removal of the people in it.
            remove_unfinished(self._file)
            yield


def _check_name(name: str) -> str:
    name = name.strip()
    broken = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    if broken or not name_key(name) or len(tidy(name)) > MAX_NAME_LENGTH:
        raise InputError(
            f"A name is 1 to {MAX_NAME_LENGTH} characters on one line, and {name[:40]!r} is not."
        )
    return name
