"""When a target counts as lost, and how far a frame is trusted for learning."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class LossRule:
    """Thresholds on the confidence, which is the appearance model's verdict smoothed over a few frames.

    A target is lost below `lose`, and found again only above `find`, so the flag does not flicker. Nothing
    is learned from a frame whose own verdict is under `lose`; learning is in full from `sure`.
    `lose=0` never gives a target up.
    """

    lose: float = 0.04
    find: float = 0.4
    sure: float = 0.4
    smoothing: float = 0.5
    jump: float = 0.85
    restart: float = 0.97

    def judge(self, verdict: Tensor, confidence: Tensor, lost: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The new confidence, lost flag and trust, from this frame's `verdict` and the last two; all [B]."""
        confidence = verdict.lerp(confidence, self.smoothing)
        lost = confidence < torch.where(lost, self.find, self.lose)
        trust = ((verdict - self.lose) / (self.sure - self.lose)).clamp(0, 1) * ~lost
        return confidence, lost, trust
