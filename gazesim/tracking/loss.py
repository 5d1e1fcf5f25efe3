"""When a target counts as lost or found, and how far a frame is trusted for learning."""

from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.appearance.base import Assessment
from gazesim.errors import InputError
from gazesim.settings import Part, setting
from gazesim.tracking.state import TrackState


class Standing(NamedTuple):
    """How B tracks stand after a frame. All are [B]."""

    confidence: Tensor
    lost: Tensor
    doubted: Tensor  # lost, or may have let go of the target
    trust: Tensor  # from 0 to 1: how far the frame may be learned from


class LossRule(Part):
    """Thresholds on the confidence, which is the appearance model's verdict smoothed over frames."""

    lose: float = setting(0.008, "A target is lost below this. With 0 it never is.", 0, 1)
    find: float = setting(0.75, "It is found again near its last box if it is recognised this surely.", 0, 1)
    sure: float = setting(0.07, "Learning slows below this verdict.", 0, 1, strict=True)
    smoothing: float = setting(0.5, "The last step's share of the log confidence.", 0, 0.999)
    jump: float = setting(0.83, "The recognition that finds it anywhere else in the frame.", 0, 1)
    outlast: float = setting(0.72, "The same at a cut, and after a sudden loss or a leap.", 0, 1)
    doubt: float = setting(0.33, "Doubt begins at a verdict of this share of the confidence.", 0, 1)
    lose_among: float = setting(0.1, "Among look-alikes it is lost below this, before it takes theirs.", 0, 1)

    def setup(self) -> None:
        if self.lose >= min(self.find, self.jump):
            raise InputError(f"LossRule's lose, {self.lose}, must be below its find and jump.")

    def bar(self, doubted: Tensor, missing: Tensor) -> Tensor:
        """The recognition [B] that a search needs, for targets in doubt and lost for so many frames.

        One that leapt or vanished at a stroke is likely to be near, or to be back. One that faded has more
        often left, and what resembles it is then somebody else.
        """
        return torch.where((missing == 0) | (missing == doubted), min(self.outlast, self.jump), self.jump)

    def forward(self, state: TrackState, assessment: Assessment, cut: Tensor, rivalled: Tensor) -> Standing:
        """From a frame's `assessment`, whether it is a `cut` [B], and which targets have look-alikes [B]."""
        verdict = assessment.confidence
        recognition = verdict if assessment.recognition is None else assessment.recognition
        # A verdict that sinks slowly is more often a target that is changing, so doubt begins with a fall.
        fallen = verdict < self.doubt * torch.where(state.doubted > 0, 1, state.confidence)
        # Where the target was not followed to this place, it has to be recognised.
        verdict = torch.where(state.lost, recognition, verdict).clamp(min=1e-6)
        # A geometric mean, so that one frame without the target outweighs many with it. A fall shows at once.
        confidence = verdict.log().lerp(state.confidence.log(), self.smoothing).exp()
        confidence = torch.where(fallen & (state.doubted == 0), confidence.minimum(verdict), confidence)
        lost = confidence < torch.where(state.lost, self.find, self.lose)
        if self.lose:
            gone = cut & (recognition < self.outlast)
            lost = lost | gone | (rivalled & (confidence < self.lose_among))
            confidence = torch.where(gone, confidence.clamp(max=self.lose), confidence)
        doubted = lost | fallen | (state.confidence < self.doubt**2)
        return Standing(confidence, lost, doubted, (verdict / self.sure).clamp(max=1) * ~lost)
