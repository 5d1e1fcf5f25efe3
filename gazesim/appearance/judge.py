"""A judge that the tracker cannot teach its own mistakes: a linear SVM of the user's box against the rest.

Its positives are the first box, moved a little and mirrored. It learns only negatives later, from around the
boxes that were accepted, since a wrong box taken as a positive would vouch for itself ever after.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, grid_sample, normalize

from gazesim.geometry import cell_grid
from gazesim.lowlevel import upkeep_device
from gazesim.settings import Part, setting
from gazesim.svm import fit_svm


class JudgeState(NamedTuple):
    positives: Tensor  # [B, P, D]
    negatives: Tensor  # [B, R, N, D]: R rings of boxes, the first frame's and then the latest
    weight: Tensor  # [B, D]
    bias: Tensor  # [B]


class Judge(Part):
    """Scores a box by a window's features [B, C, G, G], pooled over a grid. Lengths are in half-boxes."""

    grid: int = setting(4, "A box is described by this many pooled cells along each side.", 1, 8)
    jitter: float = setting(0.15, "How far the positives are moved from the first box.")
    distance: float = setting(1.2, "How far the nearer negatives lie from the box; the others twice as far.")
    rings: int = setting(3, "Sets of negatives that are kept: the first frame's, and the latest.", 2, 16)
    every: int = setting(80, "Frames between refits on a new set.", 1)
    cost: float = setting(48.0, "The SVM's cost for each class as a whole.", strict=True)

    def setup(self) -> None:
        points, around = cell_grid(self.grid), cell_grid(3)[:, None] * 1.5
        ring = around[around.abs().amax((1, 2)) > 0.5] * self.distance
        both_ways = [around * self.jitter + points * torch.tensor([side, 1]) for side in (1, -1)]
        self.box = nn.Buffer(points[None], persistent=False)
        self.near = nn.Buffer(torch.cat(both_ways), persistent=False)
        self.far = nn.Buffer(torch.cat([ring, 2 * ring]) + points, persistent=False)

    def init(self, features: Tensor, reach: Tensor) -> JudgeState:
        """The judge of the targets at the middle of windows that are `reach` [B, 2] boxes wide."""
        positives, ring = (
            self._describe(features, at / reach[:, None, None]) for at in (self.near, self.far)
        )
        return self._fit(positives, ring[:, None].repeat(1, self.rings, 1, 1))

    def refit(self, state: JudgeState, features: Tensor, reach: Tensor) -> JudgeState:
        """The judge after the surroundings of accepted boxes, at the middle of `features`, join in."""
        ring = self._describe(features, self.far / reach[:, None, None])[:, None]
        return self._fit(
            state.positives, torch.cat([state.negatives[:, :1], state.negatives[:, 2:], ring], 1)
        )

    def forward(self, state: JudgeState, features: Tensor, offset: Tensor, reach: Tensor) -> Tensor:
        """The decision value [B] of the box at `offset` [B, 2] of the window: 1 if first, -1 if beside it."""
        rows = self._describe(features, offset[:, None, None] + self.box / reach[:, None, None])
        return torch.linalg.vecdot(rows[:, 0], state.weight) + state.bias

    def _describe(self, features: Tensor, points: Tensor) -> Tensor:
        rows = grid_sample(avg_pool2d(features, 2), points, padding_mode="border", align_corners=False)
        return normalize(rows.transpose(1, 2).flatten(2), dim=-1)

    def _fit(self, positives: Tensor, negatives: Tensor) -> JudgeState:
        place = upkeep_device(len(positives), positives.device)
        classes = {1: positives.to(place), -1: negatives.flatten(1, 2).to(place)}
        labels = torch.cat([torch.full_like(rows[..., 0], label) for label, rows in classes.items()], 1)
        shares = torch.cat([torch.full_like(rows[..., 0], 1 / rows.shape[1]) for rows in classes.values()], 1)
        model = fit_svm(
            torch.cat(list(classes.values()), 1), labels, self.cost, sample_weight=shares, tol=1e-2
        )
        return JudgeState(positives, negatives, model.weight.to(positives), model.bias.to(positives))
