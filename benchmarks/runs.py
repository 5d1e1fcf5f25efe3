"""The runs that trackers are scored on: plain passes over a sequence, and stress tests made from them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gazesim.data.frames import as_frame

CUT_START = 30
CUT_LENGTH = 30
RETURN_LENGTH = 11
JUMP_WIDTHS = 5
# The sequences of OTB whose target is a face, among those that gazesim is measured on (model-labelled).
FACES = ("David", "DragonBaby", "Freeman1", "Girl", "Man")


@dataclass
class Run:
    """Frames, drawn on demand as uint8 [H, W, 3], and the true boxes [T, 4]. Tracking starts at frame 0."""

    name: str
    frame: Callable[[int], Tensor]
    truth: Tensor

    def __len__(self) -> int:
        return len(self.truth)

    def ordered(self, order: Sequence[int]) -> "Run":
        """The run that shows the frames `order`."""
        return Run(self.name, lambda index: self.frame(order[index]), self.truth[list(order)])


def passes(sequences: Sequence[Run]) -> dict[str, list[Run]]:
    """Every sequence forwards, and reversed from the last frame that shows its target."""
    ends = [int((run.truth[:, 2:] >= 1).all(-1).nonzero()[-1]) for run in sequences]
    back = [run.ordered(range(end, -1, -1)) for run, end in zip(sequences, ends, strict=True)]
    return {"forwards": list(sequences), "reversed": back}


def back_and_forth(run: Run, frames: int) -> Run:
    """The sequence played forwards and backwards in turn, for `frames` frames."""
    last = len(run) - 1
    return run.ordered([last - abs(index % (2 * last) - last) for index in range(frames)])


def held_still(run: Run, frames: int, noise: float = 4.0) -> Run:
    """The first frame, `frames` times, under fresh sensor noise of `noise` grey levels."""
    first = run.frame(0).numpy()
    grain = np.random.default_rng(0).standard_normal(2 * first.size, np.float32) * noise

    def frame(index: int) -> Tensor:
        start = np.random.default_rng(index).integers(first.size)
        return as_frame(
            (first + grain[start : start + first.size].reshape(first.shape)).round().clip(0, 255) / 255
        )

    return Run(run.name, frame, run.truth[:1].expand(frames, -1))


def in_mosaic(run: Run, others: Sequence[Run], width: int = 1920, height: int = 1080) -> Run:
    """The sequence at its own size, in the middle of a large frame that stills of `others` fill."""
    stills = [other.frame(0) for other in others if other.name != run.name]
    backdrop = Image.new("RGB", (width, height))
    for at, (column, row) in enumerate(product(range(3), repeat=2)):
        tile = Image.fromarray(stills[at * len(stills) // 9].numpy()).resize((width // 3, height // 3))
        backdrop.paste(tile, (column * tile.width, row * tile.height))
    x, y = (width - run.frame(0).shape[1]) // 2, (height - run.frame(0).shape[0]) // 2
    ground = as_frame(backdrop)

    def frame(index: int) -> Tensor:
        picture, own = ground.clone(), run.frame(index)
        picture[y : y + own.shape[0], x : x + own.shape[1]] = own
        return picture

    return Run(run.name, frame, run.truth + torch.tensor([x, y, 0, 0]))


def cut_away(run: Run, other: Run, skipped: int) -> Run:
    """Cut to `other` for 30 frames, then return to `run`, `skipped` frames on and five box widths away.

    `other` is moved and scaled so that its own target starts in the very place of ours. The frame is widened
    with grey to make room for the jump.
    """
    height, width, _ = run.frame(0).shape
    resume = min(CUT_START + skipped, len(run) - RETURN_LENGTH)
    shown = run.ordered(
        [*range(CUT_START), *[CUT_START - 1] * CUT_LENGTH, *range(resume, resume + RETURN_LENGTH)]
    )
    left, back = shown.truth[CUT_START - 1], shown.truth[CUT_START + CUT_LENGTH]
    jump = math.ceil(JUMP_WIDTHS * max(left[2], back[2]) + (left[0] - back[0]).clamp(min=0))
    theirs = other.truth[0]
    scale = float(theirs[2:].prod() / left[2:].prod()) ** 0.5
    x, y = (theirs[:2] + theirs[2:] / 2 - scale * (left[:2] + left[2:] / 2)).tolist()
    size, grey = (width + jump, height), (128, 128, 128)

    def frame(index: int) -> Tensor:
        if CUT_START <= index < CUT_START + CUT_LENGTH:
            picture = Image.fromarray(other.frame(index - CUT_START).numpy())
            matrix = (scale, 0, x, 0, scale, y)
            picture = picture.transform(
                size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=grey
            )
            return as_frame(np.array(picture))
        offset = 0 if index < CUT_START else jump
        return torch.nn.functional.pad(shown.frame(index), (0, 0, offset, jump - offset), value=grey[0])

    truth = shown.truth.clone()
    truth[CUT_START : CUT_START + CUT_LENGTH] = math.nan
    truth[CUT_START + CUT_LENGTH :, 0] += jump
    return Run(f"{run.name} to {other.name}", frame, truth)


def cut_pairs(sequences: Sequence[Run]) -> Iterator[tuple[Run, Run]]:
    """Each sequence with the next two, and each face with every other face."""
    for first, second in permutations(range(len(sequences)), 2):
        run, other = sequences[first], sequences[second]
        if (second - first) % len(sequences) <= 2 or (run.name in FACES and other.name in FACES):
            yield run, other
