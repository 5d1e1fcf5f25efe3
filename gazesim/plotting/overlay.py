"""The tracker's view of a frame: box, particles, fovea, trail and status."""

import math
from collections import deque
from collections.abc import Mapping

import numpy as np

from gazesim.data.tracks import TrackRow
from gazesim.data.video import VideoFrame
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
        self, frame: VideoFrame, rows: list[TrackRow], particles: np.ndarray | None = None
    ) -> np.ndarray:
        """`frame` as uint8 RGB [H, W, 3], with its R `rows` and their `particles` [R, N, 2] drawn on."""
        canvas = Canvas(frame.pixels)
        self._trails = {row.target: self._trails.get(row.target, deque(maxlen=TRAIL_FRAMES)) for row in rows}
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
