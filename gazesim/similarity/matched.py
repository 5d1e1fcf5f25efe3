"""Scores from an SVM that separates a clip from background frames: MBGS (Fig. 3) and SVM-minus (Fig. 4).

As in the authors' code, the SVM has libsvm's bias and a confidence is its raw decision value.
"""

import torch
from torch import Tensor

from gazesim.lowlevel import batch_size
from gazesim.similarity.background import MATCHED_FRAMES, Background
from gazesim.similarity.base import ClipModels, LinearSimilarity
from gazesim.similarity.clips import Clips, gather, similar_lengths
from gazesim.svm import LinearSVM, fit_svm, fit_svm_minus

# A background of up to this many times the matched frames is shared.
SHARED_UP_TO = 6
# What each problem keeps for a shared row: its label, weight, mask and the like.
SHARED_ROW_BYTES = 128


class MBGS(LinearSimilarity):
    """Matched background similarity: an SVM of the clip against its `matched` nearest background frames.

    With `matched=None` it is against the whole background.
    """

    def __init__(
        self, background: Background, matched: int | None = MATCHED_FRAMES, cost: float = 1.0
    ) -> None:
        self.background, self.matched, self.cost = background, matched, cost

    def fit(self, clips: Clips) -> ClipModels:
        self.background.check(clips)
        matches = None if self.matched is None else self.background.match(clips, self.matched)
        # A small background is shared by all problems, under a mask, which costs less than copying its
        # matches.
        copied = matches is not None and len(self.background) > SHARED_UP_TO * matches.shape[1]
        negatives = matches.shape[1] if matches is not None and copied else len(self.background)
        frame_bytes = self.background.features[0].nbytes
        extra = negatives if copied else negatives * SHARED_ROW_BYTES // frame_bytes
        models = ClipModels(torch.zeros_like(clips.means), torch.zeros_like(clips.means[:, 0]))
        for group in similar_lengths(clips.lengths, batch_size(frame_bytes, clips.lengths.device), extra):
            frames, real = clips.padded(group)
            own = None if matches is None else matches[group]
            used = real.new_ones(len(group), negatives)
            if own is not None and not copied:
                used, own = torch.zeros_like(used).scatter_(1, own, True), None
            mask = torch.cat([real, used], 1)
            labels = torch.where(torch.arange(mask.shape[1], device=mask.device) < real.shape[1], 1, -1)
            model = self._train(clips, frames, own, labels, mask)
            models.weight[group], models.bias[group] = model.weight, model.bias
        return models

    def _train(
        self, clips: Clips, frames: Tensor, matches: Tensor | None, labels: Tensor, mask: Tensor
    ) -> LinearSVM:
        x, shared = _join(clips.features, frames, self.background.features, matches)
        return fit_svm(x, labels, self.cost, mask=mask, shared=shared)


class SVMMinus(MBGS):
    """MBGS whose SVM may not covary with one that sees only head pose."""

    def __init__(
        self,
        background: Background,
        matched: int | None = MATCHED_FRAMES,
        cost: float = 1.0,
        lambda_pos: float = 1.0,
        lambda_neg: float = 1.0,
    ) -> None:
        super().__init__(background, matched, cost)
        self.lambdas = (lambda_pos, lambda_neg)

    def _train(
        self, clips: Clips, frames: Tensor, matches: Tensor | None, labels: Tensor, mask: Tensor
    ) -> LinearSVM:
        x, shared = _join(clips.features, frames, self.background.features, matches)
        pose, shared_pose = _join(
            clips.require_pose(), frames, self.background.frames.require_pose(), matches
        )
        return fit_svm_minus(
            x, labels, pose, *self.lambdas, self.cost, shared=shared, shared_privileged=shared_pose, mask=mask
        )


def _join(
    own: Tensor, frames: Tensor, background: Tensor, matches: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Each problem's own rows, and the rows that all share."""
    if matches is None:
        return gather(own, frames), background
    return torch.cat([gather(own, frames), gather(background, matches)], 1), None
