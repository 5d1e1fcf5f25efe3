"""What the tracker says about a frame."""

from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.data.masks import Masks
from gazesim.geometry import centres
from gazesim.records import choose


class TrackResult(NamedTuple):
    """One frame's answer for each of B slots, on the tracker's device."""

    boxes: Tensor  # [B, 4]: x, y, w, h. A lost target keeps its last box.
    confidence: Tensor  # [B], from 0 to 1
    lost: Tensor  # [B], bool
    gaze: Tensor  # [B, 2], in frame pixels
    active: Tensor  # [B], bool: false for a slot whose target was removed
    particles: Tensor  # [B, N, 2], centres in frame pixels
    found: Tensor  # [B], bool: the target was found again on this frame, which is worth a look
    crowded: Tensor  # [B], bool: it is close to a look-alike, with which it may swap
    ids: Tensor  # [B]: each target's number, which no other ever gets
    poses: Tensor  # [B, 5]: the turned boxes, as `gazesim.geometry` has them
    masks: Masks | None  # from the preset `deep`; `masks.paint(width, height)` gives booleans [B, H, W]

    def centres_and_angles(self) -> tuple[Tensor, Tensor]:
        """Each target's centre [B, 2], and the clockwise angle [B] of its long axis, in radians from level.

        They are its mask's, where it has one. Otherwise the angle is how far the box has turned since it was
        given, plus a quarter turn for one that was taller than wide.
        """
        middles = centres(self.boxes)
        angles = self.poses[:, 4] + (self.poses[:, 3] > self.poses[:, 2]) * torch.pi / 2
        if self.masks is not None:
            shown, (own_centres, own_angles) = self.masks.area() > 0, self.masks.moments()
            middles, angles = choose(shown, own_centres, middles), choose(shown, own_angles, angles)
        return middles, (angles + torch.pi / 2) % torch.pi - torch.pi / 2
