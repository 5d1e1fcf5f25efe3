"""The success and precision plots of a tracking evaluation."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure


def threshold_plot(
    thresholds: np.ndarray, overall: np.ndarray, sequences: Sequence[np.ndarray], axis: str, title: str
) -> Figure:
    """The share of frames that meet each of `thresholds`: for the data set, and faintly for each sequence."""
    figure = Figure(figsize=(6, 4.5), layout="constrained")
    panel = figure.subplots()
    faint = panel.plot(thresholds, np.transpose(sequences), color="tab:gray", alpha=0.35, linewidth=0.7)
    bold = panel.plot(thresholds, overall, color="tab:blue", linewidth=2.5)
    panel.legend([bold[0], faint[0]], ["All sequences", "Each sequence"])
    panel.set(title=title, xlabel=axis, ylabel="Share of frames", xlim=thresholds[[0, -1]], ylim=(0, 1.02))
    panel.grid(alpha=0.3)
    return figure
