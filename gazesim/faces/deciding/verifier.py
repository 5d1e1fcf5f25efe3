"""Deciding whether two clips show the same person."""

from pathlib import Path
from typing import NamedTuple

import torch

from gazesim.devices import in_float32
from gazesim.faces.clips import FaceClip, FaceReader, Source
from gazesim.faces.deciding.calibration import Calibration, as_clips
from gazesim.faces.deciding.rule import choose_rule, open_calibration


class Verdict(NamedTuple):
    """`same` is whether `score` reaches `threshold`. `a` and `b` hold the faces that were compared."""

    same: bool
    score: float
    threshold: float
    a: FaceClip
    b: FaceClip
    chance: float | None  # that a stranger scores as high; None under a threshold set by hand
    unsure: bool  # the score is so near the threshold that other pictures could well turn the verdict

    def __bool__(self) -> bool:
        # A tuple is always true, and `if verifier.verify(a, b):` must not accept everybody.
        return self.same


class Verifier:
    """Compares clips against a background, so that strangers pass at the rate `far` whatever their looks.

    `far` is by default 0.001, or the `calibration`'s own. `score` names another score than the default.
    """

    @in_float32
    def __init__(
        self,
        calibration: Calibration | str | Path | None = None,
        reader: FaceReader | None = None,
        far: float | None = None,
        score: str | None = None,
    ) -> None:
        self.reader = reader or FaceReader()
        self.calibration = open_calibration(calibration, self.reader)
        self.rule = choose_rule(self.reader, self.calibration, far, score)
        self.threshold = self.rule.threshold()

    @torch.no_grad()
    @in_float32
    def verify(self, a: Source | FaceClip, b: Source | FaceClip) -> Verdict:
        """The verdict on two clips. Raises `NoFaceError` if either shows no face that can be judged."""
        first, second, rule = self.reader.read(a), self.reader.read(b), self.rule
        score = float(rule.scorer.score_pairs(as_clips([first, second]), torch.tensor([[0, 1]])))
        chance = rule.strangers.chance(score) if rule.measured else None
        return Verdict(
            score >= self.threshold, score, self.threshold, first, second, chance, rule.is_unsure(score)
        )
