"""Training curves."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure


def training_curves(rows: Sequence[Mapping[str, float]]) -> Figure:
    """A panel for each metric of `rows`, against their `step`."""
    names = [name for name in rows[0] if name != "step"]
    figure = Figure(figsize=(7, 1.6 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for panel, name in zip(panels, names, strict=True):
        panel.plot([row["step"] for row in rows], [row[name] for row in rows], marker=".", markersize=2)
        panel.set_title(name.replace("_", " ").capitalize(), loc="left", fontsize=10)
        panel.grid(alpha=0.3)
    panels[-1].set_xlabel("Step")
    return figure
