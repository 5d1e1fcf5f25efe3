"""Plots of one run: where the targets went, and what their gaze policies learned."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from gazesim.data.tracks import TrackRow
from gazesim.files.store import replacing
from gazesim.plotting.canvas import colour_of

# More panels or legend entries than this cannot be read.
MOST_TARGETS = 12
BACKDROP_SIDE = 1000
PANEL_COLUMNS = 4


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure`, whole or not at all."""
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)


def trajectories(
    paths: Mapping[int, Sequence[TrackRow]], backdrop: Tensor, names: Mapping[int, str]
) -> Figure:
    """Each target's path over the frame `backdrop` [H, W, 3], and its confidence over time."""
    height, width = backdrop.shape[:2]
    tall = min(max(8 * height / width, 2), 8)
    figure = Figure(figsize=(8.6, tall + 2.6), layout="constrained")
    above, below = figure.subplots(2, height_ratios=[tall, 1.6])
    picture = Image.fromarray(backdrop.numpy())
    picture.thumbnail((BACKDROP_SIDE, BACKDROP_SIDE))
    above.imshow(np.asarray(picture) // 3 * 2, extent=(0, width, height, 0))
    for target, rows in sorted(paths.items()):
        colour = np.array(colour_of(target)) / 255
        x, y = np.array([(math.nan, math.nan) if row.lost else row.centre for row in rows]).T
        # No line joins the two sides of a time in which the target was removed.
        steps = np.diff([row.frame for row in rows], prepend=rows[0].frame)
        x[steps > 2 * max(np.median(steps), 1)] = math.nan
        above.plot(x, y, color=colour, marker="o", markevery=[0], label=_label(target, names))
        below.plot([row.time for row in rows], [row.confidence for row in rows], color=0.8 * colour)
    above.set(xlabel="x (pixels)", ylabel="y (pixels)", xlim=(0, width), ylim=(height, 0))
    below.set(xlabel="Time (s)", ylabel="Confidence", ylim=(-0.03, 1.03))
    if 0 < len(paths) <= MOST_TARGETS:
        above.legend(loc="upper right", facecolor="black", labelcolor="white", framealpha=0.6)
    return figure


def reward_surfaces(
    surfaces: Mapping[int, Tensor], views: Mapping[int, Image.Image], names: Mapping[int, str]
) -> Figure:
    """Each target's learned reward [K, K] over its box, under a picture of what the box held."""
    shown = list(surfaces)[:MOST_TARGETS]
    columns, rows = min(len(shown), PANEL_COLUMNS), math.ceil(len(shown) / PANEL_COLUMNS)
    figure = Figure(figsize=(3.4 * columns + 0.3, 3 * rows + 0.4), layout="constrained")
    for at, target in enumerate(shown):
        panel, surface = figure.add_subplot(rows, columns, at + 1), surfaces[target].numpy()
        panel.imshow(views[target].convert("L"), cmap="gray", extent=(-1, 1, 1, -1))
        heat = panel.imshow(
            surface, cmap="inferno", alpha=0.65, extent=(-1, 1, 1, -1), interpolation="bicubic"
        )
        best = (np.array(np.unravel_index(surface.argmax(), surface.shape)) + 0.5) * 2 / len(surface) - 1
        panel.plot(best[1], best[0], "+", color="cyan", markersize=12, markeredgewidth=2)
        panel.set(title=_label(target, names), xticks=[-1, 0, 1], yticks=[-1, 0, 1])
        figure.colorbar(heat, shrink=0.75)
    figure.suptitle("Learned reward of each gaze")
    return figure


def _label(target: int, names: Mapping[int, str]) -> str:
    # Matplotlib reads $...$ as a formula, and leaves a label that starts with _ out of the legend.
    return f"{target}: {names[target]}".replace("$", r"\$") if target in names else f"Target {target}"
