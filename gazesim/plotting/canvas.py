"""Drawing boxes, marks and labels on a frame, at a weight that suits its size."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

Colour = tuple[int, int, int]

# Bright enough to carry black text. Red is kept for a lost target.
PALETTE: tuple[Colour, ...] = (
    (60, 230, 120),
    (255, 214, 10),
    (70, 215, 255),
    (255, 140, 225),
    (255, 165, 60),
    (190, 165, 255),
    (200, 245, 90),
    (245, 245, 245),
)
WARNING: Colour = (255, 85, 75)
# Lines are one pixel wide for each this many pixels of the frame's shorter side.
PIXELS_PER_LINE = 240


def colour_of(target: int) -> Colour:
    """The colour that stands for a target in every video and plot."""
    return PALETTE[target % len(PALETTE)]


class Canvas:
    """A copy of a uint8 RGB frame [H, W, 3] to draw on. Positions are frame pixels."""

    def __init__(self, pixels: Tensor) -> None:
        self.image = Image.fromarray(pixels.cpu().numpy())
        self.weight = max(1, round(min(self.image.size) / PIXELS_PER_LINE))
        self._draw = ImageDraw.Draw(self.image, "RGBA")
        self._font = _font(7 + 4 * self.weight)

    def box(self, box: Sequence[float], colour: Colour, label: str = "") -> None:
        """Outline x, y, w, h, with `label` above it."""
        x, y, width, height = box
        corners = (x, y, x + max(width - 1, 0), y + max(height - 1, 0))
        self._draw.rectangle(corners, outline=colour, width=self.weight)
        if label:
            self.label(label, x, y, colour)

    def label(self, text: str, x: float, y: float, colour: Colour) -> None:
        """Plain text on a plate whose lower left corner is at x, y, or as near as keeps it in the frame."""
        text = f" {' '.join(text.split())} "
        width, height = self._font.getlength(text), 1.35 * self._font.size
        x, y = max(0, min(x, self.image.width - width)), min(max(y, height), self.image.height)
        self._draw.rectangle((x, y - height, x + width, y), fill=colour)
        self._draw.text((x, y - height / 2), text, "black", self._font, anchor="lm")

    def line(self, points: Sequence[tuple[float, float]], colour: Colour, opacity: float = 1) -> None:
        """Join `points`."""
        self._draw.line(points, (*colour, round(255 * opacity)), self.weight)

    def ring(self, x: float, y: float, radius: float, colour: Colour) -> None:
        """A circle, edged in black so that it shows on any ground."""
        for ink, grow in (("black", 1), (colour, 0)):
            reach = radius + grow
            bounds = (x - reach, y - reach, x + reach, y + reach)
            self._draw.ellipse(bounds, outline=ink, width=self.weight + 2 * grow)

    def dots(self, points: np.ndarray, colour: Colour, opacity: float = 1) -> None:
        """A small square at each of `points` [N, 2]."""
        offsets = np.indices((self.weight, self.weight)).reshape(2, -1).T - self.weight // 2
        self._draw.point((points[:, None] + offsets).ravel().tolist(), (*colour, round(255 * opacity)))

    def tint(self, mask: Tensor, colour: Colour, opacity: float = 0.4) -> None:
        """Colour the pixels where `mask` [H, W] is true."""
        self.image.paste(colour, mask=Image.fromarray(mask.numpy() * np.uint8(255 * opacity)))

    def pixels(self) -> np.ndarray:
        """The drawing, as uint8 RGB [H, W, 3]."""
        return np.asarray(self.image)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font has no accents.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
