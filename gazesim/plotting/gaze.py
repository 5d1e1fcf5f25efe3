"""The figures of the gaze paper's experiments."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from gazesim.appearance.glimpse_sensor import BOX_UNITS, RINGS, TEMPLATE_UNITS

# In gazes, where the box spans -1 to 1 and y points down.
BOX_EXTENT = (-1, 1, 1, -1)
BORDER = TEMPLATE_UNITS / BOX_UNITS


class FaceRun(NamedTuple):
    """What the figure shows of one run on a face."""

    first: Tensor  # uint8 [H, W, 3]
    first_box: Tensor
    last: Tensor
    last_box: Tensor
    surface: Tensor  # [S, S]
    gazes: Tensor  # [T, 2]
    best: Tensor  # [2]
    view: Tensor  # [24, 24], the glimpse from `best`


def error_figure(results: Mapping[str, Mapping[str, Any]], paper: Mapping[str, float]) -> Figure:
    """For each part of `results`, each gaze's errors beside the `paper`'s mean, and its lost tracks."""
    figure = Figure(figsize=(4.6 * len(results) + 0.6, 7), layout="constrained")
    panels = figure.subplots(2, len(results), squeeze=False, sharex="col", sharey="row")
    for (part, gazes), (errors, losses) in zip(results.items(), panels.T, strict=True):
        for at, (gaze, result) in enumerate(gazes.items()):
            means = [digit["mean_error"] for digit in result["digits"].values()]
            errors.plot(
                at + np.linspace(-0.25, 0.25, len(means)), means, ".", color="0.6", label="Each digit"
            )
            errors.plot(at, result["mean_error"], "_", color="C0", markersize=24, mew=3, label="Mean")
            if gaze in paper and part not in ("hard", "wide"):
                errors.plot(at, paper[gaze], "D", color="C3", label="The paper's mean")
        errors.set(title=part, yscale="log")
        losses.bar_label(
            losses.bar(range(len(gazes)), [100 * result["lost_rate"] for result in gazes.values()])
        )
        losses.set_xticks(range(len(gazes)), list(gazes), rotation=40, ha="right")
    panels[0, 0].set_ylabel("Error (pixels)")
    panels[1, 0].set(ylabel="Tracks lost (%)", ylim=(0, 108))
    handles, labels = panels[0, 0].get_legend_handles_labels()
    entries = dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=len(entries))
    return figure


def success_figure(results: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> Figure:
    """Success rates by prior, kernel and length scale: the mean, and a bar from worst digit to best."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True)
    for panel, (prior, kernels) in zip(panels, results.items(), strict=True):
        for number, (kernel, lengths) in enumerate(kernels.items()):
            rates = np.array([result["digits"] for result in lengths.values()])
            places = np.arange(len(rates)) + 0.2 * (number - (len(kernels) - 1) / 2)
            panel.vlines(places, rates.min(1), rates.max(1), color=f"C{number}")
            panel.plot(places, rates.mean(1), "o", color=f"C{number}", label=kernel)
            panel.set_xticks(range(len(rates)), list(lengths))
        panel.set(
            title=f"{prior} prior", xlabel="Length scale at the prior's centre (pixels)", ylim=(0, 1.05)
        )
    panels[0].set_ylabel("Share of tracks kept")
    panels[0].legend(loc="lower left")
    return figure


def surfaces_figure(digits: Tensor, surfaces: Tensor, best: Tensor, views: Tensor) -> Figure:
    """`digits` [C, 28, 28] under `surfaces` [C, S, S] and each run's `best` gaze [C, R, 2], above `views`."""
    figure = Figure(figsize=(1.5 * len(digits), 3.4), layout="constrained")
    for at, (above, below) in enumerate(
        figure.subplots(2, len(digits), subplot_kw={"xticks": [], "yticks": []}).T
    ):
        above.imshow(digits[at].numpy(), cmap="gray", extent=(-BORDER, BORDER, BORDER, -BORDER))
        _draw_surface(above, surfaces[at])
        above.plot(*best[at].T, "+", color="cyan")
        below.imshow(views[at].numpy(), cmap="gray", vmin=0, vmax=1)
    figure.suptitle("Learned reward and each run's best fixation, above the glimpse from their average")
    return figure


def faces_figure(runs: Mapping[str, FaceRun]) -> Figure:
    """A row for each video: its last frame, the best fixation, the surface and fixations, the glimpse."""
    figure = Figure(figsize=(10.5, 2.5 * len(runs) + 0.3), layout="constrained")
    panels = figure.subplots(len(runs), 4, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for (name, run), (frame, template, surface, glimpse) in zip(runs.items(), panels, strict=True):
        frame.imshow(run.last.numpy())
        frame.set_ylabel(name, parse_math=False)
        x, y, width, height = run.last_box.tolist()
        frame.add_patch(Rectangle((x, y), width, height, fill=False, color="lime"))
        x, y, width, height = run.first_box.tolist()
        rows, columns = run.first.shape[:2]
        extent = (
            -2 * x / width - 1,
            2 * (columns - x) / width - 1,
            2 * (rows - y) / height - 1,
            -2 * y / height - 1,
        )
        for panel in (template, surface):
            panel.imshow(run.first.numpy(), extent=extent)
            panel.set(xlim=(-BORDER, BORDER), ylim=(BORDER, -BORDER))
        for _, outer, _ in RINGS:
            half = outer / BOX_UNITS
            template.add_patch(
                Rectangle(tuple((run.best - half).tolist()), 2 * half, 2 * half, fill=False, color="cyan")
            )
        _draw_surface(surface, run.surface)
        surface.plot(*run.gazes.T, ".", color="white", markersize=3)
        glimpse.imshow(run.view.numpy(), cmap="gray")
    for panel, title in zip(
        panels[0], ("Last frame", "Best fixation", "Reward, fixations", "Glimpse"), strict=True
    ):
        panel.set_title(title)
    return figure


def _draw_surface(panel: Axes, surface: Tensor) -> None:
    panel.imshow(surface.numpy(), cmap="inferno", alpha=0.65, extent=BOX_EXTENT)
    panel.set(xlim=(-BORDER, BORDER), ylim=(BORDER, -BORDER))
