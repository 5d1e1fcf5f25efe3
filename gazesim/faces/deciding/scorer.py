"""How alike two clips of faces are. `verify`, `identify`, `calibrate` and `evaluate faces` all ask here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gazesim.errors import InputError
from gazesim.faces.deciding.faces import NOBODY, Faces, pose_of
from gazesim.faces.deciding.metric import TURN, CentredDistance, PoseMetric, reliability
from gazesim.records import flatten, map_tensors
from gazesim.similarity import (
    MBGS,
    Background,
    Clips,
    MeanDistance,
    NormalisedDistance,
    Similarity,
    Stacked,
    SVMMinus,
)

SCORES = {
    "distance": "distance of means",
    "normalised": "normalised distance",
    "mbgs": "MBGS",
    "svm_minus": "SVM-minus",
    "stacked": "normalised distance, stacked with MBGS and SVM-minus",
}
MEMBERS = ("normalised", "mbgs", "svm_minus")


@dataclass(frozen=True, eq=False)
class Scorer(Similarity):
    """The `Similarity` that `score` names, on clips whose pose is in degrees, after `metric` corrects them.

    `faces` are the background, already corrected. Its people came in so many `sets`, and a clip may be of one
    person from each. `stack` [4] holds the weights of `MEMBERS` and a bias. `matched` and `cost` are MBGS's.
    """

    score: str
    metric: PoseMetric
    faces: Faces
    stack: Tensor | None = None
    sets: int = 0
    matched: int = 250
    cost: float = 1.0
    unit_length: bool = False  # whether descriptors are scaled to length 1 before the metric

    def __post_init__(self) -> None:
        check_score(self.score)

    @cached_property
    def similarity(self) -> Similarity:
        """What scores the corrected clips."""
        if self.score != "stacked":
            return self._member(self.score)
        return Stacked([self._member(name) for name in MEMBERS], self.stack)

    @property
    def method(self) -> str:
        """The score, in words."""
        return SCORES[self.score]

    @property
    def matches_strangers(self) -> bool:
        """Whether the background has faces of all kinds, and not only the user's own people."""
        return bool((self.faces.people == NOBODY).any())

    def sides(self, clips: Clips, pairs: Tensor) -> Tensor:
        used, pairs = pairs.unique(return_inverse=True)
        return self.similarity.sides(self.corrected(clips.select(used)), pairs)

    def scaled(self, features: Tensor) -> Tensor:
        """`features` [N, D] as the metric takes them."""
        return normalize(features) if self.unit_length else features

    def corrected(self, clips: Clips) -> Clips:
        """`clips` under the metric, with turned faces counting for less."""
        if self.score == "distance":
            return clips
        pose = pose_of(clips)
        return Clips(
            self.metric.correct(self.scaled(clips.features), pose),
            clips.lengths,
            pose / TURN,
            reliability(pose),
        )

    def member_scores(self, clips: Clips, pairs: Tensor) -> Tensor:
        """What the stack weighs [P, 3]."""
        return torch.stack([replace(self, score=name).score_pairs(clips, pairs) for name in MEMBERS], -1)

    def with_people(self, faces: Faces, most: int = 2500) -> "Scorer":
        """The scorer whose background also has up to `most` of `faces`, which are in order of person."""
        features, pose, people = faces.thinned(most)
        first = int(self.faces.people.max()) + 1 if len(self.faces.people) else 0
        added = Faces(
            self.metric.correct(self.scaled(features), pose),
            pose,
            first + people.unique(return_inverse=True)[1],
        )
        return replace(self, faces=self.faces.joined(added), sets=self.sets + 1)

    def to(self, device: torch.device) -> "Scorer":
        """The scorer on `device`."""
        metric = map_tensors(lambda tensor: tensor.to(device), self.metric)
        stack = None if self.stack is None else self.stack.to(device)
        return replace(self, metric=metric, faces=self.faces.to(device), stack=stack)

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Its tensors and its settings, for a file."""
        tensors = (
            flatten(self.metric, "scorer.metric")
            | flatten(self.faces, "scorer")
            | flatten(self.stack, "stack")
        )
        return tensors, {
            name: getattr(self, name) for name in ("score", "sets", "matched", "cost", "unit_length")
        }

    @classmethod
    def restored(cls, tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> "Scorer":
        """The inverse of `stored`."""
        metric = PoseMetric(*(tensors[f"scorer.metric.{part}"] for part in PoseMetric._fields))
        faces = Faces(*(tensors[f"scorer.{part}"] for part in Faces._fields))
        return cls(metric=metric, faces=faces, stack=tensors.get("stack"), **settings)

    @cached_property
    def _background(self) -> Background:
        features, pose, people = self.faces
        return Background(features, pose / TURN, people, self.sets)

    def _member(self, name: str) -> Similarity:
        if name == "distance":
            return MeanDistance()
        if name == "normalised":
            return (
                NormalisedDistance(self._background)
                if self.matches_strangers
                else CentredDistance(self.metric)
            )
        return (MBGS if name == "mbgs" else SVMMinus)(self._background, self.matched, self.cost)


def check_score(score: str) -> None:
    """Refuse a name that is no score's."""
    if score not in SCORES:
        raise InputError(f"Unknown score {score!r}. Choose from: {', '.join(SCORES)}.")
