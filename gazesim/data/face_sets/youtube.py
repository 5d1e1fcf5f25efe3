"""YouTube Faces (Wolf, Hassner and Maoz, 2011), in the folders that its archives unpack to."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from gazesim.data.face_sets.pairs import Block, FaceSet, Pair, read_pairs
from gazesim.data.video import list_files, read_image
from gazesim.errors import InputError
from gazesim.files.tables import read_rows, to_number

# An aligned image is the face's box enlarged 2.2 times. The authors scale it to this side and keep the middle
# half.
SIDE = 200


class YouTubeFaces(FaceSet):
    """A block is one clip, named `Person/N`. It needs descriptors or images; head pose is optional."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stored = ("lbp", "cslbp", "fplbp") if (folder / "descriptors_DB").is_dir() else ()
        self.has_images = (folder / "aligned_images_DB").is_dir()
        names = ("splits.txt", "meta_and_splits.mat")
        places = (own / name for name in names for own in (folder, folder / "meta_data"))
        if (source := next((path for path in places if path.is_file()), None)) is None:
            raise InputError(f"{folder} needs YouTube Faces' splits.txt, or meta_data/meta_and_splits.mat.")
        self.pairs = read_pairs(source) if source.suffix == ".txt" else _read_splits(source)
        for clip in {name for pair in self.pairs for name in (pair.first, pair.second)}:
            parts = clip.split("/")
            if len(parts) != 2 or {"", ".", ".."} & set(parts):
                raise InputError(f"{source} names the clip {clip!r}; YouTube Faces' clips read Person/N.")
        self.check_folds(source)

    def blocks(self, clips: Sequence[str]) -> list[Any]:
        return list(clips)

    def read(self, block: Any, stored: str | None, margin: bool = False) -> Block:
        if stored:
            values = _read_matrix(self._descriptor_file(block), f"VID_DESCS_{stored.upper()}")
        else:
            values = np.stack([_read_crop(path, margin) for path in self._image_files(block)])
        if not (self.folder / "headpose_DB").is_dir():
            return Block(values, None)
        path = self.folder / "headpose_DB" / f"headorient_apirun_{block.replace('/', '_')}.mat"
        pose = _read_matrix(path, "headpose")
        if pose.shape != (len(values), 3):
            raise InputError(
                f"{path} has {len(pose)} poses of {pose.shape[1]} angles, but clip {block} has "
                f"{len(values)} frames."
            )
        return Block(values, pose)

    def face_boxes(self, clip: str) -> NDArray[np.float64] | None:
        path = self.folder / "frame_images_DB" / f"{self.person(clip)}.labeled_faces.txt"
        if not path.is_file():
            return None
        lines = [line for line in read_rows(path) if line.cells[0].replace("\\", "/").startswith(f"{clip}/")]
        boxes = [[to_number(cell) for cell in line.cells[2:6]] for line in lines]
        for line, box in zip(lines, boxes, strict=True):
            if len(box) < 4 or None in box:
                raise InputError(
                    f"Line {line.number} of {path} should read: frame, 0, centre x, centre y, width, height."
                )
        return np.array(boxes) if boxes else None

    def _descriptor_file(self, clip: str) -> Path:
        person, number = clip.split("/")
        return self.folder / "descriptors_DB" / person / f"aligned_video_{number}.mat"

    def _image_files(self, clip: str) -> list[Path]:
        """A clip's images in its poses' order: that of the descriptors, if any, or by frame number."""
        folder = self.folder / "aligned_images_DB" / clip
        files = list_files(folder, {".jpg", ".jpeg", ".png"})
        if not files:
            raise InputError(f"The pairs name the clip {clip}, but there are no images in {folder}.")
        if not self._descriptor_file(clip).is_file():
            return files
        listed = _names(_read_variable(self._descriptor_file(clip), "VID_DESCS_FILENAMES"))
        by_frame = {_frame_number(path.name): path for path in files}
        if missing := [name for name in listed if _frame_number(name) not in by_frame]:
            raise InputError(
                f"{folder} has {len(files)} images for {len(listed)} frames: {missing[0]} is missing."
            )
        return [by_frame[_frame_number(name)] for name in listed]


def _read_variable(path: Path, name: str) -> NDArray[Any]:
    if not path.is_file():
        raise InputError(f"{path} is missing: unpack the whole of its archive.")
    try:
        return loadmat(path, variable_names=[name])[name]
    except KeyError:
        raise InputError(f"{path} has no variable {name}.") from None
    except (MatReadError, NotImplementedError, OSError, IndexError, ValueError, zlib.error) as error:
        raise InputError(f"Cannot read {path} as a MATLAB file: {error}") from error


def _read_matrix(path: Path, name: str) -> NDArray[np.float32]:
    """A variable whose columns are frames, as rows."""
    matrix = _read_variable(path, name)
    if matrix.dtype.kind not in "iuf" or matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise InputError(f"{name} in {path} must be a matrix of finite numbers with a column for each frame.")
    return np.ascontiguousarray(matrix.T, dtype=np.float32)


def _read_splits(path: Path) -> list[Pair]:
    splits, names = _read_variable(path, "Splits"), _names(_read_variable(path, "video_names"))
    if (
        splits.ndim != 3
        or splits.shape[1] != 3
        or not 1 <= splits[:, :2].min() <= splits[:, :2].max() <= len(names)
    ):
        raise InputError(f"Splits in {path} must be pairs x 3 x folds, with indices from 1 into video_names.")
    return [
        Pair(fold, names[first - 1], names[second - 1], same == 1)
        for fold, rows in enumerate(splits.transpose(2, 0, 1).astype(int).tolist(), 1)
        for first, second, same in rows
    ]


def _names(cells: NDArray[Any]) -> list[str]:
    return [str(np.ravel(cell)[0]).strip().replace("\\", "/") for cell in cells.ravel()]


def _frame_number(name: str) -> str:
    return Path(name).stem.rpartition(".")[2]


def _read_crop(path: Path, margin: bool) -> NDArray[np.uint8]:
    image = Image.fromarray(read_image(path).numpy()).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    middle = slice(None) if margin else slice(SIDE // 4, 3 * SIDE // 4)
    return np.asarray(image)[middle, middle]
