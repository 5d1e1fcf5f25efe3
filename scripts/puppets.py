"""Training footage with exact boxes: jointed figures, cut from real pictures, that move over real video.

A few dozen real clips are too few shapes to learn extent from. These add as many as are wanted, together with
what goes wrong in real footage: occluders, look-alikes, blur, changing light, and boxes on a part of a thing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from torch import Tensor

from benchmarks.runs import Run

SIZE = np.array([256, 192])
TEXTURE = 64


def wander(random: np.random.Generator, frames: int, period: float) -> np.ndarray:
    """A smooth random curve [frames] that starts at 0 and swings by about 1."""
    periods, phases = period * random.uniform(0.5, 2, 3), random.uniform(0, 2 * np.pi, 3)
    curve = np.sin(2 * np.pi * np.arange(frames)[:, None] / periods + phases).sum(1) / 1.7
    return curve - curve[0]


def texture(random: np.random.Generator, clips: Sequence[Run]) -> Image.Image:
    """A square of real pixels, half of the time from a real target."""
    clip = clips[random.integers(len(clips))]
    index = int(random.integers(len(clip)))
    picture, box = Image.fromarray(clip.frame(index).numpy()), clip.truth[index].numpy()
    if random.random() < 0.5 or not box[2:].min() > 8:
        side = random.uniform(8, 100)
        box = np.array([*random.random(2) * (np.array(picture.size) - side), side, side])
    return picture.crop(np.append(box[:2], box[:2] + box[2:]).tolist()).resize(
        (TEXTURE, TEXTURE), Image.Resampling.BILINEAR
    )


@dataclass(eq=False)
class Limb:
    """A rounded patch. Its unit disc lies in frame t at `centres[t]` + (x, y) @ `axes[t]`."""

    patch: Image.Image
    outline: np.ndarray  # [P, 2]
    centres: np.ndarray  # [T, 2]
    axes: np.ndarray  # [T, 2, 2]

    def points(self) -> np.ndarray:
        """The outline [T, P, 2] in each frame."""
        return self.outline @ self.axes + self.centres[:, None]

    def draw(self, picture: Image.Image, index: int) -> None:
        half = np.abs(self.axes[index]).sum(0)
        corner = np.floor(self.centres[index] - half)
        inverse = np.linalg.inv(self.axes[index]).T * TEXTURE / 2
        matrix = np.column_stack([inverse, TEXTURE / 2 + inverse @ (corner - self.centres[index])])
        size = np.ceil(2 * half + 2).astype(int).tolist()
        window = self.patch.transform(size, Image.Transform.AFFINE, matrix.ravel(), Image.Resampling.BILINEAR)
        picture.paste(window, corner.astype(int).tolist(), window)


def puppet(
    random: np.random.Generator, skins: Sequence[Image.Image], path: np.ndarray, radius: float
) -> list[Limb]:
    """A body and its limbs, body first, which follow `path` [T, 2] while they swing, turn and grow."""
    frames, rigid = len(path), random.random() < 0.35

    def swing(most: float, period: float, deforms: bool = True) -> np.ndarray:
        return wander(random, frames, period) * most * random.random() * (0.1 if rigid and deforms else 1)

    def limb(centres: np.ndarray, angles: np.ndarray, lengths: np.ndarray) -> Limb:
        turns = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        rim = np.stack([np.cos(turns), np.sin(turns)], 1)
        outline = np.sign(rim) * np.abs(rim) ** random.uniform(0.4, 1.3) * 0.97
        outline *= 1 - random.uniform(0, 0.3) * random.random((8, 1)).repeat(3, 0)
        mask = Image.new("L", (TEXTURE, TEXTURE))
        ImageDraw.Draw(mask).polygon(((outline + 1) * TEXTURE / 2).ravel().tolist(), 255)
        patch = skins[random.integers(len(skins))].convert("RGBA")
        patch.putalpha(mask)
        turn = np.stack([np.cos(angles), np.sin(angles), -np.sin(angles), np.cos(angles)], 1)
        return Limb(patch, outline, centres, turn.reshape(-1, 2, 2) * lengths[..., None])

    angle = random.uniform(0, 2 * np.pi) * (random.random() < 0.5) + swing(1.3, 130)
    scale = radius * np.exp(swing(0.5, 150, deforms=False))
    stretch = np.exp((random.normal(0, 0.35) + swing(0.3, 110))[:, None] * [1, -1])
    body = limb(path, angle, scale[:, None] * stretch)
    limbs = [body]
    for _ in range(random.choice([0, 0, 1, 2, 3, 4, 5])):
        bearing = random.uniform(0, 2 * np.pi)
        joint = path + 0.7 * np.array([np.cos(bearing), np.sin(bearing)]) @ body.axes
        heading = angle + bearing + random.normal(0, 0.4) + swing(1.2, 45)
        length = scale * random.uniform(0.3, 0.8) * np.exp(swing(0.5, 60))
        centres = joint + 0.8 * length[:, None] * np.stack([np.cos(heading), np.sin(heading)], 1)
        limbs.append(limb(centres, heading, np.stack([length, scale * random.uniform(0.2, 0.7) ** 2], 1)))
    return limbs


def puppet_run(seed: int, clips: Sequence[Run], frames: int) -> Run:
    """A random scene, with pixels from `clips`."""
    random = np.random.default_rng(seed)
    radius = np.exp(random.uniform(np.log(4), np.log(30)))

    def curve(period: float) -> np.ndarray:
        return np.stack([wander(random, frames, period), wander(random, frames, period)], 1)

    def skins() -> list[Image.Image]:
        return [texture(random, clips) for _ in range(random.integers(1, 4))]

    path = SIZE / 2 + curve(random.uniform(25, 200)) * random.uniform(0, 42)
    own = skins()
    target = puppet(random, own, path, radius)
    layers, leaving = list(target), random.integers(frames // 3, frames) if random.random() < 0.08 else frames
    whole = list(target)
    if len(target) > 1 and random.random() < 0.3:
        target = target[:1]  # as a box on a face leaves out the shoulders
    for _ in range(random.choice([0, 0, 1, 2])):
        meeting = random.integers(frames // 4, frames)
        velocity = random.normal(0, 0.12 * radius, 2) * (np.arange(frames) - meeting)[:, None]
        passing = path[meeting] + random.normal(0, radius, 2) + velocity
        other = puppet(random, own if random.random() < 0.2 else skins(), passing, radius)
        layers = layers + other if random.random() < 0.5 else other + layers
    points = np.concatenate([limb.points() for limb in target], 1)
    low, high = points.min(1).clip(0, SIZE), points.max(1).clip(0, SIZE)
    if random.random() < 0.45:
        low, high = (end + random.normal(0, 0.09, 2) * (high - low) for end in (low, high))  # a careless box

    clip = clips[random.integers(len(clips))]
    start, playing = random.integers(len(clip)), random.random() < 0.6
    room = np.array(clip.frame(0).shape[1::-1])
    view = SIZE * (room / SIZE).min() * random.uniform(0.35, 0.85)
    pan = curve(100) * random.uniform(0, 40) * (random.random() < 0.4)
    corners = (random.uniform(0, room - view) + pan).clip(0, room - view)
    light = np.exp(wander(random, frames, 80) * 0.3 * random.random() ** 3)
    blur, grey, noise = random.uniform(0.2, 1.2), random.random() < 0.2, random.uniform(0, 3)
    grain = torch.from_numpy(random.normal(0, noise, (2 * SIZE[1], SIZE[0], 1)).round().astype(np.int16))

    def frame(index: int) -> Tensor:
        shown = len(clip) - 1 - abs((start + playing * index) % (2 * len(clip) - 2) - len(clip) + 1)
        window = (*corners[index], *(corners[index] + view))
        picture = Image.fromarray(clip.frame(shown).numpy())
        picture = picture.resize(SIZE.tolist(), Image.Resampling.BILINEAR, window)
        for limb in layers:
            if index < leaving or limb not in whole:
                limb.draw(picture, index)
        picture = ImageEnhance.Brightness(picture.filter(ImageFilter.BoxBlur(blur / 2))).enhance(light[index])
        pixels = torch.from_numpy(np.array(picture.convert("L").convert("RGB") if grey else picture))
        return (pixels + grain[index * 37 % SIZE[1] :][: SIZE[1]]).clamp(0, 255).byte()

    low[leaving:] = np.nan
    return Run(f"puppet {seed}", frame, torch.from_numpy(np.hstack([low, (high - low).clip(1)])).float())
