"""The frames that a tracker is given: brought to bytes in one way, and held to the size of the first."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gazesim.data.frames import as_picture, as_rgb
from gazesim.data.levels import Levels, is_deep
from gazesim.errors import InputError


@dataclass
class Intake:
    """Reads one video's frames. `levels` and `size` follow from the first that needs them."""

    given: Levels | None = None
    levels: Levels | None = None
    size: list[int] | None = None  # width and height

    def __call__(self, frame: Any) -> Tensor:
        """`frame` as uint8 RGB [H, W, 3]."""
        picture = as_picture(frame)
        size = [picture.shape[1], picture.shape[0]]
        self.size = self.size or size
        if size != self.size:
            # Boxes in one size would be silently wrong in another.
            raise InputError(
                "This frame is {}x{}, but the first was {}x{}: resize it, or call init again.".format(
                    *size, *self.size
                )
            )
        if picture.dtype != torch.uint8 and self.levels and not self.given:
            self.levels.check(picture)
        self.levels = self.levels or self.given or (Levels.of([picture]) if is_deep(picture) else None)
        return as_rgb(picture, self.levels)
