"""Lists of clip pairs in YouTube Faces' format, and what every face data set offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazesim.errors import InputError
from gazesim.files.tables import read_rows, to_number

# A test fold, its background and one to train thresholds on.
MIN_FOLDS = 3
LABELS = {"1": True, "true": True, "yes": True, "0": False, "-1": False, "false": False, "no": False}
FORM = "fold, pair number, first clip, second clip, 1 if the same person or else 0"


class Pair(NamedTuple):
    """Two clips by name, and whether they show one person."""

    fold: int
    first: str
    second: str
    same: bool


class Block(NamedTuple):
    """Some frames of a data set."""

    values: NDArray[Any]  # descriptors [T, D], or uint8 images [T, H, W] or [T, H, W, 3]
    pose: NDArray[Any] | None  # [T, P]


class FaceSet(ABC):
    """Clip pairs in folds, whose frames are read a block at a time because all may not fit in memory."""

    pairs: list[Pair]
    stored: tuple[str, ...]  # the descriptors that come with it, the preferred one first
    has_images: bool

    @property
    def folds(self) -> list[int]:
        """The folds' numbers, in order."""
        return sorted({pair.fold for pair in self.pairs})

    def clips(self, fold: int) -> list[str]:
        """The clips that the pairs of `fold` use."""
        return sorted(
            {name for pair in self.pairs if pair.fold == fold for name in (pair.first, pair.second)}
        )

    def person(self, clip: str) -> str:
        """Who is in `clip`: its name up to the last slash."""
        return clip.rpartition("/")[0] or clip

    @abstractmethod
    def blocks(self, clips: Sequence[str]) -> list[Any]:
        """Keys for `read` that cover the frames of `clips`, each frame once."""

    @abstractmethod
    def read(self, block: Any, stored: str | None, margin: bool = False) -> Block:
        """A block's `stored` descriptors, or else its images, with their `margin` about the face if asked."""

    def rows(self, clips: Sequence[str], sizes: Sequence[int]) -> list[NDArray[np.int64]]:
        """Where each clip's frames are in the joined blocks, given the blocks' `sizes`."""
        return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])

    def face_boxes(self, clip: str) -> NDArray[np.float64] | None:
        """The face's centre x, centre y, width and height [T, 4] in the video, where they are known."""
        return None

    def check_folds(self, source: Path) -> None:
        """Refuse folds that the protocol cannot use, or that would leak a test person into training."""
        if len(self.folds) < MIN_FOLDS:
            raise InputError(
                f"{source} has {len(self.folds)} folds. The protocol needs {MIN_FOLDS} or more: one to test, "
                "one as the background and one to train thresholds."
            )
        homes: dict[str, int] = {}
        for fold in self.folds:
            if len({pair.same for pair in self.pairs if pair.fold == fold}) < 2:
                raise InputError(f"Fold {fold} of {source} needs both matching and non-matching pairs.")
            for person in map(self.person, self.clips(fold)):
                if homes.setdefault(person, fold) != fold:
                    raise InputError(
                        f"Folds must share no person, but {person} is in folds {homes[person]} and {fold} "
                        f"of {source}."
                    )


def read_pairs(path: Path) -> list[Pair]:
    """The pairs of a `splits.txt`. A sixth column, as in the corrected list, overrides the fifth."""
    pairs: list[Pair] = []
    for number, cells in read_rows(path):
        while cells and not cells[-1]:
            cells.pop()
        fold = to_number(cells[0])
        labels = [_label(cell) for cell in cells[4:]]
        if not pairs and sum(to_number(cell) is not None for cell in cells) < 2:
            continue  # A title or a header.
        if (
            fold is None
            or not fold.is_integer()
            or len(labels) not in (1, 2)
            or None in labels
            or not all(cells[2:4])
        ):
            raise InputError(f"Line {number} of {path} should read: {FORM}.")
        first, second = (name.replace("\\", "/") for name in cells[2:4])
        pairs.append(Pair(int(fold), first, second, bool(labels[-1])))
    if not pairs:
        raise InputError(f"{path} lists no pairs. Each line should read: {FORM}.")
    return pairs


def _label(cell: str) -> bool | None:
    number = to_number(cell)
    return LABELS.get(cell.lower() if number is None else f"{number:g}")
