"""One-shot similarity (Fig. 1) and its multi-shot form (Fig. 2), in which a clip is its mean."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gazesim.errors import InputError
from gazesim.lowlevel import block_size
from gazesim.similarity.background import Background
from gazesim.similarity.base import ClipModels, LinearSimilarity
from gazesim.similarity.clips import Clips
from gazesim.similarity.matched import MBGS
from gazesim.similarity.stacking import Stacked

# The share of the covariance's largest eigenvalue that is added to its diagonal, as in the authors' code.
SHRINKAGE = 0.1
# Background sets of multi-shot OSS when it divides by yaw: frontal, and half and full profile on either side.
YAW_GROUPS = 5


class OneShotLDA(LinearSimilarity):
    """One side is v . (x2 - (x1 + mu) / 2), where v is S^-1 (x1 - mu) at unit length.

    mu and S are the background's mean and regularised covariance.
    """

    def __init__(self, background: Background) -> None:
        self.background = background

    def fit(self, clips: Clips) -> ClipModels:
        self.background.check(clips)
        features, mean = self.background.features, self.background.mean
        offsets = clips.means - mean
        if len(features) < features.shape[1]:
            # Woodbury's identity, up to a scale that the unit length removes.
            centred = features - mean
            directions = offsets - torch.cholesky_solve(centred @ offsets.T, self._factor).T @ centred
        else:
            directions = torch.cholesky_solve(offsets.T, self._factor).T
        weight = normalize(directions, dim=1, eps=torch.finfo(directions.dtype).tiny)
        return ClipModels(weight, -(weight * (clips.means + mean)).sum(1) / 2)

    @cached_property
    def _factor(self) -> Tensor:
        """The Cholesky factor of the regularised scatter, on the smaller of its two sides."""
        features, mean = self.background.features, self.background.mean
        if len(features) < features.shape[1]:
            scatter = (features - mean) @ (features - mean).T
        else:
            scatter = features.new_zeros(len(mean), len(mean))
            for block in features.split(block_size(mean.nbytes, mean.device)):
                scatter.addmm_((block - mean).T, block - mean)
        largest = torch.linalg.eigvalsh(scatter)[-1]
        scatter.diagonal().add_(torch.where(largest > 0, SHRINKAGE * largest, 1))
        return torch.linalg.cholesky(scatter)


class OneShotSVM(MBGS):
    """An SVM of the clip's mean, as its one positive example, against the whole background."""

    def __init__(self, background: Background, cost: float = 1.0) -> None:
        super().__init__(background, None, cost)

    def fit(self, clips: Clips) -> ClipModels:
        return super().fit(Clips(clips.means, torch.ones_like(clips.lengths)))


class MultiShot(Stacked):
    """A stack of one-shot LDA scores, one for each group of the background.

    `groups` [S] labels the background's frames, by person say. By default they are five equal ranges of yaw.
    """

    def __init__(self, background: Background, groups: Tensor | None = None) -> None:
        if groups is None:
            ranks = background.frames.require_pose()[:, 0].argsort(stable=True).argsort()
            groups = ranks * YAW_GROUPS // len(background)
        if groups.shape != (len(background),):
            raise InputError(
                f"groups must label the {len(background)} background frames, not {list(groups.shape)}."
            )
        super().__init__(
            [OneShotLDA(Background(background.features[groups == each])) for each in groups.unique()]
        )
