"""Turning a scientific camera's counts into 8 bits, in one way for a whole clip."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from gazesim.errors import InputError


class Levels(NamedTuple):
    """Counts from `black` up to `white` are spread over 0 to 255."""

    black: float
    white: float

    @classmethod
    def of(cls, pictures: Iterable[Tensor], filled: float = 0.25, headroom: float = 0.15) -> "Levels":
        """For a clip of which these `pictures` [H, W, C] are a sample.

        Whole counts that span the share `filled` of their bits keep that range, so 10 or 12 bits in a 16-bit
        file come out as they would in 8. Others, such as a thermal camera's, are stretched, with `headroom`.
        """
        low, high, whole = math.inf, -math.inf, True
        for picture in pictures:
            values, whole = picture.permute(2, 0, 1).double(), whole and not picture.is_floating_point()
            # An extreme counts if it covers 2 x 2 pixels, which a hot or a dead pixel does not.
            side, unknown = min(2, *picture.shape[:2]), ~values.isfinite()
            low = min(low, float(max_pool2d(values.masked_fill(unknown, math.inf), side, 1).min()))
            high = max(high, -float(max_pool2d((-values).masked_fill(unknown, math.inf), side, 1).min()))
        if not low < high:
            # Nothing but specks, or a blank: the whole range is the only guess.
            return cls(0, 2.0**16 if whole else 1)
        full = 2.0 ** max(8, int(high).bit_length()) if whole else 1.0
        if low >= 0 and high <= full and high - low >= filled * full:
            return cls(0, full)
        return cls(low - headroom * (high - low), high + headroom * (high - low))

    def __call__(self, picture: Tensor) -> Tensor:
        """`picture` as uint8."""
        scaled = (picture.double() - self.black) * (256 / (self.white - self.black))
        return scaled.nan_to_num_(0).clamp_(0, 255).byte()

    def check(self, picture: Tensor) -> None:
        """Refuse a `picture` that these levels would turn mostly black or white."""
        values = picture[::4, ::4].double()
        beyond = ((values < self.black) | (values > self.white)).float().mean() > 0.5
        if (beyond or not self(values).ne(self(values[:1, :1])).any()) and values.max() - values.min() > 16:
            raise InputError(
                f"This frame has counts from {values.min():g} to {values.max():g}, and the first suggested "
                f"{self.black:g} to {self.white:g}. Give the clip's range as levels=(black, white)."
            )


def is_deep(picture: Tensor) -> bool:
    """Whether `picture` holds whole counts of more than 8 bits. Plain integers from 0 to 255 are bytes."""
    if picture.dtype in (torch.uint8, torch.bool) or picture.is_floating_point():
        return False
    low, high = picture.double().aminmax()
    return picture.element_size() == 2 or bool(low < 0 or high > 255)
