"""The probability that a box is on its target, as a fitted function of what the appearance model measured."""

from pathlib import Path

import torch
from torch import Tensor, nn

from gazesim.files.store import SHIPPED_WEIGHTS, load_tensors
from gazesim.settings import Part, setting, weights

KIND = "confidence"


def terms(cues: Tensor, usual: Tensor) -> Tensor:
    """The cues [B, C], their `usual` means on trusted frames, and the squares of their falls below those.

    The squares let a large fall count, even for a target whose usual values show that it is easy to follow.
    """
    return torch.cat([cues, usual, (usual - cues).relu().square()], -1)


class Confidence(Part):
    """sigmoid(w . terms + b).

    There are two sets of weights. One is for a box that was followed to its place. The other is for a box
    that has to be recognised, and reads only the cues that the tracker cannot teach.
    """

    file: str | Path | None = weights(None, "Weights from `scripts.fit_confidence`; null for the shipped.")
    first_frames: float = setting(5.0, "What is taken as usual at first has this many frames' weight.", 1)
    rate: float = setting(0.05, "The least share of what is usual that a trusted frame replaces.", 0, 1)

    def setup(self) -> None:
        fitted = load_tensors(self.file or SHIPPED_WEIGHTS / "confidence.safetensors", KIND)[0]
        self.weight, self.bias = nn.Buffer(fitted["weight"]), nn.Buffer(fitted["bias"])
        self.first_usual = nn.Buffer(fitted["first_usual"])

    def forward(self, cues: Tensor, usual: Tensor) -> Tensor:
        """The probabilities [B, 2] of a followed box and of one to recognise."""
        return nn.functional.linear(terms(cues, usual), self.weight, self.bias).sigmoid()
