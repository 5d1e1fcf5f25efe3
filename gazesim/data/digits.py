"""MNIST's digits (LeCun, Cortes and Burges), from a folder of idx files or torchvision's download."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from gazesim.errors import InputError

DIGIT_SIZE = 28
CLASSES = 10
HELD_OUT = 5  # Every fifth digit of the test file: its two halves come from different writers.
UNSIGNED_BYTE = 0x08  # The idx format's code for the type of MNIST's values.


class Digits(NamedTuple):
    """Pictures of digits, and their classes."""

    images: Tensor  # uint8 [M, 28, 28]
    labels: Tensor  # [M]


def has_digits(folder: str | Path) -> bool:
    """Whether `folder` holds MNIST's test images."""
    return _find(Path(folder), "t10k-images") is not None


def load_digits(folder: str | Path | None, split: Literal["train", "test"]) -> Digits:
    """Training or test digits, which never overlap. Without a `folder`, MNIST is downloaded to torch's cache.

    The test digits are always every fifth of the test file, because the shipped weights were trained on the
    other four. Those four are the training digits too, unless the folder has the training file.
    """
    folder = _download() if folder is None else Path(folder)
    if split == "train" and _find(folder, "train-images"):
        return _read(folder, "train")
    images, labels = _read(folder, "t10k")
    chosen = (torch.arange(len(labels)) % HELD_OUT == 0) == (split == "test")
    return Digits(images[chosen], labels[chosen])


def _download() -> Path:
    from torchvision.datasets import MNIST  # Slow to import, and needed nowhere else.

    try:
        return Path(MNIST(torch.hub.get_dir(), train=False, download=True).raw_folder)
    except RuntimeError as error:
        raise InputError("MNIST could not be downloaded: give --data a folder of its idx files.") from error


def _find(folder: Path, stem: str) -> Path | None:
    """The file `stem`, packed or not, in `folder` or where torchvision keeps it below."""
    places = (folder, folder / "mnist", folder / "raw", folder / "MNIST" / "raw")
    files = (path for place in places for path in sorted(place.glob(f"{stem}[-.]idx[13][-.]ubyte*")))
    return next((path for path in files if path.is_file() and path.name.endswith(("ubyte", ".gz"))), None)


def _read(folder: Path, part: str) -> Digits:
    images, labels = _read_idx(folder, f"{part}-images", 3), _read_idx(folder, f"{part}-labels", 1)
    if images.shape != (len(labels), DIGIT_SIZE, DIGIT_SIZE) or labels.max() >= CLASSES:
        raise InputError(
            f"{folder} has images of shape {tuple(images.shape)} and {len(labels)} labels up to "
            f"{int(labels.max())}: MNIST has one label from 0 to 9 for each 28x28 image."
        )
    return Digits(images, labels.long())


def _read_idx(folder: Path, stem: str, axes: int) -> Tensor:
    path = _find(folder, stem)
    if path is None:
        raise InputError(
            f"{folder} has no {stem}-idx{axes}-ubyte or .gz: name a folder of MNIST's idx files."
        )
    header = struct.Struct(f">HBB{axes}I")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        fields = header.unpack_from(content)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error) as error:
        raise InputError(f"{path} is damaged ({error}).") from error
    shape = fields[3:]
    if fields[:3] != (0, UNSIGNED_BYTE, axes) or not 0 < math.prod(shape) == len(content) - header.size:
        raise InputError(f"{path} is damaged, or is not an idx file of bytes with {axes} axes.")
    return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header.size).view(shape)
