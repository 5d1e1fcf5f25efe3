"""Training inputs cut at random from grey images."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from gazesim.data.digit_videos import cluttered_digits
from gazesim.data.digits import has_digits, load_digits
from gazesim.data.frames import LUMA
from gazesim.data.video import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Video, list_files
from gazesim.errors import InputError

# More than this adds reading time and no variety that a few thousand weights could hold.
MOST_PICTURES = 2000
FRAMES_PER_VIDEO = 50


def random_patches(image: Tensor, size: int, count: int, generator: torch.Generator) -> Tensor:
    """`count` squares [count, size, size] from anywhere in `image` [H, W]."""
    squares = image.unfold(0, size, 1).unfold(1, size, 1)
    rows, columns = (torch.randint(extent, (count,), generator=generator) for extent in squares.shape[:2])
    return squares[rows, columns]


def without_brightness(patches: Tensor) -> Tensor:
    """`patches` [N, D] less each one's mean. Filters learned from these sum to zero."""
    return patches - patches.mean(-1, keepdim=True)


def sample_pictures(
    source: Path, least_side: int, generator: torch.Generator, skipped: list[str]
) -> Iterator[Tensor]:
    """Grey uint8 pictures [H, W] from a file, or from a folder tree's images, videos or MNIST files.

    A large collection is sampled evenly. The reason why a file could not be read is added to `skipped`.
    """
    if not source.exists():
        raise InputError(f"There is no file or folder at {source}.")
    files = (
        list_files(source, IMAGE_SUFFIXES | VIDEO_SUFFIXES, recursive=True) if source.is_dir() else [source]
    )
    if not files and has_digits(source):
        digits = load_digits(source, "train").images
        digits = digits[torch.randperm(len(digits), generator=generator)[:MOST_PICTURES]]
        # Among noise and other digits, as the tracker meets them.
        stills = cluttered_digits(digits, generator)
        if stills.shape[1] < least_side:
            raise InputError(f"The pictures of digits are less than {least_side} pixels wide.")
        yield from stills
        return
    chosen = torch.randperm(len(files), generator=generator)[:MOST_PICTURES].tolist()
    for path in (files[at] for at in chosen):
        try:
            video = Video(path)
            wanted = min(FRAMES_PER_VIDEO, MOST_PICTURES // len(chosen))
            step = math.ceil((video.expected_frames or wanted * video.rate) / wanted)
            for frame in islice(video.frames(step=step), wanted):
                if min(frame.pixels.shape[:2]) < least_side:
                    raise InputError(f"{path} is less than {least_side} pixels wide or high.")
                yield (frame.pixels.float() @ torch.tensor(LUMA)).round().byte()
        except InputError as error:
            skipped.append(str(error))


def sample_inputs(
    pictures: Iterable[Tensor], cut: Callable[[Tensor, int], Tensor], count: int, generator: torch.Generator
) -> Tensor:
    """`count` inputs [count, D], about as many from each picture, or none if there is no picture.

    `cut(picture, n)` gives n of them. Memory stays flat however many pictures there are.
    """
    kept = torch.empty(0)
    for seen, picture in enumerate(pictures, 1):
        # Each picture replaces its fair share of the inputs so far, which is reservoir sampling.
        fresh = cut(picture, math.ceil(count / seen))
        if seen == 1:
            kept = fresh
        else:
            kept[torch.randperm(count, generator=generator)[: len(fresh)]] = fresh
    return kept
