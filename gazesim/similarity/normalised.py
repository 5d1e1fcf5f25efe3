"""The matched background at its plainest: a distance, measured against how near strangers come."""

import torch
from torch import Tensor

from gazesim.similarity.background import Background
from gazesim.similarity.base import Similarity
from gazesim.similarity.baselines import row_distances
from gazesim.similarity.clips import Clips

# Keeps the logarithm finite for a clip that is compared with itself.
MIN_DISTANCE = 1e-6


class NormalisedDistance(Similarity):
    """Minus the log of the distance between two clips' means, over their distances from the background.

    Faces of a kind that a descriptor tells apart poorly lie close to each other, but also to the `nearest`
    people of the background, so the ratio is much the same for every kind. A mean of varied faces lies
    nearer to strangers than one face does, so the share `spread` of each clip's variance is put back.
    """

    def __init__(self, background: Background, nearest: int = 6, spread: float = 0.3) -> None:
        self.background, self.nearest, self.spread = background, nearest, spread

    def sides(self, clips: Clips, pairs: Tensor) -> Tensor:
        self.background.check(clips)
        slack = self.spread * clips.average((clips.features - clips.means[clips.owner]).square()).sum(-1)
        cohort = self.background.distances(clips).square()
        cohort = cohort.topk(min(self.nearest, cohort.shape[1]), largest=False).values.mean(-1) + slack
        squares = row_distances(clips.means, pairs).square() + slack[pairs].sum(-1)
        return torch.log(cohort[pairs] / squares.clamp(min=MIN_DISTANCE**2)[:, None]) / 2
