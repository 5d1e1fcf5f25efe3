"""The tracker's view of a frame: box, particles, fovea, trail and status."""

import math
from collections import deque
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from gazesim.data.masks import Masks
from gazesim.data.tracks import TrackRow
from gazesim.data.video import VideoFrame
from gazesim.files.store import replacing
from gazesim.plotting.canvas import PALETTE, WARNING, Canvas, colour_of

TRAIL_FRAMES = 45
# The ring that marks the fovea, as a share of the box's mean side.
FOVEA_RADIUS = 0.2
WHITE = (255, 255, 255)


class Overlay:
    """Draws successive frames, and remembers the targets' trails between them."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self.names = names
        self._trails: dict[int, deque[tuple[float, float]]] = {}

    def draw(
        self,
        frame: VideoFrame,
        rows: list[TrackRow],
        particles: np.ndarray | None = None,
        masks: Masks | None = None,
    ) -> np.ndarray:
        """`frame` as uint8 RGB [H, W, 3], with its R `rows`, their `particles` [R, N, 2] and `masks`."""
        canvas = Canvas(frame.pixels)
        self._trails = {row.target: self._trails.get(row.target, deque(maxlen=TRAIL_FRAMES)) for row in rows}
        for row, mask in zip(rows, masks.paint(*canvas.image.size) if masks else (), strict=False):
            canvas.tint(mask, colour_of(row.target))
        for at, row in enumerate(rows):
            colour, trail = colour_of(row.target), self._trails[row.target]
            trail.append(row.centre)
            canvas.line(list(trail), colour, opacity=0.75)
            if not row.lost:
                if particles is not None:
                    canvas.dots(particles[at], colour, opacity=0.6)
                canvas.ring(row.gaze_x, row.gaze_y, FOVEA_RADIUS * math.sqrt(row.w * row.h), WHITE)
            status = "lost" if row.lost else f"{row.confidence:.0%}"
            canvas.box(
                row.box,
                WARNING if row.lost else colour,
                f"{self.names.get(row.target, row.target)}: {status}",
            )
        canvas.label(f"frame {frame.index}", 0, math.inf, PALETTE[-1])
        return canvas.pixels()


def save_masks(path: Path, frame: VideoFrame, rows: list[TrackRow], masks: Masks | None) -> None:
    """A PNG as DAVIS has them: 0 for the background, or a target's number plus 1, in 16 bits if need be."""
    height, width, _ = frame.pixels.shape
    labels = np.zeros((height, width), np.uint8 if all(row.target < 255 for row in rows) else np.uint16)
    for row, mask in zip(rows, masks.paint(width, height) if masks else (), strict=False):
        labels[mask.numpy()] = row.target + 1
    image = Image.fromarray(labels)
    if image.mode == "L":
        image.putpalette([0, 0, 0, *(value for target in range(255) for value in colour_of(target))])
    with replacing(path) as temporary:
        image.save(temporary)
