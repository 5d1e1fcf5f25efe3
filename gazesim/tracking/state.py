"""The tracker's running state."""

from typing import Any, NamedTuple

from torch import Tensor

from gazesim.data.cuts import Scene
from gazesim.filtering import Belief


class TrackState(NamedTuple):
    """All that B tracks carry from one frame to the next."""

    belief: Belief
    template: Any  # the appearance model's record
    first_template: Any  # never adapted, so that a track which has learned the wrong thing can be put right
    first_box: Tensor  # [B, 4]
    policy: Any  # the gaze policy's record
    scene: Scene
    anchor: Tensor  # [B, P]: the pixels under the box when it last moved
    estimate: Tensor  # [B, 7]: pose and velocity
    box: Tensor  # [B, 4]
    gaze: Tensor  # [B, 2], in frame pixels
    confidence: Tensor  # [B]: that the box is on something that looks like the target
    identity: Tensor  # [B]: that this is not one of its look-alikes
    missing: Tensor  # [B]: for how many frames the target has been lost
    doubted: Tensor  # [B]: for how many frames it has been lost or in doubt
    last_sure: Tensor  # [B, 2]: its centre before those
    found: Tensor  # [B]: it was found again on this frame
    crowding: Tensor  # [B]: from 0 in the clear to 1 on top of a look-alike
    active: Tensor  # [B]
    sight: Any = None  # what the dear looks keep, where the engine takes any

    @property
    def lost(self) -> Tensor:
        """Which targets [B] are lost."""
        return self.missing > 0

    @property
    def crowded(self) -> Tensor:
        """Which targets [B] are close to a look-alike."""
        return self.crowding > 0

    @property
    def followed(self) -> Tensor:
        """Which slots [B] hold a target that is not lost."""
        return self.active & ~self.lost
