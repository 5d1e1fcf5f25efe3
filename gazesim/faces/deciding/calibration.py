"""Fitting the face score and its threshold to a set of known people.

Every choice is made on held-out people. They are dealt into groups, and each two groups are scored by a model
of the rest, so that every wrong pair is met as strangers would be.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gazesim.errors import InputError
from gazesim.faces.clips import FaceClip
from gazesim.faces.deciding.faces import Faces
from gazesim.faces.deciding.metric import PoseMetric
from gazesim.faces.deciding.scorer import Scorer
from gazesim.faces.deciding.shipped import Shipped
from gazesim.faces.deciding.strangers import DEFAULT_RATE, Strangers, check_rate
from gazesim.faces.descriptors import Signature
from gazesim.faces.groups import Errors, Groups, errors_by_group
from gazesim.faces.reading.grouping import spread
from gazesim.files.store import load_tensors, save_tensors
from gazesim.metrics import roc
from gazesim.names import name_key
from gazesim.records import take_rows
from gazesim.similarity import Clips, MeanDistance, fit_stack

KIND, VERSION = "calibration", 2
FILE_NAME = "calibration.safetensors"
# Faces on which the metric is fitted, at most. It has far fewer parameters than this many faces have values.
METRIC_FACES = 8000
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
    stacked_auc: float | None  # also None where no stack was fitted
    groups: Errors = field(default_factory=dict)


class _Trial(NamedTuple):
    """Pairs of held-out clips, and the model of everybody else."""

    groups: set[int]
    scorer: Scorer
    pairs: Tensor
    same: Tensor


@dataclass(frozen=True)
class Calibration:
    """A `scorer` fitted to the user's people, and how `strangers` fare under it."""

    scorer: Scorer
    strangers: Strangers
    far: float
    report: Report
    signature: Signature | None = None

    @classmethod
    @torch.no_grad()
    def fit(
        cls,
        clips: Clips,
        people: Sequence[str],
        far: float = DEFAULT_RATE,
        signature: Signature | None = None,
        score: str | None = None,
        groups: Groups | None = None,
    ) -> "Calibration":
        """From `clips`, whose pose is in degrees, and the name of each one's person.

        The people join the background that is shipped for the descriptor of that `signature`. Where there is
        none they are the background, and a stack is fitted to them if it helps and no `score` is named.
        """
        check_rate(far)
        names = [name_key(name) for name in people]
        numbers = {name: number for number, name in enumerate(sorted(set(names)))}
        check_people(len(numbers))
        owners = torch.tensor([numbers[name] for name in names], device=clips.lengths.device)
        shipped = Shipped.find(signature)
        trials = _hold_out(clips, owners, partial(_fit_scorer, shipped, score))
        pairs, same = torch.cat([own.pairs for own in trials]), torch.cat([own.same for own in trials])
        if (MeanDistance().score_pairs(clips, pairs[~same]) >= -COPY_DISTANCE).any():
            raise InputError(
                "One clip is filed under two different names: give each clip to one person only."
            )
        scorer = _fit_scorer(shipped, score, Faces.of(clips, owners))
        scores = torch.cat([own.scorer.score_pairs(clips, own.pairs) for own in trials])
        # A mean over many sittings is nearer to strangers than a clip is, and the rate must hold for it too.
        gain = _pooled_scores(clips, owners, trials) - scores[~same]
        plain_auc, stacked_auc = _auc(scores, same) if same.any() else None, None
        if not shipped and (score == "stacked" or (not score and (plain_auc or 1) < 1 - MIN_GAIN)):
            stack, stacked = _try_stack(clips, trials)
            if stack is not None and plain_auc is not None:
                stacked_auc = _auc(stacked, same)
                if score or stacked_auc - plain_auc >= max(MIN_GAIN, MIN_SHARE * (1 - plain_auc)):
                    scorer, scores, gain = (
                        replace(scorer, score="stacked", stack=stack),
                        stacked,
                        gain * stack[0],
                    )
            elif score:
                raise InputError("To fit a stack, several people need two clips or more.")

        tested = min(len(numbers), GROUPS * PEOPLE_PER_GROUP)
        laws = [Strangers.fit(wrong, far, tested) for wrong in (scores[~same], scores[~same] + gain)]
        # People unlike the user's own must not pass more easily than they would without a calibration.
        strangers = Strangers.strictest(laws + ([shipped.strangers[scorer.score]] if shipped else []), far)
        accepted = scores >= strangers.threshold(far)
        errors = (
            float(accepted[~same].float().mean()),
            float((~accepted[same]).float().mean()) if same.any() else None,
        )
        counts = len(numbers), len(clips), int((~same).sum()), int(same.sum())
        by_group = errors_by_group(groups or {}, people, pairs, same, accepted)
        if scorer.score == "distance" or (scorer.score == "normalised" and not shipped):
            scorer = replace(scorer, faces=take_rows(scorer.faces, slice(0)))
        return cls(
            scorer, strangers, far, Report(*counts, *errors, plain_auc, stacked_auc, by_group), signature
        )

    @property
    def threshold(self) -> float:
        """The score at which wrong pairs pass at the rate `far`."""
        return self.strangers.threshold(self.far)

    @property
    def method(self) -> str:
        """The score, in words."""
        return self.scorer.method + ", corrected for pose" * (self.scorer.score != "distance")

    def score_pairs(self, clips: Clips, pairs: Tensor) -> Tensor:
        """The scores [P] of `pairs` [P, 2] of `clips`, to be held against `threshold`."""
        return self.scorer.score_pairs(clips, pairs)

    def to(self, device: torch.device) -> "Calibration":
        """The calibration on `device`."""
        return replace(self, scorer=self.scorer.to(device))

    def save(self, path: str | Path) -> None:
        """Store the calibration, for its owner's eyes only. It holds no names, but may hold descriptors."""
        tensors, scorer = self.scorer.stored()
        settings = {
            "scorer": scorer,
            "strangers": self.strangers,
            "far": self.far,
            "report": asdict(self.report),
        }
        if self.signature:
            tensors["response"], settings["descriptor"] = self.signature.response, self.signature.name
        save_tensors(path, KIND, tensors, settings, VERSION, private=True)

    @classmethod
    def load(cls, path: str | Path) -> "Calibration":
        """A stored calibration, on the CPU, from its file or the folder that `gazesim calibrate` wrote."""
        tensors, settings = load_tensors(
            Path(path, FILE_NAME) if Path(path).is_dir() else path, KIND, VERSION
        )
        if "numbers" in settings:
            tensors, settings = _from_version_1(tensors, settings)
        signature = Signature(settings["descriptor"], tensors["response"]) if "response" in tensors else None
        scorer, strangers = Scorer.restored(tensors, settings["scorer"]), Strangers(*settings["strangers"])
        return cls(scorer, strangers, settings["far"], Report(**settings["report"]), signature)


