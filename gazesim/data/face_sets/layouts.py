"""Opening a face data set of either layout."""

from pathlib import Path

from gazesim.data.face_sets.arrays import FaceArrays
from gazesim.data.face_sets.pairs import FaceSet
from gazesim.data.face_sets.youtube import YouTubeFaces
from gazesim.errors import InputError


def open_face_set(folder: str | Path) -> FaceSet:
    """The data set in `folder`: arrays, or YouTube Faces as distributed."""
    folder = Path(folder)
    if (folder / "faces.npz").is_file():
        return FaceArrays(folder)
    if (folder / "descriptors_DB").is_dir() or (folder / "aligned_images_DB").is_dir():
        return YouTubeFaces(folder)
    raise InputError(
        f"{folder} is not a face data set. Give a folder with faces.npz, clips.json and splits.txt, or "
        "YouTube Faces' folder, with descriptors_DB or aligned_images_DB."
    )
