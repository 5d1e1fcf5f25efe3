"""What `gazesim train` can learn from: square patches, or the gaze paper's foveated glimpses."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from gazesim.appearance.glimpse_rbm import GlimpseRBM
from gazesim.appearance.glimpse_sensor import GLIMPSE_SIZE, GLIMPSE_WIDTH, GlimpseSensor, random_glimpses
from gazesim.appearance.rbm import RBM, BinaryRBM, FactoredRBM
from gazesim.errors import InputError
from gazesim.training.samples import random_patches, without_brightness

# The whitening takes a covariance matrix of side size^2.
LARGEST_PATCH = 64
# Glimpses come from this many squares of a picture, because a pyramid of a whole 4K frame is slow.
GLIMPSE_TILES, TILE_SIDE = 16, 96


class Subject(Protocol):
    """A kind of input with `inputs` values, which spans `size` pixels a side."""

    size: int

    @property
    def inputs(self) -> int: ...

    def cut(self, picture: Tensor, count: int, generator: torch.Generator) -> Tensor:
        """Inputs [count, D] in 0..1 from a uint8 `picture` [H, W]."""

    def binary_rbm(self, hidden: int, seed: int) -> BinaryRBM:
        """An untrained binary machine for these inputs."""

    def for_factored(self, inputs: Tensor) -> Tensor:
        """The form in which a factored RBM learns `inputs`."""

    def picture(self, filters: Tensor) -> Tensor:
        """`filters` [F, D] as images [F, h, w]."""


@dataclass
class Patches:
    """Grey squares, which the default tracker's filters are learned from."""

    size: int

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or not 2 <= self.size <= LARGEST_PATCH:
            raise InputError(f"A patch's size must be 2 to {LARGEST_PATCH} pixels, not {self.size!r}.")

    @property
    def inputs(self) -> int:
        return self.size**2

    def cut(self, picture: Tensor, count: int, generator: torch.Generator) -> Tensor:
        return random_patches(picture, self.size, count, generator).flatten(1) / 255

    def binary_rbm(self, hidden: int, seed: int) -> BinaryRBM:
        return BinaryRBM(self.inputs, hidden, seed)

    def for_factored(self, inputs: Tensor) -> Tensor:
        return without_brightness(inputs)

    def picture(self, filters: Tensor) -> Tensor:
        return filters.view(-1, self.size, self.size)


class Glimpses:
    """Foveated glimpses, which `tracker=paper` compares."""

    inputs, size = GLIMPSE_SIZE, GLIMPSE_WIDTH

    def cut(self, picture: Tensor, count: int, generator: torch.Generator) -> Tensor:
        if min(picture.shape) <= TILE_SIDE:
            return random_glimpses(picture[None], count, generator)
        return random_glimpses(random_patches(picture, TILE_SIDE, GLIMPSE_TILES, generator), count, generator)

    def binary_rbm(self, hidden: int, seed: int) -> BinaryRBM:
        return GlimpseRBM(hidden, seed)

    def for_factored(self, inputs: Tensor) -> Tensor:
        return inputs

    def picture(self, filters: Tensor) -> Tensor:
        return GlimpseSensor().picture(filters)


def build_rbm(kind: str, subject: Subject, components: int, factors: int, hidden: int, seed: int) -> RBM:
    """An untrained machine. A binary one has `hidden` units, and a factored one has one a factor."""
    if kind == "binary":
        return subject.binary_rbm(hidden, seed)
    if kind == "factored":
        return FactoredRBM(subject.inputs, components, factors, seed=seed)
    raise InputError(f"Unknown rbm {kind!r}: use factored or binary.")
