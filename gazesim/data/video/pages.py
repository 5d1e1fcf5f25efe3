"""The pictures in one image file: a photograph, an animation, or a microscope's stack."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Literal, NamedTuple

import av
import numpy as np
import tifffile
from pi_heif import register_heif_opener
from PIL import Image, ImageFile
from torch import Tensor

from gazesim.data.frames import as_picture, check_frame_size, shared_tensor
from gazesim.errors import InputError

TIFF_SUFFIXES = frozenset({".btf", ".lsm", ".stk", ".tf8", ".tif", ".tiff"})
# A file of one of these kinds may hold more than one frame.
PAGED_SUFFIXES = TIFF_SUFFIXES | {".avif", ".png", ".webp"}
IMAGE_SUFFIXES = PAGED_SUFFIXES | {".bmp", ".heic", ".heif", ".hif", ".jfif", ".jpeg", ".jpg", ".pgm", ".ppm"}

register_heif_opener()


class Pages(NamedTuple):
    """`read(index)` gives a picture [H, W, C] in the file's own counts."""

    count: int  # type: ignore[assignment]
    read: Callable[[int], Tensor]
    stained: bool = False  # the channels are separate recordings, each with a range of its own, and no RGB
    damage: str | None = None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns what the image libraries raise into a message that names `path`."""
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, SyntaxError, ValueError, RuntimeError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read {path} as an image: {error}") from error


@contextmanager
def open_pages(path: Path) -> Iterator[Pages]:
    """The pages of the image file at `path`, to be read inside the block."""
    with path.open("rb") as file:
        is_tiff = file.read(2) in (b"II", b"MM")
    if is_tiff:
        with _complaints() as complaints, tifffile.TiffFile(path) as tiff:
            if not tiff.pages:
                raise InputError(f"Cannot read {path} as an image: it breaks off before its first page.")
            if not _is_photograph(tiff):
                yield _stack(path, tiff, complaints)
                return
    with Image.open(path) as image:
        # A phone's picture may carry a depth map, a gain map or a burst as further pictures.
        count = 1 if image.format in ("MPO", "HEIF") else getattr(image, "n_frames", 1)
        yield Pages(count, partial(_page, path, image, count))


def _page(path: Path, image: ImageFile.ImageFile, count: int, index: int) -> Tensor:
    if count > 1:
        image.seek(index)
    elif image.mode in ("RGB", "RGBA") and any(mark in str(image.tile) for mark in (";16", "'RGB', 65535")):
        # Pillow keeps only the upper byte of 16-bit colour.
        with path.open("rb") as file, av.open(file, "r") as container:
            return as_picture(next(container.decode(video=0)).to_ndarray(format="rgb48le"))
    return as_picture(image)


@contextmanager
def _complaints() -> Iterator[Sequence[logging.LogRecord]]:
    """What tifffile logs, and only logs, when a file is shorter than it says."""
    handler, logger = BufferingHandler(1000), tifffile.logger()
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _is_photograph(tiff: tifffile.TiffFile) -> bool:
    """Whether it has a palette, inks or a turn, which Pillow applies. ImageJ's palettes only tint counts."""
    page = tiff.pages.first
    plain = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB) or tiff.is_imagej
    return page.bitspersample <= 8 and (not plain or page.tags.valueof("Orientation", 1) != 1)


def _stack(path: Path, tiff: tifffile.TiffFile, complaints: Sequence[logging.LogRecord]) -> Pages:
    """One picture for each time point. Slices of depth are merged by their maximum."""
    parts = [own for own in tiff.series if not own.keyframe.is_reduced] or tiff.series
    if tiff.is_ome and len(parts) > 1:
        raise InputError(f"{path} holds {len(parts)} stage positions: save each as a stack of its own.")
    points, stained = [], False
    for series in parts:
        check_frame_size(series.keyframe.imagewidth, series.keyframe.imagelength)
        planes = _planes(path, series)
        stained |= planes.shape[1] > 1
        # The planes of a series that is spread over files belong to the file that holds them.
        own = (point for point in planes if series.dataoffset or _is_in(tiff, series, point.flat[0]))
        points += [(series, point) for point in own]

    def read(index: int) -> Tensor:
        series, point = points[index]
        channels = [
            np.max([_plane(path, tiff.byteorder, series, at) for at in slices], 0) for slices in point
        ]
        return shared_tensor(np.concatenate(channels, -1))

    broken = any(word in record.getMessage() for record in complaints for word in ("offset", "corrupt"))
    damage = f"{path} is cut short: only {len(points)} of its pictures can be read." if broken else None
    return Pages(len(points), read, stained, damage)


def _planes(path: Path, series: tifffile.TiffPageSeries) -> np.ndarray:
    """The numbers [T, C, Z] of the planes of `series`."""
    sizes = {axis: size for axis, size in series.sizes.items() if axis not in ("height", "width", "sample")}
    planes, axes = np.arange(math.prod(sizes.values())).reshape([*sizes.values()]), list(sizes)
    # A plain stack often calls its one axis depth, or channels.
    order = [axis for axis in axes if axis != "channel" or (len(axes) == 1 and sizes[axis] > 4)]
    time = "time" if "time" in axes else next(iter(order), None)
    if others := [axis for axis in axes if axis not in (time, "channel", "depth")]:
        raise InputError(
            f"{path} has the axes {series.axes} of sizes {series.shape}, and does not say that {others[0]} "
            "is channels or depth: save it as an ImageJ hyperstack."
        )
    wanted = [time, *(axis if axis != time else None for axis in ("channel", "depth"))]
    planes = planes.transpose([axes.index(axis) for axis in wanted if axis in axes])
    return planes.reshape([sizes.get(axis or "", 1) for axis in wanted])


def _is_in(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries, plane: int) -> bool:
    page = series[min(int(plane), len(series) - 1)]
    return page is not None and page.parent is tiff


def _plane(path: Path, order: Literal["<", ">"], series: tifffile.TiffPageSeries, number: int) -> np.ndarray:
    """One plane [H, W, S]."""
    key = series.keyframe
    shape = [size for axis, size in zip(key.axes, key.shape, strict=True) if axis in "YXS"]
    if series.dataoffset:
        # ImageJ describes only the first plane of a large stack, and the others follow it.
        dtype = series.dtype.newbyteorder(order)
        plane = np.fromfile(path, dtype, math.prod(shape), offset=series.dataoffset + number * key.nbytes)
    else:
        plane = series.asarray(key=int(number))
    plane = plane.reshape(shape)
    return np.moveaxis(plane, 0, -1) if key.axes.startswith("S") else np.atleast_3d(plane)
