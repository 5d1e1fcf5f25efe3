"""Generated scenes with true boxes, for the demo, tests and benchmarks. Frames are drawn when asked for."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gazesim.data.frames import as_frame, check_frame_size
from gazesim.data.scenes import artwork
from gazesim.geometry import as_boxes, to_boxes, to_poses

# Frames that a balloon takes to drift out and back, at least and at most.
DRIFT_PERIODS = (170, 260)
# A balloon's height as a share of its own part of the sky, and how far that swells and shrinks in log units.
BALLOON_SHARE = 0.36
SWELL = 0.18
SWAY_RADIANS = 0.07
BEETLE_SHARE = 0.12


class Scene:
    """B sprites that follow `poses` [T, B, 5] over a backdrop. Later sprites cover earlier ones.

    `scene[t]` is a uint8 frame [H, W, 3], iterating gives all T, and `boxes` [T, B, 4] is the truth.
    """

    def __init__(self, backdrop: Image.Image, sprites: Sequence[Image.Image], poses: np.ndarray) -> None:
        self.backdrop, self.poses = backdrop, poses
        self.boxes = to_boxes(torch.from_numpy(poses).float())
        sizes = np.ceil(np.exp(poses[..., 2:4].max(0))).astype(int).tolist()
        self.sprites = [
            sprite.resize(size, Image.Resampling.LANCZOS) for sprite, size in zip(sprites, sizes, strict=True)
        ]

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, index: int) -> Tensor:
        picture = self.backdrop.copy()
        for sprite, pose in zip(self.sprites, self.poses[index].tolist(), strict=True):
            _paste(picture, sprite, *pose)
        return as_frame(picture)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def starting_at(self, box: Sequence[float]) -> "Scene":
        """The same scene, with the first sprite's path moved and scaled so that it begins at `box`."""
        poses = self.poses.copy()
        poses[:, 0] += to_poses(as_boxes(box))[0].numpy() - poses[0, 0]
        # A path that would now leave the frame is shortened.
        start, half = poses[0, 0, :2].copy(), np.exp(poses[:, 0, 2:4]).max(0) / 2
        room = np.minimum(start - half, self.backdrop.size - start - half).clip(min=0)
        travel = poses[:, 0, :2] - start
        poses[:, 0, :2] = start + travel * np.minimum(1, room / np.abs(travel).max(0).clip(min=1))
        return Scene(self.backdrop, self.sprites, poses)

    def save(self, path: str | Path) -> None:
        """Write the scene as an MP4 file."""
        # Here, so that benchmarks can draw scenes on a machine without a video codec.
        from gazesim.data.video.writer import write_video

        with write_video(path) as write:
            for frame in self:
                write(frame)


def balloons(
    frames: int = 240, width: int = 640, height: int = 360, targets: int = 3, seed: int = 0
) -> Scene:
    """Balloons that drift, sway and swell over hills. Each keeps to its own part of the sky."""
    check_frame_size(width, height)
    random = np.random.default_rng(seed % 2**32)
    # The grid whose cells hold the largest balloons.
    columns = max(
        range(1, targets + 1), key=lambda count: min(1.5 * width / count, height / math.ceil(targets / count))
    )
    cell = np.array([width / columns, height / math.ceil(targets / columns)])
    homes = (np.stack(np.divmod(np.arange(targets), columns)[::-1], -1) + 0.5) * cell
    size = BALLOON_SHARE * min(1.5 * cell[0], cell[1]) * random.uniform(0.75, 1, (targets, 1)) * (0.75, 1)
    periods, phases = random.uniform(*DRIFT_PERIODS, (targets, 4)), random.random((targets, 4))
    waves = np.sin(2 * np.pi * (np.arange(frames)[:, None, None] / (periods * (0.6, 1, 1, 0.3)) + phases))
    room = np.minimum((cell - size * math.exp(SWELL)) / 2, 2 * size)
    centres, log_sizes = homes + 0.95 * room * waves[..., :2], np.log(size) + SWELL * waves[..., 2:3]
    poses = np.concatenate([centres, log_sizes, SWAY_RADIANS * waves[..., 3:]], -1)
    sprites = [artwork.balloon(number, random) for number in range(targets)]
    return Scene(artwork.landscape(width, height, random), sprites, poses)


def crossing(
    frames: int = 120, width: int = 480, height: int = 360, seed: int = 0, turning: bool = False
) -> Scene:
    """Three identical beetles whose curved paths meet near the middle, where they walk over each other.

    With `turning` each faces the way it walks, which is a clue to which is which. Without it there is none.
    """
    check_frame_size(width, height)
    random = np.random.default_rng(seed % 2**32)
    side = min(width, height)
    size = BEETLE_SHARE * side * np.array([5 / 6, 1])
    bearings = random.uniform(0, 2 * np.pi) + 2 * np.pi * np.arange(3) / 3 + random.uniform(-0.5, 0.5, 3)
    progress = np.linspace(-1, 1, frames)[:, None] + random.uniform(-0.08, 0.08, 3)
    sideways = random.uniform(-0.25, 0.25, 3) * progress**2 + random.uniform(-0.08, 0.08, 3)
    paths = (progress + 1j * sideways) * np.exp(1j * bearings) * side * random.uniform(0.3, 0.38, 3)
    angles = np.angle(np.gradient(paths, axis=0) * 1j) if turning else np.zeros(paths.shape)
    fields = [paths.real + width / 2, paths.imag + height / 2, *np.log(size), angles]
    poses = np.stack(np.broadcast_arrays(*fields), -1)
    return Scene(artwork.sand(width, height, random), [artwork.beetle()] * 3, poses)


def _paste(
    picture: Image.Image,
    sprite: Image.Image,
    x: float,
    y: float,
    log_width: float,
    log_height: float,
    angle: float,
) -> None:
    size = np.exp([log_width, log_height])
    reach = math.ceil(math.hypot(*size) / 2) + 1
    left, top = int(x) - reach, int(y) - reach
    cos, sin = math.cos(angle), math.sin(angle)
    to_sprite = np.array([[cos, sin], [-sin, cos]]) * (sprite.size / size)[:, None]
    offset = np.array(sprite.size) / 2 - to_sprite @ (x - left, y - top)
    matrix = np.column_stack([to_sprite, offset]).ravel().tolist()
    window = sprite.transform(
        (2 * reach, 2 * reach), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    )
    picture.paste(window, (left, top), window)
