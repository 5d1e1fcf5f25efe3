"""When a target counts as lost or found, and how far a frame is trusted for learning."""

import torch
from torch import Tensor

from gazesim.errors import InputError
from gazesim.settings import Part, setting


class LossRule(Part):
    """Thresholds on the confidence, which is the appearance model's verdict smoothed over frames."""

    lose: float = setting(0.08, "A target is lost below this. With 0 it never is.", 0, 1)
    find: float = setting(0.75, "It is found again above this where it was last seen,", 0, 1)
    sure: float = setting(0.25, "Learning starts at a verdict of `lose`, and is in full from this.", 0, 1)
    smoothing: float = setting(0.5, "The last frame's share of the log confidence.", 0, 0.999)
    jump: float = setting(0.85, "What it takes to be found anywhere in the frame, or to outlast a cut.", 0, 1)

    def setup(self) -> None:
        if self.lose >= min(self.find, self.sure, self.jump):
            raise InputError(f"LossRule's lose, {self.lose}, must be below its find, sure and jump.")

    def forward(
        self, verdict: Tensor, confidence: Tensor, lost: Tensor, cut: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The new confidence, lost flag and trust, from the last frame's `confidence` and `lost`; all [B]."""
        # A geometric mean, so that one frame without the target outweighs many with it.
        confidence = verdict.clamp(min=1e-4).log().lerp(confidence.log(), self.smoothing).exp()
        lost = confidence < torch.where(lost, self.find, self.lose)
        if self.lose:
            gone = cut & (verdict < self.jump)
            confidence, lost = torch.where(gone, confidence.clamp(max=self.lose), confidence), lost | gone
        trust = ((verdict - self.lose) / (self.sure - self.lose)).clamp(0, 1) * ~lost
        return confidence, lost, trust
