"""The background that comes with gazesim, which `scripts.fit_background` makes from FairFace.

Each of its faces is the mean of several people's descriptors, and so is nobody's.
"""

from dataclasses import replace
from typing import NamedTuple

from gazesim.faces.deciding.faces import Faces
from gazesim.faces.deciding.metric import PoseMetric
from gazesim.faces.deciding.scorer import Scorer
from gazesim.faces.deciding.strangers import Strangers
from gazesim.faces.descriptors import Signature
from gazesim.files.store import SHIPPED_WEIGHTS, load_tensors, save_tensors

KIND = "face background"
FILE = SHIPPED_WEIGHTS / "face_background.safetensors"


class Shipped(NamedTuple):
    """`base` holds the faces before any metric, and names the default score."""

    base: Scorer
    strangers: dict[str, Strangers]  # by score
    signature: Signature

    @classmethod
    def find(cls, signature: Signature | None) -> "Shipped | None":
        """The background for the descriptor of that `signature`, if there is one."""
        tensors, settings = load_tensors(FILE, KIND)
        own = Signature(settings["descriptor"], tensors["response"])
        if signature is None or not own.matches(signature):
            return None
        strangers = {score: Strangers(*law) for score, law in settings["strangers"].items()}
        return cls(Scorer.restored(tensors, settings["scorer"]), strangers, own)

    def save(self) -> None:
        """Replace the shipped file."""
        tensors, scorer = self.base.stored()
        settings = {"scorer": scorer, "strangers": self.strangers, "descriptor": self.signature.name}
        save_tensors(FILE, KIND, tensors | {"response": self.signature.response}, settings)

    def scorer(self, score: str | None = None, metric: PoseMetric | None = None) -> Scorer:
        """The scorer of that `score`, under the background's own metric or on the device of another."""
        metric = metric or self.base.metric
        base = self.base.to(metric.centre.device)
        features, pose, people = base.faces
        faces = Faces(metric.correct(features, pose), pose, people)
        return replace(base, score=score or base.score, metric=metric, faces=faces)
