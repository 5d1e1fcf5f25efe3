"""Videos of one moving digit among others, B at once, drawn frame by frame on the device.

The authors' form follows Bazzani et al. (2010): the target is painted last, over still distractors and noise,
so nothing covers it. In the hard form the distractors move, some pass in front, black fence posts hide all
that is behind them, and the noise falls on everything.
"""

import math
from collections.abc import Iterator

import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from gazesim.data.digits import DIGIT_SIZE, Digits
from gazesim.data.frames import Frames
from gazesim.errors import InputError

# The authors' set-up.
WIDTH, HEIGHT = 250, 200
FRAMES = 300
DISTRACTORS = 18
NOISE = 0.3  # Salt and pepper: of this share of the pixels, half turn black and half a random grey.

BOX = 20  # MNIST scales each digit to this size, and centres it in 28 pixels.
ROOM = torch.tensor([WIDTH, HEIGHT]) - DIGIT_SIZE  # For a digit's corner.
WAYPOINT_FRAMES = 55  # Between random waypoints, which gives their mean speed of about 2 px a frame.
# The authors drew each path by hand over the distractors, so that it meets "one or more partial occlusions".
# Here the distractors stay this far from the path instead: half a box.
CLEARANCE = DIGIT_SIZE / 2
PLACES_TRIED = 8 * DISTRACTORS  # A path and its clearance cover under half of the frame.
# The hard form, set so that a track is hard to keep but not hopeless: moving distractors, those of them that
# pass over the target, and a fence whose posts hide about a third of a digit.
MOVING, IN_FRONT = 9, 3
POST_WIDTH, POST_SPACING = 6, 80
# A training still's neighbours lie within 16 px. It is trimmed to what a glimpse from inside the box can see.
STILL_SIZE, STILL_TRIM = 60, 8
NOISE_SHIFTS = 2**20  # Each frame takes the noise from its own place in one long strip, which is drawn once.


class DigitVideos:
    """One video for each of `targets`, with distractors of the other classes drawn from `others`.

    Iterating gives the `Frames` of each moment, in grey, and can be repeated. `boxes` [T, B, 4] is the truth.
    The hard form can be `enlarged` by a whole factor. Its noise stays one pixel fine.
    """

    def __init__(
        self,
        targets: Digits,
        others: Digits,
        *,
        hard: bool = False,
        enlarged: int = 1,
        noise: float = NOISE,
        clearance: float = CLEARANCE,
        frames: int = FRAMES,
        seed: int = 0,
        device: str | torch.device = "cpu",
    ) -> None:
        if not 0 <= noise <= 1:
            raise InputError(f"The noise is a share of the pixels, from 0 to 1; got {noise}.")
        if not isinstance(frames, int) or frames < 2:
            raise InputError(f"A video needs a whole number of frames, at least 2; got {frames}.")
        if enlarged != 1 and not (hard and isinstance(enlarged, int) and enlarged > 1):
            raise InputError(f"Only hard videos can be enlarged, and by a whole factor; got {enlarged}.")
        generator = torch.Generator().manual_seed(seed % 2**63)
        batch = len(targets.labels)
        paths = _paths(batch * (1 + DISTRACTORS), frames, generator).view(frames, batch, -1, 2)
        if not hard:
            paths[0, :, 1:] = _still_places(paths[:, :, 0], clearance, generator)
        unlike = (others.labels != targets.labels.unsqueeze(1)).float()
        distractors = others.images[unlike.multinomial(DISTRACTORS, replacement=True, generator=generator)]
        # One that would start on the target is left out, so that the template shows one digit.
        clear = (paths[0, :, 1:] - paths[0, :, :1]).abs().amax(2) >= DIGIT_SIZE
        self.hard, self.enlarged = hard, enlarged
        self.paths, self.targets, self.labels = paths.to(device), targets.images.to(device), targets.labels
        self.distractors = (distractors * clear[..., None, None]).to(device)
        self.boxes = torch.nn.functional.pad(self.paths[:, :, 0] + (DIGIT_SIZE - BOX) / 2, (0, 2), value=BOX)
        self.boxes *= enlarged

        pixels = batch * HEIGHT * WIDTH * enlarged**2
        self.salt, self.spared = _noise((pixels + NOISE_SHIFTS,), noise, generator).to(device)
        self.shifts = torch.randperm(NOISE_SHIFTS, generator=generator)[
            torch.arange(frames) % NOISE_SHIFTS
        ].tolist()
        # The fence stands so that the first frame shows the whole target.
        offset = torch.arange(WIDTH) - paths[0, :, 0, :1] - (DIGIT_SIZE + POST_SPACING - POST_WIDTH) // 2
        self.unfenced = (offset % POST_SPACING >= POST_WIDTH).byte().unsqueeze(1).to(device)

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[Frames]:
        batch, device = len(self.targets), self.targets.device
        width, height = WIDTH * self.enlarged, HEIGHT * self.enlarged
        start = torch.arange(batch, device=device) * (height * width)
        size = torch.tensor([width, height], device=device).expand(batch, 2)
        still = torch.zeros(batch, HEIGHT, WIDTH, dtype=torch.uint8, device=device)
        if not self.hard:
            for number in range(DISTRACTORS):
                _paint(still, self.distractors[:, number], self.paths[0, :, 1 + number])
        empty = (still == 0).byte()
        for frame, shift in enumerate(self.shifts):
            salt, spared = (
                strip[shift:][: batch * height * width].view(batch, height, width)
                for strip in (self.salt, self.spared)
            )
            if self.hard:
                picture = salt.addcmul(self._hard_scene(still.clone(), frame), spared)
            else:
                picture = _paint(still.addcmul(salt, empty), self.targets, self.paths[frame, :, 0])
            yield Frames(picture.view(-1, 1), start, size)

    def _hard_scene(self, canvas: Tensor, frame: int) -> Tensor:
        corners = self.paths[frame]
        for number in range(IN_FRONT, MOVING):
            _paint(canvas, self.distractors[:, number], corners[:, 1 + number])
        _paint(canvas, self.targets, corners[:, 0])
        for number in range(IN_FRONT):
            _paint(canvas, self.distractors[:, number], corners[:, 1 + number])
        canvas *= self.unfenced
        if self.enlarged > 1:
            canvas = torch.stack([canvas] * self.enlarged, -1).flatten(2).repeat_interleave(self.enlarged, 1)
        return canvas


