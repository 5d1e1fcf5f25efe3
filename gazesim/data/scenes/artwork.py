"""The pictures that generated scenes are made of. Their numbers were chosen by eye."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw

# Sprites are drawn this high and then shrunk, which smooths their edges.
SPRITE_HEIGHT = 240
# Backdrops are smooth, so above this width they are drawn small and enlarged.
BACKDROP_WIDTH = 1280
GOLDEN_RATIO = 0.618


def landscape(width: int, height: int, random: np.random.Generator) -> Image.Image:
    """An evening sky with clouds, over five ranges of hills."""
    columns = min(width, BACKDROP_WIDTH)
    rows = max(2, round(height * columns / width))
    y, x = np.mgrid[0 : 1 : rows * 1j, 0 : 1 : columns * 1j].astype(np.float32)
    sky = [(38, 84, 160), (110, 160, 210), (245, 200, 170), (255, 190, 120)]
    picture = np.stack(
        [np.interp(y, [0, 0.3, 0.58, 0.75], channel) for channel in zip(*sky, strict=True)], -1
    )
    glow = np.exp(-np.hypot((x - 0.72) * columns / rows, y - 0.56) * 5)
    picture = _mix(picture, (255, 245, 205), 1.25 * glow)
    clouds = (_fractal(rows, columns, (6, 4), random) - 0.08) * 3.2 * np.clip(1.15 - 1.6 * y, 0, 1)
    picture = _mix(picture, (255, 244, 238), 0.85 * np.clip(clouds, 0, 1))
    for depth in np.linspace(0, 1, 5):
        ridge = 0.6 + 0.3 * depth + (0.16 - 0.06 * depth) * _fractal(1, columns, (1, 6), random)
        ground = np.array((150, 140, 180)) * (1 - depth) + np.array((22, 58, 62)) * depth
        ground = ground * (1 + (0.1 + 0.5 * depth) * _fractal(rows, columns, (24, 40), random)[..., None])
        misty = _mix(ground, (235, 200, 190), 2.2 * (y - ridge) * (1 - depth))
        picture = _mix(picture, misty, (y - ridge) * rows)
    return _to_image(picture).resize((width, height), Image.Resampling.BILINEAR)


def sand(width: int, height: int, random: np.random.Generator) -> Image.Image:
    """The floor of an arena."""
    shade = 1 + 0.16 * _fractal(height, width, (5, 7), random) + random.normal(0, 0.025, (height, width))
    return _to_image(shade[..., None] * (214, 196, 160))


def balloon(number: int, random: np.random.Generator) -> Image.Image:
    """A hot-air balloon in RGBA, whose colours and pattern set it apart from those of nearby numbers."""
    width = SPRITE_HEIGHT * 3 // 4
    y, x = np.mgrid[-1 : 1.62 : SPRITE_HEIGHT * 1j, -1 : 1 : width * 1j]
    radius = np.where(
        y < 0.45, np.sqrt(np.clip(1 - y**2, 1e-6, 1)), 0.893 - 0.55 * (y - 0.45) - 0.4 * (y - 0.45) ** 2
    )
    across = np.clip(x / np.maximum(radius, 1e-3), -1, 1)
    gore = (np.arcsin(across) / np.pi + 0.5) * random.integers(6, 10)
    zigzag = np.abs(gore % 1 - 0.5)
    band = np.floor(2.2 * (y + 1) + (number % 3 == 1) * 1.2 * zigzag)
    pattern = (np.floor(gore) * (number % 3 != 1) + band * (number % 3 != 0)).astype(int)
    hue = GOLDEN_RATIO * number + random.uniform(-0.03, 0.03)
    inks = 255 * np.array(
        [
            colorsys.hsv_to_rgb(hue % 1, 0.88, 0.92),
            (1, 0.97, 0.88),
            colorsys.hsv_to_rgb((hue + 0.12) % 1, 0.9, 1),
        ]
    )
    cloth = np.where(((np.abs(y - 0.72) < 0.1) | (y < -0.86))[..., None], 0.3 * inks[0], inks[pattern % 3])
    light = (0.62 + 0.34 * np.sqrt(1 - across**2) + 0.14 * across - 0.07 * y) * (1 - 0.7 * zigzag**3)
    inside = (np.abs(x) < radius) & (y < 1.2)
    sprite = _to_image(np.dstack([cloth * light[..., None], 255 * inside]))
    draw, middle, top = ImageDraw.Draw(sprite), width // 2, SPRITE_HEIGHT - 22
    for side in (-1, 1):
        draw.line([(middle + 22 * side, top - 18), (middle + 12 * side, top)], (60, 40, 30), 3)
    draw.rounded_rectangle((middle - 15, top, middle + 15, SPRITE_HEIGHT), 4, (130, 85, 45), (70, 45, 25), 3)
    return sprite


def beetle() -> Image.Image:
    """A ladybird from above in RGBA, heading up."""
    unit = SPRITE_HEIGHT / 24
    sprite = Image.new("RGBA", (20 * SPRITE_HEIGHT // 24, SPRITE_HEIGHT))
    draw, dark = ImageDraw.Draw(sprite), (28, 22, 22)

    def disc(x: float, y: float, across: float, down: float, ink: tuple[int, int, int]) -> None:
        draw.ellipse([unit * edge for edge in (10 + x - across, y - down, 10 + x + across, y + down)], ink)

    disc(0, 5, 5.5, 5, dark)
    disc(0, 14, 10, 10, (205, 48, 34))
    disc(0, 14, 0.35, 10, dark)
    for side in (-1, 1):
        disc(2.8 * side, 2.6, 1.1, 1.1, (240, 240, 230))
        for x, y, size in ((4, 9, 1.7), (6.5, 14.5, 2), (3, 19, 1.8)):
            disc(x * side, y, size, size, dark)
    return sprite


def _fractal(rows: int, columns: int, cells: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """Smooth noise [rows, columns] of about -1 to 1, with `cells` bumps down and across, and finer ones."""
    total = np.zeros((rows, columns), np.float32)
    for octave in range(5):
        coarse = random.uniform(-0.5, 0.5, (min(rows, cells[0] << octave), cells[1] << octave))
        layer = Image.fromarray(coarse.astype(np.float32)).resize((columns, rows), Image.Resampling.BICUBIC)
        total += np.asarray(layer) * 0.5**octave
    return total


def _mix(below: np.ndarray, above: np.ndarray | tuple[int, int, int], opacity: np.ndarray) -> np.ndarray:
    return below + (np.asarray(above) - below) * np.clip(opacity, 0, 1)[..., None]


def _to_image(values: np.ndarray) -> Image.Image:
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))
