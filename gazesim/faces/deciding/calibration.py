"""Fitting the face score and its threshold to a set of known people.

Every choice is made on held-out people. They are dealt into groups, and each two groups are scored by a model
of the rest, so that every wrong pair is met as strangers would be.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.errors import InputError
from gazesim.faces.clips import FaceClip
from gazesim.faces.deciding.metric import PoseMetric
from gazesim.faces.deciding.scorer import Scorer
from gazesim.faces.deciding.thresholds import check_rate, threshold_for
from gazesim.faces.descriptors import Signature
from gazesim.faces.reading.grouping import spread
from gazesim.files.store import load_tensors, save_tensors
from gazesim.metrics import roc
from gazesim.records import flatten, map_tensors
from gazesim.similarity import Clips, fit_stack

KIND = "calibration"
FILE_NAME = "calibration.safetensors"
DEFAULT_FALSE_ACCEPT_RATE = 0.001
# Two people to hold out as a wrong pair, and two for a background from which the nearest is left out.
MIN_PEOPLE = 4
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


@dataclass(frozen=True)
class Report:
    """What a calibration was fitted on, and how it did on held-out people."""

    people: int
    clips: int
    wrong_pairs: int
    matching_pairs: int
    false_accepts: float
    false_rejects: float | None  # None, like the AUCs, unless somebody has two clips
    plain_auc: float | None
    stacked_auc: float | None  # also None where the plain score left the stack nothing to gain


class _Trial(NamedTuple):
    """Pairs of held-out clips, and the model of everybody else."""

    groups: set[int]
    scorer: Scorer
    pairs: Tensor
    same: Tensor


@dataclass(frozen=True)
class Calibration:
    """A score that is minus a distance, and the `threshold` at which wrong pairs pass at the rate `far`.

    The plain distance is that of `PoseMetric`. `stack`, where it helps, is the weights and the bias [4] that
    make a better log distance from the plain one, MBGS and SVM-minus.
    """

    scorer: Scorer
    stack: Tensor | None
    threshold: float
    plain_threshold: float
    log_spread: float  # the deviation of the plain log distance between strangers
    far: float
    report: Report
    signature: Signature | None = None

    @classmethod
    @torch.no_grad()
    def fit(
        cls,
        clips: Clips,
        people: Sequence[str],
        far: float = DEFAULT_FALSE_ACCEPT_RATE,
        signature: Signature | None = None,
    ) -> "Calibration":
        """From `clips`, whose pose is in degrees, and the name of each one's person."""
        check_rate(far)
        check_people(len(set(people)))
        numbers = {name: number for number, name in enumerate(sorted(set(people)))}
        owners = torch.tensor([numbers[name] for name in people], device=clips.lengths.device)
        trials = _hold_out(clips, owners)
        same = torch.cat([trial.same for trial in trials])
        plain = logs = torch.cat([trial.scorer.log_distances(clips, trial.pairs) for trial in trials])
        if (plain[~same] <= math.log(COPY_DISTANCE)).any():
            raise InputError(
                "One clip is filed under two different names: give each clip to one person only."
            )
        stack, stacked_auc, plain_auc = None, None, _auc(plain, same) if same.any() else None
        if plain_auc is not None and plain_auc < 1 - MIN_GAIN:
            weights, stacked = _try_stack(clips, trials, plain)
            stacked_auc = None if weights is None else _auc(stacked, same)
            if stacked_auc and stacked_auc - plain_auc >= max(MIN_GAIN, MIN_SHARE * (1 - plain_auc)):
                stack, logs = weights, stacked

        # A mean over many sittings is nearer to strangers than a clip is, and the rate must hold for it too.
        shift = _pooled_log_distances(clips, owners, trials) - plain[~same]
        plain_threshold = _threshold(plain[~same], shift, far, len(numbers))
        threshold = _threshold(logs[~same], shift * (1 if stack is None else stack[0]), far, len(numbers))
        accepted = (logs <= math.log(-threshold)).float()
        errors = float(accepted[~same].mean()), float(1 - accepted[same].mean()) if same.any() else None
        report = Report(
            len(numbers), len(clips), int((~same).sum()), int(same.sum()), *errors, plain_auc, stacked_auc
        )
        scorer = Scorer.fit(clips, owners)
        scorer = scorer.without_background() if stack is None else scorer
        return cls(
            scorer, stack, threshold, plain_threshold, float(plain[~same].std()), far, report, signature
        )

    @property
    def metric(self) -> PoseMetric:
        """The map under which the plain distance is taken."""
        return self.scorer.metric

    @property
    def method(self) -> str:
        """The score, in words."""
        return "pose-corrected distance" + ("" if self.stack is None else ", stacked with MBGS and SVM-minus")

    def plain_scores(self, clips: Clips, pairs: Tensor) -> Tensor:
        """The scores [P] of `pairs` [P, 2] of `clips` without MBGS and SVM-minus."""
        return -self.scorer.log_distances(clips, pairs).exp()

    def score_pairs(self, clips: Clips, pairs: Tensor) -> Tensor:
        """The scores [P] of `pairs` [P, 2] of `clips`, to be held against `threshold`."""
        if self.stack is None:
            return self.plain_scores(clips, pairs)
        scores = [self.scorer.log_distances(clips, pairs), self.scorer.background_scores(clips, pairs)]
        return -_apply(self.stack, torch.column_stack(scores)).exp()

    def to(self, device: torch.device) -> "Calibration":
        """The calibration on `device`."""
        stack = None if self.stack is None else self.stack.to(device)
        return replace(self, scorer=map_tensors(lambda tensor: tensor.to(device), self.scorer), stack=stack)

    def save(self, path: str | Path) -> None:
        """Store the calibration. It holds no names, and descriptors of faces only if it stacks."""
        optional = {"stack": self.stack, "response": self.signature and self.signature.response}
        tensors = flatten(self.scorer, "scorer") | {
            name: own for name, own in optional.items() if own is not None
        }
        settings = {
            "numbers": [self.threshold, self.plain_threshold, self.log_spread, self.far],
            "report": asdict(self.report),
            "descriptor": self.signature and self.signature.name,
        }
        save_tensors(path, KIND, tensors, settings)

    @classmethod
    def load(cls, path: str | Path) -> "Calibration":
        """A stored calibration, on the CPU, from its file or the folder that `gazesim calibrate` wrote."""
        tensors, settings = load_tensors(Path(path, FILE_NAME) if Path(path).is_dir() else path, KIND)
        metric = PoseMetric(*(tensors[f"scorer.metric.{part}"] for part in PoseMetric._fields))
        scorer = Scorer(metric, *(tensors[f"scorer.{part}"] for part in Scorer._fields[1:]))
        signature = Signature(settings["descriptor"], tensors["response"]) if "response" in tensors else None
        threshold, plain, log_spread, far = settings["numbers"]
        return cls(
            scorer,
            tensors.get("stack"),
            threshold,
            plain,
            log_spread,
            far,
            Report(**settings["report"]),
            signature,
        )