def _from_version_1(tensors: dict[str, Tensor], settings: Any) -> tuple[dict[str, Tensor], Any]:
    """Version 1 has no shipped background. Its score was -exp(-s) of today's s, and its stack gave -s."""
    threshold, _, deviation, far = settings["numbers"]
    if stacked := "stack" in tensors:
        tensors["stack"] = tensors["stack"] * torch.tensor([1, -1, -1, -1])
    scorer = {"score": "stacked" if stacked else "normalised", "sets": 1}
    strangers = Strangers.through(-math.log(-threshold), far, deviation)
    return tensors, settings | {"scorer": scorer, "strangers": strangers, "far": far}


def as_clips(clips: Sequence[FaceClip]) -> Clips:
    """The descriptors and poses of `clips`, as the similarities take them."""
    return Clips.of([clip.features for clip in clips], [clip.pose for clip in clips])


def check_people(count: int) -> None:
    """Refuse too few people to hold any out."""
    if count < MIN_PEOPLE:
        raise InputError(
            f"A calibration needs usable clips of at least {MIN_PEOPLE} people, and has {count}."
        )


def _fit_scorer(shipped: Shipped | None, score: str | None, faces: Faces) -> Scorer:
    features, pose, people = faces.thinned(METRIC_FACES)
    metric = PoseMetric.fit(shipped.base.scaled(features) if shipped else features, pose, people)
    if shipped:
        return shipped.scorer(score, metric).with_people(faces)
    unstacked = "normalised" if score in (None, "stacked") else str(score)
    return Scorer(unstacked, metric, take_rows(faces, slice(0))).with_people(faces)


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


def _pooled_scores(clips: Clips, owners: Tensor, trials: list[_Trial]) -> Tensor:
    """For each wrong pair of the trials, the score between all that is known of its two people."""
    people = Faces.of(clips, owners).clips()
    return torch.cat([own.scorer.score_pairs(people, owners[own.pairs[~own.same]]) for own in trials])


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


def _auc(scores: Tensor, same: Tensor) -> float:
    return roc(scores.cpu().numpy(), same.cpu().numpy()).auc
