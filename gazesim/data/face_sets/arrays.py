"""A face data set as arrays: `faces.npz`, `clips.json` and `splits.txt` in one folder."""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from gazesim.data.face_sets.pairs import Block, FaceSet, read_pairs
from gazesim.errors import InputError

# Frames described as one piece of work: about a second of the slowest descriptor.
BLOCK_FRAMES = 96


class FaceArrays(FaceSet):
    """`faces.npz` holds `frames`, `features` or both, and perhaps `pose` and `subject`, a row a frame."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "faces.npz"
        self.arrays = _read_arrays(self.path)
        self.stored = ("features",) if "features" in self.arrays else ()
        self.has_images = "frames" in self.arrays
        self.pairs = read_pairs(folder / "splits.txt")
        names = [name for fold in self.folds for name in self.clips(fold)]
        self.frames_of = _read_clips(folder / "clips.json", names, len(next(iter(self.arrays.values()))))
        self.check_folds(folder / "splits.txt")
        homes = np.full(len(next(iter(self.arrays.values()))), -1)
        for place, fold in enumerate(self.folds):
            frames = self._frames(self.clips(fold))
            if len(shared := frames[homes[frames] >= 0]):
                raise InputError(
                    f"Folds must share no frame, but frame {shared[0]} is in fold {fold} and an earlier one."
                )
            homes[frames] = place

    def person(self, clip: str) -> str:
        if "subject" in self.arrays:
            return str(self.arrays["subject"][self.frames_of[clip][0]])
        return super().person(clip)

    def blocks(self, clips: Sequence[str]) -> list[Any]:
        frames = self._frames(clips)
        return [frames[start : start + BLOCK_FRAMES] for start in range(0, len(frames), BLOCK_FRAMES)]

    def read(self, block: Any, stored: str | None, margin: bool = False) -> Block:
        name = stored or "frames"
        values, pose = self.arrays[name][block], self.arrays["pose"][block] if "pose" in self.arrays else None
        for label, array in ((name, values), ("pose", pose)):
            if array is not None and not (finite := np.isfinite(array).reshape(len(block), -1).all(1)).all():
                raise InputError(
                    f"Row {block[~finite][0]} of `{label}` in {self.path} holds NaN or infinite values."
                )
        return Block(values, pose)

    def rows(self, clips: Sequence[str], sizes: Sequence[int]) -> list[NDArray[np.int64]]:
        frames = self._frames(clips)
        return [frames.searchsorted(self.frames_of[clip]) for clip in clips]

    def _frames(self, clips: Sequence[str]) -> NDArray[np.int64]:
        return np.unique(np.concatenate([self.frames_of[clip] for clip in clips]))


def _read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: file[name] for name in ("features", "frames", "pose", "subject") if name in file}
    except (BadZipFile, EOFError, TypeError, ValueError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} as plain NumPy arrays saved by `numpy.savez`: {error}"
        ) from error
    if not {"frames", "features"} & set(arrays):
        raise InputError(f"{path} needs an array `frames` [N, H, W] or `features` [N, D].")
    if "pose" in arrays and arrays["pose"].ndim == 1:
        arrays["pose"] = arrays["pose"][:, None]
    for name, array in arrays.items():
        numeric = array.dtype.kind in "biuf" and array.size > 0
        form, fits = {
            "features": ("numbers [N, D]", numeric and array.ndim == 2),
            "pose": ("numbers [N, 3]", numeric and array.ndim == 2),
            "frames": ("images [N, H, W] or [N, H, W, 3]", numeric and array.ndim in (3, 4)),
            "subject": ("labels [N]", array.ndim == 1),
        }[name]
        if not fits:
            raise InputError(f"`{name}` in {path} must be {form}, not {array.dtype} {list(array.shape)}.")
    if len({len(array) for array in arrays.values()}) > 1:
        counts = ", ".join(f"{len(array)} of `{name}`" for name, array in arrays.items())
        raise InputError(f"The arrays in {path} need one row for each frame, but there are {counts}.")
    return arrays


def _read_clips(path: Path, names: Sequence[str], count: int) -> dict[str, NDArray[np.int64]]:
    try:
        listed = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(listed, dict):
        raise InputError(f"{path} must map each clip's name to a list of frame indices.")
    listed = {name.replace("\\", "/"): frames for name, frames in listed.items()}
    for name in names:
        if name not in listed:
            raise InputError(f"splits.txt names the clip {name!r}, which is not in {path}.")
        frames = listed[name] if isinstance(listed[name], list) else []
        if not frames or not all(
            type(at) in (int, float) and 0 <= at < count and at == int(at) for at in frames
        ):
            raise InputError(
                f"Clip {name!r} in {path} must list one or more frame indices from 0 to {count - 1}."
            )
    return {name: np.array(listed[name], dtype=np.int64) for name in names}
