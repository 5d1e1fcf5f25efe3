"""Training inputs cut at random from grey images."""

import torch
from torch import Tensor


def random_patches(image: Tensor, size: int, count: int, generator: torch.Generator) -> Tensor:
    """`count` squares [count, size, size] from anywhere in `image` [H, W]."""
    squares = image.unfold(0, size, 1).unfold(1, size, 1)
    rows, columns = (torch.randint(extent, (count,), generator=generator) for extent in squares.shape[:2])
    return squares[rows, columns]


def without_brightness(patches: Tensor) -> Tensor:
    """`patches` [N, D] less each one's mean. Filters learned from these sum to zero."""
    return patches - patches.mean(-1, keepdim=True)
