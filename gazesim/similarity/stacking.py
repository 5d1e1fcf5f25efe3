"""Stacking: a linear SVM on several scores of a pair gives one score, whose sign is the verdict."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gazesim.errors import InputError
from gazesim.similarity.base import Similarity
from gazesim.similarity.clips import Clips
from gazesim.svm import LinearSVM, fit_svm


def fit_stack(scores: Tensor, same: Tensor) -> LinearSVM:
    """The SVM that tells `same` [P] from `scores` [P, K]; its `decision(scores)[0]` is the stacked score.

    The scores are standardised for the fit, so their units do not matter. With K = 1 this finds a threshold.
    """
    if same.shape != scores.shape[:1] or same.all() or not same.any():
        raise InputError("Stacking needs a label for each training pair, and both same and different pairs.")
    deviation, mean = torch.std_mean(scores.double(), 0, correction=0)
    deviation = torch.where(deviation > 0, deviation, 1)
    model = fit_svm(((scores - mean) / deviation)[None], torch.where(same.bool(), 1, -1))
    weight = model.weight / deviation
    return model._replace(weight=weight.to(scores.dtype), bias=(model.bias - weight @ mean).to(scores.dtype))


class Stacked(Similarity):
    """A weighted sum of `members`: their mean, until `stack` [K + 1] holds their weights and a bias."""

    def __init__(self, members: Sequence[Similarity], stack: Tensor | None = None) -> None:
        self.members, self.stack = list(members), stack

    def train(self, clips: Clips, pairs: Tensor, same: Tensor) -> "Stacked":
        """Learn the weights from `pairs` [P, 2] whose people are, or are not, the `same` [P]."""
        scores = torch.stack([member.score_pairs(clips, pairs) for member in self.members], 1)
        model = fit_stack(scores, torch.as_tensor(same, device=scores.device))
        self.stack = torch.cat([model.weight[0], model.bias])
        return self

    def sides(self, clips: Clips, pairs: Tensor) -> Tensor:
        return self._combine([member.sides(clips, pairs) for member in self.members])

    def score_all(self, gallery: Clips, probes: Clips, one_sided: bool = False) -> Tensor:
        return self._combine([member.score_all(gallery, probes, one_sided) for member in self.members])

    def _combine(self, parts: list[Tensor]) -> Tensor:
        scores = torch.stack(parts, 2)
        return scores.mean(2) if self.stack is None else scores @ self.stack[:-1] + self.stack[-1]
