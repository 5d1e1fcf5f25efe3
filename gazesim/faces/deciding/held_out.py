"""Scoring a calibration's own people as strangers.

They are dealt into groups, and each two groups are scored by a model of the rest.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.errors import InputError
from gazesim.faces.deciding.faces import Faces
from gazesim.faces.deciding.scorer import Scorer
from gazesim.faces.reading.grouping import spread
from gazesim.metrics import roc
from gazesim.similarity import Clips, MeanDistance, fit_stack

# With five groups, each held-out model sees three fifths of the people.
GROUPS = 5
# Held-out people of a group, and clips of a person, at most. They give up to 16,000 wrong pairs for each two
# groups.
PEOPLE_PER_GROUP, CLIPS_PER_PERSON = 16, 8
# The stack is kept if it puts right this share of the misordered held-out pairs, and this much AUC.
MIN_SHARE, MIN_GAIN = 0.1, 0.002
# Pairs of each kind that train the stack, at most. It has three weights.
STACK_PAIRS = 600
# Only copies of one clip are this near. Such a wrong pair would set a threshold that nobody passes.
COPY_DISTANCE = 1e-4


class _Trial(NamedTuple):
    """Pairs of held-out clips, and the model of everybody else."""

    groups: set[int]
    scorer: Scorer
    pairs: Tensor
    same: Tensor


class HeldOut(NamedTuple):
    """The P pairs of all `trials`."""

    trials: list[_Trial]
    pairs: Tensor  # [P, 2]
    same: Tensor  # [P]
    scores: Tensor  # [P]
    # For each wrong pair, how much higher it scores on all that is known of its two people. A mean over many
    # sittings is nearer to strangers than a clip is, and the rate must hold for it too.
    gain: Tensor

    def auc(self) -> float | None:
        """Of the scores, if any pair matches."""
        return roc(self.scores.cpu().numpy(), self.same.cpu().numpy()).auc if self.same.any() else None


def fit_and_hold_out(clips: Clips, owners: Tensor, fit: Callable[[Faces], Scorer]) -> tuple[Scorer, HeldOut]:
    """The scorer that `fit` makes of `clips` of the people `owners` [C], and how it does on new people."""
    trials, faces = _hold_out(clips, owners, fit), Faces.of(clips, owners)
    pairs, same = torch.cat([own.pairs for own in trials]), torch.cat([own.same for own in trials])
    if (MeanDistance().score_pairs(clips, pairs[~same]) >= -COPY_DISTANCE).any():
        raise InputError("One clip is filed under two different names: give each clip to one person only.")
    scores, people = torch.cat([own.scorer.score_pairs(clips, own.pairs) for own in trials]), faces.clips()
    pooled = torch.cat([own.scorer.score_pairs(people, owners[own.pairs[~own.same]]) for own in trials])
    return fit(faces), HeldOut(trials, pairs, same, scores, pooled - scores[~same])


def stacked(
    scorer: Scorer, clips: Clips, held: HeldOut, always: bool
) -> tuple[Scorer, HeldOut, float | None]:
    """`scorer` and `held` with a fitted stack, if it helps or `always`; and the stack's AUC."""
    stack, scores = _try_stack(clips, held.trials)
    tried = held._replace(scores=scores)
    before, after = held.auc(), tried.auc()
    if stack is None or before is None or after is None:
        if always:
            raise InputError("To fit a stack, several people need two clips or more.")
        return scorer, held, None
    if always or after - before >= max(MIN_GAIN, MIN_SHARE * (1 - before)):
        return replace(scorer, score="stacked", stack=stack), tried._replace(gain=held.gain * stack[0]), after
    return scorer, held, after


def _hold_out(clips: Clips, owners: Tensor, fit: Callable[[Faces], Scorer]) -> list[_Trial]:
    # People with most clips first, because only they give matching pairs.
    tested = owners.bincount().argsort(descending=True, stable=True)[: GROUPS * PEOPLE_PER_GROUP].tolist()
    groups = [
        torch.cat(
            [spread((owners == person).nonzero()[:, 0], CLIPS_PER_PERSON) for person in tested[start::GROUPS]]
        )
        for start in range(min(GROUPS, len(tested)))
    ]
    trials = []
    for first, second in combinations(range(len(groups)), 2):
        held = torch.cat([groups[first], groups[second]])
        rest = ~torch.isin(owners, owners[held])
        # A group's matching pairs are tried once, beside the next group.
        turn = [own for own, other in ((first, second), (second, first)) if (own + 1) % len(groups) == other]
        within = torch.cat([held.new_zeros(0, 2), *(torch.combinations(groups[own]) for own in turn)])
        within = within[owners[within[:, 0]] == owners[within[:, 1]]]
        pairs = torch.cat([within, torch.cartesian_prod(groups[first], groups[second])])
        scorer = fit(Faces.of(clips.select(rest), owners[rest]))
        trials.append(_Trial({first, second}, scorer, pairs, owners[pairs[:, 0]] == owners[pairs[:, 1]]))
    return trials


def _try_stack(clips: Clips, trials: list[_Trial]) -> tuple[Tensor | None, Tensor]:
    """The stack of all trials, and each trial's scores under a stack that met none of its people."""
    parts = [trial.scorer.member_scores(clips, trial.pairs) for trial in trials]
    scores, same, stacked = torch.cat(parts), torch.cat([trial.same for trial in trials]), []
    for trial, own in zip(trials, parts, strict=True):
        unrelated = torch.cat(
            [torch.full_like(other.same, not other.groups & trial.groups) for other in trials]
        )
        stack = _fit_stack(scores[unrelated], same[unrelated])
        stacked.append(own[:, 0] if stack is None else own @ stack[:-1] + stack[-1])
    return _fit_stack(scores, same), torch.cat(stacked)


def _fit_stack(scores: Tensor, same: Tensor) -> Tensor | None:
    """Weights and bias [4] that leave the wrong pairs the mean and the deviation of their first score."""
    if min(int(same.sum()), int((~same).sum())) < scores.shape[1]:
        return None
    rows = torch.cat([spread(kind.nonzero()[:, 0], STACK_PAIRS) for kind in (same, ~same)])
    weight = fit_stack(scores[rows], same[rows]).weight[0]
    # Being nearer must never count against a pair, or a clip could fail against itself.
    weight[0].clamp_(min=0)
    wrong = scores[~same]
    weight = weight * wrong[:, 0].std() / (wrong @ weight).std()
    stack = torch.cat([weight, (wrong[:, 0] - wrong @ weight).mean()[None]])
    return stack if stack.isfinite().all() else None