def cluttered_digits(images: Tensor, generator: torch.Generator, neighbours: int = 2) -> Tensor:
    """Stills [M, 44, 44] to train on: each of `images` in the middle, over noise and `neighbours` others."""
    count, middle = len(images), (STILL_SIZE - DIGIT_SIZE) // 2
    canvas = _noise((count, STILL_SIZE, STILL_SIZE), NOISE, generator)[0]
    for _ in range(neighbours):
        corners = torch.randint(2 * middle + 1, (count, 2), generator=generator)
        _paint(canvas, images[torch.randperm(count, generator=generator)], corners)
    return _paint(canvas, images, torch.full((count, 2), middle))[
        :, STILL_TRIM:-STILL_TRIM, STILL_TRIM:-STILL_TRIM
    ]


def _noise(shape: tuple[int, ...], share: float, generator: torch.Generator) -> Tensor:
    """Two uint8 layers [2, ...]: the greys that salt adds, and 1 where a pixel is spared."""
    draws, greys = torch.randint(256, (2, *shape), generator=generator, dtype=torch.uint8)
    draws = draws.short()
    return torch.stack([greys * (draws < round(128 * share)), (draws >= round(256 * share)).byte()])


def _squares(canvas: Tensor) -> Tensor:
    """A view [B, y, x, 28, 28] of every digit-sized square of `canvas` [B, H, W]."""
    return canvas.unfold(1, DIGIT_SIZE, 1).unfold(2, DIGIT_SIZE, 1)


def _places(corners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return torch.arange(len(corners), device=corners.device), corners[:, 1], corners[:, 0]


def _paint(canvas: Tensor, digits: Tensor, corners: Tensor) -> Tensor:
    """Put the strokes of `digits` [B, 28, 28] on `canvas` at `corners` [B, 2], in place."""
    squares, places = _squares(canvas), _places(corners)
    squares[places] = torch.where(digits > 0, digits, squares[places])
    return canvas


def _paths(count: int, frames: int, generator: torch.Generator) -> Tensor:
    """Whole-pixel corners [T, count, 2] along splines through random waypoints, inside the frame."""
    waypoints = torch.rand(math.ceil(frames / WAYPOINT_FRAMES) + 1, count, 2, generator=generator) * ROOM
    spline = CubicSpline(range(len(waypoints)), waypoints.numpy(), bc_type="natural")
    points = torch.from_numpy(spline(torch.arange(frames).numpy() / WAYPOINT_FRAMES))
    return points.round().long().clamp(torch.zeros_like(ROOM), ROOM)


def _still_places(path: Tensor, clearance: float, generator: torch.Generator) -> Tensor:
    """Random corners [B, 18, 2] for distractors, at least `clearance` pixels from all of `path` [T, B, 2]."""
    places = (torch.rand(path.shape[1], PLACES_TRIED, 2, generator=generator) * ROOM).round()
    distance = torch.cdist(places, path.transpose(0, 1).float()).amin(2)
    order = distance.clamp(max=clearance).argsort(dim=1, descending=True, stable=True)
    return places.take_along_dim(order[:, :DISTRACTORS, None], 1).long()
