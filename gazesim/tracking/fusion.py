"""Weighing a dear look's masks against the usual model's box, and joining the two."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.appearance.segmenter import Look
from gazesim.geometry import box_size, centres, iou, to_boxes, to_poses
from gazesim.records import pick
from gazesim.settings import Part, setting
from gazesim.tracking.state import TrackState


class Hypothesis(NamedTuple):
    """The mask of a look that fits the evidence best. All but the box are [B]."""

    number: Tensor
    box: Tensor  # [B, 4]
    belief: Tensor  # that it is the target's
    verdict: Tensor  # the usual model's, at that box


class Fusion(Part):
    """A box size is sqrt(w h), and "the usual model" is the appearance model that runs on every frame."""

    sharpness: float = setting(6.0, "A mask's weight is its expected overlap to this power,")
    motion: float = setting(1.5, "times its overlap with a sure filter's box to this,")
    judge: float = setting(0.3, "times the usual model's verdict on it to this.")
    reach: float = setting(2.5, "One that is this many box sizes away counts only if that model knows it.")
    doubtful: float = setting(0.35, "At this expected overlap a mask is as likely wrong.", 0, 1, strict=True)
    gain: float = setting(0.55, "The share of the way that a box moves to a sure mask.", 0, 1, strict=True)
    blurred: float = setting(60.0, "That is for a box of this many pixels. Its odds grow with the size,", 1)
    familiar: float = setting(0.9, "and fall where the verdict is above this,", 0, 1, strict=True)
    deference: float = setting(0.6, "by the ratio of their odds to this power.")
    presence_weight: float = setting(0.5, "The confidence's logit is this times the network's presence's,")
    confidence_weight: float = setting(0.37, "plus this times that of the usual model's confidence,")
    caution: float = setting(1.3, "less this.")

    def weigh(
        self, state: TrackState, look: Look, boxes: Tensor, verdict: Tensor, known: Tensor
    ) -> Hypothesis:
        """The best of the `boxes` [B, H, 4] of a `look`, which the usual model gives a `verdict` [B, H].

        The network takes any similar thing for a target that is gone, so a far one must be `known` [B, H].
        """
        own, sure = state.box[:, None], (state.confidence * ~state.lost)[:, None]
        near = (centres(boxes) - centres(own)).norm(dim=-1) < self.reach * box_size(to_poses(own))
        quality = look.quality * (look.masks.flatten(2).amax(-1) > 0) * (near | known)
        agreement = (1.05 - sure * (1 - iou(boxes, own))) ** self.motion
        chosen = (quality**self.sharpness * agreement * (verdict + 0.02) ** self.judge).argmax(-1)
        odds = 2 * (pick(quality, chosen).logit(1e-3) - _logit(self.doubtful)) + pick(agreement, chosen).log()
        belief = (odds + 3 * look.presence.logit(1e-3).clamp(max=0)).sigmoid()
        return Hypothesis(chosen, pick(boxes, chosen), belief, pick(verdict, chosen))

    def box(self, state: TrackState, found: Hypothesis, seen: Tensor) -> Tensor:
        """The boxes [B, 4] of `state`, moved towards those `found` where the target was `seen` [B]."""
        pose = to_poses(state.box)
        # Boxes that agree are two measurements of one thing. The mean of two that do not is wrong.
        agree = (3 * iou(found.box, state.box)).clamp(max=1) * state.confidence * ~state.lost
        # A mask is vague on a small target, and the usual model is precise on one that looks as it did.
        odds = _logit(self.gain) + (box_size(pose) / self.blurred).log()
        gain = (odds - self.deference * (found.verdict.logit(0.01) - _logit(self.familiar))).sigmoid()
        share = seen * (1 - agree * (1 - gain * found.belief))
        return to_boxes(pose.lerp(to_poses(found.box), share[:, None]))

    def confidence(self, usual: Tensor, presence: Tensor, seen: Tensor) -> Tensor:
        """From the `usual` model's and the network's `presence`, all [B]. Only a target `seen` gains any."""
        odds = self.presence_weight * presence.logit(1e-3) + self.confidence_weight * usual.logit(0.01)
        joined = (odds - self.caution).sigmoid()
        return torch.where(seen, joined, joined.minimum(usual)).clamp(min=1e-6)


def _logit(share: float) -> float:
    return math.log(share / (1 - share))
