"""When a target counts as lost or found, and how far a frame is trusted for learning."""

import torch
from torch import Tensor

from gazesim.errors import InputError
from gazesim.settings import Part, setting


class LossRule(Part):
    """Thresholds on the confidence, which is the appearance model's verdict smoothed over frames."""

    lose: float = setting(0.008, "A target is lost below this. With 0 it never is.", 0, 1)
    find: float = setting(0.75, "It is found again near its last box if it is recognised this surely.", 0, 1)
    sure: float = setting(0.07, "Learning slows below this verdict.", 0, 1, strict=True)
    smoothing: float = setting(0.5, "The last step's share of the log confidence.", 0, 0.999)
    jump: float = setting(0.78, "It is found anywhere else in the frame from this recognition.", 0, 1)
    outlast: float = setting(0.55, "It is lost at a cut unless it is recognised this surely.", 0, 1)
    doubt: float = setting(0.33, "Doubt begins at a verdict of this share of the confidence.", 0, 1)

    def setup(self) -> None:
        if self.lose >= min(self.find, self.jump):
            raise InputError(f"LossRule's lose, {self.lose}, must be below its find and jump.")

    def forward(
        self, verdict: Tensor, recognition: Tensor, confidence: Tensor, lost: Tensor, cut: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The new confidence, lost flag and trust, from the last frame's `confidence` and `lost`; all [B]."""
        # Where the target was not followed to this place, it has to be recognised.
        verdict = torch.where(lost, recognition, verdict)
        # A geometric mean, so that one frame without the target outweighs many with it.
        confidence = verdict.clamp(min=1e-6).log().lerp(confidence.log(), self.smoothing).exp()
        lost = confidence < torch.where(lost, self.find, self.lose)
        if self.lose:
            gone = cut & (recognition < self.outlast)
            confidence, lost = torch.where(gone, confidence.clamp(max=self.lose), confidence), lost | gone
        trust = (verdict / self.sure).clamp(max=1) * ~lost
        return confidence, lost, trust

    def doubts(self, verdict: Tensor, confidence: Tensor, doubted: Tensor) -> Tensor:
        """Which tracks [B] may have let go, from the last frame's `confidence` and `doubted`.

        A verdict that sinks slowly is more often a target that is changing, so doubt begins with a fall.
        """
        return (verdict < self.doubt * torch.where(doubted, 1, confidence)) | (confidence < self.doubt**2)
