"""Frames in memory: what users pass, and the flat form from which the tracker gathers windows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from gazesim.data.levels import Levels, is_deep
from gazesim.errors import InputError

# Twice the width of 8K video.
MAX_FRAME_SIDE = 16384
# Resizing with a cubic kernel overshoots 0..1 a little. Values in 0..255 or -1..1 do so by far more.
FLOAT_SLACK = 0.3
# The weights of red, green and blue in grey: ITU-R BT.601, as Pillow converts.
LUMA = (0.299, 0.587, 0.114)


def check_frame_size(width: int, height: int) -> None:
    """Refuse a frame that is empty or past the stated limit."""
    if not 0 < min(width, height) <= max(width, height) <= MAX_FRAME_SIDE:
        raise InputError(f"The frame is {width}x{height}: each side must be 1 to {MAX_FRAME_SIDE} pixels.")


def as_frame(image: Any, levels: Levels | None = None) -> Tensor:
    """An image as uint8 RGB [H, W, 3], on the device where it was. It may share the caller's memory.

    Takes an array, a tensor or a PIL image: grey, RGB or RGBA, channels first or last, with bytes, floats
    from 0 to 1, or a camera's counts. Counts are scaled by `levels`, which by default suit this image.
    """
    return as_rgb(as_picture(image), levels)


def as_rgb(picture: Tensor, levels: Levels | None = None) -> Tensor:
    """What `as_picture` gave, as uint8 RGB [H, W, 3]."""
    if picture.dtype != torch.uint8:
        levels = levels or (Levels.of([picture]) if is_deep(picture) else None)
        picture = levels(picture) if levels else _to_bytes(picture)
    return picture.expand(-1, -1, 3).contiguous()


def as_picture(image: Any) -> Tensor:
    """An image as grey [H, W, 1] or RGB [H, W, 3], with the values that it had."""
    if isinstance(image, Image.Image):
        check_frame_size(*image.size)
        image = ImageOps.exif_transpose(image)
        image = np.asarray(image if image.mode.startswith(("I", "F")) else image.convert("RGB"))
    if not isinstance(image, np.ndarray | Tensor):
        raise InputError(f"A frame is an array, a tensor or a PIL image, not {type(image).__name__}.")
    shape = tuple(image.shape)
    image = image[..., None] if image.ndim == 2 else image
    channels = (1, 3, 4)
    if image.ndim != 3 or (image.shape[0] not in channels and image.shape[2] not in channels):
        raise InputError(f"A frame has shape HxW, HxWx3 or 3xHxW, not {shape}.")
    if image.shape[2] not in channels:
        image = image.swapaxes(0, 1).swapaxes(1, 2)
    check_frame_size(image.shape[1], image.shape[0])
    return (shared_tensor(image) if isinstance(image, np.ndarray) else image.detach())[..., :3]


def shared_tensor(array: np.ndarray) -> Tensor:
    """`array` as a tensor. It is copied only if torch cannot share its memory."""
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def _to_bytes(picture: Tensor) -> Tensor:
    if not picture.is_floating_point():
        return picture.byte() * (255 if picture.dtype == torch.bool else 1)
    low, high = (float(bound) for bound in picture.aminmax())
    if not (low >= -FLOAT_SLACK and high <= 1 + FLOAT_SLACK):
        raise InputError(
            f"The frame is {picture.dtype} with values from {low:g} to {high:g}: "
            "give whole numbers, or floats from 0 to 1."
        )
    return (picture.float() * 255).round_().clamp_(0, 255).byte()


class Frames(NamedTuple):
    """The frame that each of B targets is in. Targets may share one, and sizes may differ."""

    pixels: Tensor  # uint8 [P, 3], or [P, 1] for grey: the frames end to end, row by row
    start: Tensor  # [B]: where each target's frame begins in `pixels`
    size: Tensor  # [B, 2]: its width and height

    @classmethod
    def shared(cls, frame: Tensor, batch: int) -> "Frames":
        """One `frame` [H, W, 3] for all `batch` targets."""
        layout = (
            torch.tensor([0, frame.shape[1], frame.shape[0]])
            .to(frame.device, non_blocking=True)
            .expand(batch, 3)
        )
        return cls(frame.reshape(-1, 3), layout[:, 0], layout[:, 1:])

    @classmethod
    def each(cls, frames: Tensor | Sequence[Tensor]) -> "Frames":
        """One uint8 frame per target, from a tensor [B, H, W, 3] or a list of frames [H, W, 3]."""
        if isinstance(frames, Tensor):
            pixels, sizes = frames.reshape(-1, 3), [(frames.shape[2], frames.shape[1])] * len(frames)
        else:
            pixels = torch.cat([frame.reshape(-1, 3) for frame in frames])
            sizes = [(frame.shape[1], frame.shape[0]) for frame in frames]
        size = torch.tensor(sizes).to(pixels.device, non_blocking=True)
        areas = size.prod(-1)
        return cls(pixels, areas.cumsum(0) - areas, size)

    def take(self, rows: Tensor | slice) -> "Frames":
        """The frames of the targets `rows`, without copying pixels."""
        return Frames(self.pixels, self.start[rows], self.size[rows])

    def gather(self, x: Tensor, y: Tensor) -> Tensor:
        """The uint8 pixels [B, H, W, 3] at columns `x` [B, W] and rows `y` [B, H]; edges repeat outwards."""
        width, height = self.size.split(1, -1)
        columns = x.long().clamp(min=0).minimum(width - 1)
        rows = y.long().clamp(min=0).minimum(height - 1) * width + self.start[:, None]
        index = rows[:, :, None] + columns[:, None, :]
        return (
            self.pixels.index_select(0, index.flatten())
            .view(*index.shape, self.pixels.shape[1])
            .expand(-1, -1, -1, 3)
        )
