"""ROC curves of the face similarities, and the faces of chosen pairs."""

from collections.abc import Mapping, Sequence

import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

from gazesim.metrics import ROC

FRAMES_SHOWN = 5


def roc_figure(curves: Mapping[str, ROC], title: str) -> Figure:
    """The curves, with the best first in the legend."""
    figure = Figure(figsize=(9, 6), layout="constrained")
    axes = figure.subplots()
    axes.set_prop_cycle(color=colormaps["tab20"](range(20)))
    for name, curve in sorted(curves.items(), key=lambda item: -item[1].auc):
        axes.plot(curve.false_accepts, curve.true_accepts, label=f"{name} ({curve.auc:.3f})")
    axes.set(xlabel="False accept rate", ylabel="True accept rate", xlim=(0, 1), ylim=(0, 1), aspect="equal")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", title="Method (AUC)")
    return figure


def pairs_figure(pairs: Sequence[tuple[str, Tensor, Tensor]]) -> Figure:
    """A row for each caption and its two clips of uint8 faces [T, H, W, 3], like the paper's Fig. 5."""
    figure = Figure(figsize=(11, 1.5 * len(pairs)), layout="constrained")
    for axes, (caption, *clips) in zip(figure.subplots(len(pairs), squeeze=False)[:, 0], pairs, strict=True):
        first, second = (clip[torch.linspace(0, len(clip) - 1, FRAMES_SHOWN).long()] for clip in clips)
        gap = torch.full_like(first[0, :, ::3], 255)
        axes.imshow(torch.cat([*first, gap, *second], 1).numpy())
        axes.set_title(caption, parse_math=False, fontsize=9)
        axes.set_axis_off()
    return figure