def as_clips(clips: Sequence[FaceClip]) -> Clips:
    """The descriptors and poses of `clips`, as the similarities take them."""
    return Clips.of([clip.features for clip in clips], [clip.pose for clip in clips])


def check_people(count: int) -> None:
    """Refuse too few people to hold any out."""
    if count < MIN_PEOPLE:
        raise InputError(
            f"A calibration needs usable clips of at least {MIN_PEOPLE} people, and has {count}."
        )


def _hold_out(clips: Clips, owners: Tensor) -> list[_Trial]:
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
        scorer = Scorer.fit(clips.select(rest), owners[rest])
        trials.append(_Trial({first, second}, scorer, pairs, owners[pairs[:, 0]] == owners[pairs[:, 1]]))
    return trials


def _pooled_log_distances(clips: Clips, owners: Tensor, trials: list[_Trial]) -> Tensor:
    """For each wrong pair of the trials, the log distance between all that is known of its two people."""
    ordered = clips.select(owners.argsort(stable=True))
    people = Clips(ordered.features, owners[clips.owner].bincount(), ordered.pose)
    return torch.cat([own.scorer.log_distances(people, owners[own.pairs[~own.same]]) for own in trials])


def _threshold(wrong: Tensor, shift: Tensor, far: float, people: int) -> float:
    tested = min(people, GROUPS * PEOPLE_PER_GROUP)
    return max(threshold_for(wrong, far, tested), threshold_for(wrong + shift, far, tested))


def _try_stack(clips: Clips, trials: list[_Trial], plain: Tensor) -> tuple[Tensor | None, Tensor]:
    """The stack of all trials, and each trial's log distances under a stack that met none of its people."""
    others = torch.cat([trial.scorer.background_scores(clips, trial.pairs) for trial in trials])
    scores, same = torch.column_stack([plain, others]), torch.cat([trial.same for trial in trials])
    sizes, logs = [len(trial.same) for trial in trials], []
    for trial, own in zip(trials, scores.split(sizes), strict=True):
        unrelated = torch.cat(
            [torch.full_like(other.same, not other.groups & trial.groups) for other in trials]
        )
        stack = _fit_stack(scores[unrelated], same[unrelated])
        logs.append(own[:, 0] if stack is None else _apply(stack, own))
    return _fit_stack(scores, same), torch.cat(logs)


def _fit_stack(scores: Tensor, same: Tensor) -> Tensor | None:
    """Weights and bias [4] that leave the wrong pairs' log distances their mean and deviation."""
    if min(int(same.sum()), int((~same).sum())) < scores.shape[1]:
        return None
    rows = torch.cat([spread(kind.nonzero()[:, 0], STACK_PAIRS) for kind in (same, ~same)])
    weight = -fit_stack(scores[rows], same[rows]).weight[0]
    # Being nearer must never count against a pair, or a clip could fail against itself.
    weight[0].clamp_(min=0)
    wrong = scores[~same]
    weight = weight * wrong[:, 0].std() / (wrong @ weight).std()
    stack = torch.cat([weight, (wrong[:, 0] - wrong @ weight).mean()[None]])
    return stack if stack.isfinite().all() else None


def _apply(stack: Tensor, scores: Tensor) -> Tensor:
    return scores @ stack[:-1] + stack[-1]


def _auc(log_distances: Tensor, same: Tensor) -> float:
    return roc(-log_distances.cpu().numpy(), same.cpu().numpy()).auc
