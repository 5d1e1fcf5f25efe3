"""Random masks, sunglasses and blur on aligned face crops, for what has to learn how those look."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from gazesim.faces.reading.alignment import FRONTAL

Random = np.random.Generator


def _cloth(random: Random, side: int) -> Image.Image:
    """A colour of masks, or any other, with shading and sometimes a pattern."""
    usual = [(150, 195, 225), (235, 235, 235), (20, 20, 25), (120, 180, 170), (40, 50, 100)]
    colour = (
        random.choice(usual) + random.normal(0, 15, 3) if random.random() < 0.6 else random.uniform(0, 255, 3)
    )
    pixels = np.zeros((side, side, 3)) + colour
    for shape, strength in [
        ((3, 3), 22),
        ((random.integers(6, 24), 2), 12),
        ((16, 16), 30 * (random.random() < 0.2)),
    ]:
        layer = Image.fromarray(random.normal(0, random.uniform(0, strength), shape).astype(np.float32))
        pixels += np.asarray(layer.resize((side, side), Image.Resampling.BICUBIC))[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def masked(crop: Image.Image, random: Random) -> Image.Image:
    """`crop` with the nose and the mouth covered."""
    middle, half = 0.5 + random.normal(0, 0.05), random.uniform(0.27, 0.5)
    top, bottom = random.uniform(0.36, 0.54), random.uniform(0.86, 1.1)
    ears, jaw = top + random.uniform(0, 0.12) * (random.random() < 0.7), half * random.uniform(0.5, 1)
    right = [(0, top), (half, ears), (half, (ears + bottom) / 2), (jaw, bottom - 0.08), (jaw / 2, bottom)]
    outline = [*right, *((-x, y) for x, y in reversed(right))]
    shape = Image.new("L", crop.size)
    ImageDraw.Draw(shape).polygon([((middle + x) * crop.width, y * crop.width) for x, y in outline], 255)
    shape = shape.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.012) * crop.width))
    return Image.composite(_cloth(random, crop.width), crop, shape.rotate(random.normal(0, 5)))


def in_sunglasses(crop: Image.Image, random: Random) -> Image.Image:
    """`crop` with dark lenses over the eyes."""
    crop, colour = crop.copy(), tuple(random.integers(0, 50, 3).tolist())
    half = np.array([random.uniform(0.12, 0.2), random.uniform(0.07, 0.13)])
    for eye in np.array(FRONTAL[:2]) + 0.5 + random.normal(0, 0.02, 2):
        corners = np.concatenate([eye - half, eye + half]) * crop.width
        ImageDraw.Draw(crop).rounded_rectangle(corners.tolist(), half[1] * crop.width * 0.8, colour)
    return crop


def blurred(crop: Image.Image, random: Random) -> Image.Image:
    """`crop` as it would be from a face 22 to 40 px wide."""
    side = int(random.integers(26, 46))
    return crop.resize((side, side), Image.Resampling.BOX).resize(crop.size, Image.Resampling.BICUBIC)
