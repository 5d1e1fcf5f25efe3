"""Fitting the face score and its threshold to a set of known people."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gazesim.devices import in_float32
from gazesim.errors import InputError
from gazesim.faces.clips import FaceClip
from gazesim.faces.deciding.faces import Faces
from gazesim.faces.deciding.held_out import (
    GROUPS,
    MIN_GAIN,
    PEOPLE_PER_GROUP,
    HeldOut,
    fit_and_hold_out,
    stacked,
)
from gazesim.faces.deciding.metric import PoseMetric
from gazesim.faces.deciding.scorer import Scorer
from gazesim.faces.deciding.shipped import Shipped
from gazesim.faces.deciding.strangers import DEFAULT_RATE, Strangers, check_rate
from gazesim.faces.descriptors import Signature
from gazesim.faces.groups import Errors, Groups, errors_by_group
from gazesim.files.store import load_tensors, save_tensors
from gazesim.names import name_key
from gazesim.records import take_rows
from gazesim.similarity import Clips

KIND, VERSION = "calibration", 2
FILE_NAME = "calibration.safetensors"
# Faces on which the metric is fitted, at most. It has far fewer parameters than this many faces have values.
METRIC_FACES = 8000
# Two people to hold out as a wrong pair, and two for a background from which the nearest is left out.
MIN_PEOPLE = 4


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
    @in_float32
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
        shipped, fitted = Shipped.find(signature), []
        # Strong whitening suits one camera and many poses, and weak whitening photographs from anywhere.
        for shrink in (1, 5) if shipped else (1,):
            scorer, held = fit_and_hold_out(clips, owners, partial(_fit_scorer, shipped, score, shrink))
            plain_auc, stacked_auc = held.auc(), None
            if not shipped and (score == "stacked" or (not score and (plain_auc or 1) < 1 - MIN_GAIN)):
                scorer, held, stacked_auc = stacked(scorer, clips, held, always=bool(score))
            strangers = _strangers(held, far, len(numbers), shipped and shipped.strangers[scorer.score])
            accepted, same = held.scores >= strangers.threshold(far), held.same
            report = Report(
                len(numbers),
                len(clips),
                int((~same).sum()),
                int(same.sum()),
                float(accepted[~same].float().mean()),
                float((~accepted[same]).float().mean()) if same.any() else None,
                plain_auc,
                stacked_auc,
                errors_by_group(groups or {}, people, held.pairs, same, accepted),
            )
            if scorer.score == "distance" or (scorer.score == "normalised" and not shipped):
                scorer = replace(scorer, faces=take_rows(scorer.faces, slice(0)))
            fitted.append(cls(scorer, strangers, far, report, signature))
        return min(fitted, key=lambda own: own.report.false_rejects or 0)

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


def _fit_scorer(shipped: Shipped | None, score: str | None, shrink: float, faces: Faces) -> Scorer:
    features, pose, people = faces.thinned(METRIC_FACES)
    metric = PoseMetric.fit(shipped.base.scaled(features) if shipped else features, pose, people, shrink)
    if shipped:
        return shipped.scorer(score, metric).with_people(faces)
    unstacked = "normalised" if score in (None, "stacked") else str(score)
    return Scorer(unstacked, metric, take_rows(faces, slice(0))).with_people(faces)


def _strangers(held: HeldOut, far: float, people: int, shipped: Strangers | None) -> Strangers:
    wrong = held.scores[~held.same]
    if shipped is None:
        tested = min(people, GROUPS * PEOPLE_PER_GROUP)
        return Strangers.strictest(
            [Strangers.fit(own, far, tested) for own in (wrong, wrong + held.gain)], far
        )
    # People unlike the user's own must not pass more easily than they would without a calibration.
    counted = [float(own.quantile(1 - far)) for own in (wrong, wrong + held.gain)]
    return Strangers.through(max(shipped.threshold(far), *counted), far, shipped.deviation)
