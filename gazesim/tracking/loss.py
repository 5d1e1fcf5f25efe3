"""When a target counts as lost or found, and how far a frame is trusted for learning."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gazesim.appearance.base import Assessment
from gazesim.errors import InputError


@dataclass(frozen=True)
class LossRule:
    """Thresholds on the confidence, which is the appearance model's verdict smoothed over frames.

    A target is lost below `lose`; `lose=0` never gives one up. It is found again above `find` where it was
    last seen, or above `jump` anywhere in the frame, where there are many more chances to be wrong. It needs
    `jump` to last through a cut, too. Nothing is learned from a frame whose own verdict is under `lose`, and
    learning is in full from `sure`.
    """

    lose: float = 0.08
    find: float = 0.75
    sure: float = 0.25
    smoothing: float = 0.5
    jump: float = 0.85

    def __post_init__(self) -> None:
        if not (0 <= self.lose < min(self.find, self.sure, self.jump) and 0 <= self.smoothing < 1):
            raise InputError(f"{self} needs 0 <= lose < find, sure and jump, and 0 <= smoothing < 1.")

    def judge(
        self, assessment: Assessment, confidence: Tensor, lost: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The new confidence, lost flag and trust, from the last frame's `confidence` and `lost`; all [B]."""
        verdict = assessment.confidence
        # A geometric mean, so that one frame without the target outweighs many with it.
        confidence = verdict.clamp(min=1e-4).log().lerp(confidence.log(), self.smoothing).exp()
        lost = confidence < torch.where(lost, self.find, self.lose)
        if self.lose and assessment.cut is not None:
            gone = assessment.cut & (verdict < self.jump)
            confidence, lost = torch.where(gone, confidence.clamp(max=self.lose), confidence), lost | gone
        trust = ((verdict - self.lose) / (self.sure - self.lose)).clamp(0, 1) * ~lost
        return confidence, lost, trust
