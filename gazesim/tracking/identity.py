"""Keeping look-alikes apart. Appearance cannot tell them from each other, so motion has to.

Each place belongs to the track that expects to be nearest, so two tracks do not settle on one object. While
boxes overlap, one target may hide the other: both then move on much as they were going, and learn nothing.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from gazesim.filtering import Belief, BoxMotion
from gazesim.filtering.boxes import shifted
from gazesim.geometry import POSE_SIZE, Heatmap, box_size, cell_grid, iou, to_boxes, to_frame
from gazesim.settings import Part, setting
from gazesim.tracking.state import TrackState


class Rivals(NamedTuple):
    """Each target's R nearest neighbours."""

    poses: Tensor  # [B, R, 5], as expected on this frame
    alike: Tensor  # [B, R]: whether the neighbour is a look-alike at all


class LookAlikes(Part):
    """Mutual exclusion between tracks of similar things, and coasting while they overlap."""

    neighbours: int = setting(3, "The nearest tracks that each is kept apart from.", 1, 16)
    likeness: float = setting(0.7, "Look-alikes have signatures whose cosine is above this.", 0, 1)
    size_ratio: float = setting(2.5, "They differ in size by less than this factor.", 1)
    same_start: float = setting(0.5, "First boxes that overlap this much are meant to share an object.", 0, 1)
    border: float = setting(0.1, "The width, in box sizes, of the border between two tracks.", strict=True)
    coast_from: float = setting(0.3, "The overlap at which coasting begins.", 0, 1)
    coast_ramp: float = setting(0.25, "It is in full at this much more.", strict=True)
    coast_gain: float = setting(0.06, "The share of each surprise that the position then takes up.", 0, 1)
    coast_velocity_gain: float = setting(0.005, "The share that the velocity takes up.", 0, 1)
    swap: float = setting(0.06, "The chance of a swap on each frame on top of a look-alike.", 0, 1)
    mistaken: float = setting(0.5, "The chance that a track found among look-alikes is on another.", 0, 1)
    turning: float = setting(
        0.7, "The share that a look-alike takes of a turn which its silhouette shows.", 0, 1
    )

    def find(self, state: TrackState, videos: Tensor, signatures: Tensor) -> Rivals:
        """Neighbours among the targets that are being followed and have the same number in `videos` [B]."""
        poses, first = BoxMotion.expected_pose(state.estimate), state.first_box
        apart = (poses[:, None, 0] - poses[:, 0]).hypot(poses[:, None, 1] - poses[:, 1])
        possible = (
            (videos[:, None] == videos) & state.followed & (iou(first[:, None], first) < self.same_start)
        )
        count = min(self.neighbours, len(poses) - 1)
        nearest = torch.where(possible, apart, torch.inf).topk(count, largest=False).indices
        # A few targets at a time, so that the copies stay in a CPU's cache.
        size = 32 if poses.is_cpu else len(poses)
        pairs = zip(nearest.split(size), signatures[:, None].split(size), strict=True)
        likeness = torch.cat([torch.linalg.vecdot(signatures[others], own) for others, own in pairs])
        ratio = box_size(poses[nearest]) / box_size(poses)[:, None]
        alike = (likeness > self.likeness) & (ratio.maximum(1 / ratio) < self.size_ratio)
        return Rivals(poses[nearest], possible.gather(1, nearest) & alike)

    def exclude(self, heatmap: Heatmap, poses: Tensor, rivals: Rivals) -> Heatmap:
        """`heatmap` less the places that lie nearer to a rival than to the target's own expected pose."""
        places = to_frame(cell_grid(heatmap.values.shape[-1], poses.device), heatmap.region)
        towards = rivals.poses[..., :2] - poses[:, None, :2]
        middle = poses[:, None, :2] + towards / 2
        beyond = towards @ places.mT - torch.linalg.vecdot(towards, middle)[..., None]
        width = (self.border * box_size(poses)).view(-1, 1, 1)
        penalty = softplus(beyond / width.square()) * rivals.alike[..., None]
        return heatmap._replace(values=heatmap.values - penalty.sum(1).view_as(heatmap.values))

    def turned(self, belief: Belief, estimate: Tensor, turn: Tensor, rivals: Rivals) -> tuple[Belief, Tensor]:
        """`belief` and its `estimate` [B, 7] after the `turn` [B], where there are look-alikes.

        A template that keeps its animal's heading answers less to another that crosses it.
        """
        return shifted(belief, estimate, pad((self.turning * turn * rivals.alike.any(-1))[:, None], (4, 2)))

    def identity(self, state: TrackState, rivals: Rivals) -> Tensor:
        """The chance [B] that each track has not changed to a look-alike, after the frame that gave `state`.

        It never rises, since no later frame can tell them apart.
        """
        found = state.found & rivals.alike.any(-1)
        return state.identity * (1 - self.swap * state.crowding) * (1 - self.mistaken * found)

    def coast(
        self, belief: Belief, estimate: Tensor, last: Tensor, rivals: Rivals | None
    ) -> tuple[Belief, Tensor, Tensor]:
        """Pull `belief` and its `estimate` [B, 7] back to where the `last` one was heading, where crowded.

        Also returns how crowded [B] each target is: from 0 in the clear to 1 on top of a rival.
        """
        if rivals is None:
            return belief, estimate, torch.zeros_like(last[:, 0])
        pose = BoxMotion.expected_pose(last)
        overlap = (iou(to_boxes(pose)[:, None], to_boxes(rivals.poses)) * rivals.alike).amax(-1)
        crowded = ((overlap - self.coast_from) / self.coast_ramp).clamp(0, 1)
        surprise = estimate - torch.cat([pose, last[:, POSE_SIZE:]], -1)
        position, shape, _ = surprise.tensor_split([2, POSE_SIZE], -1)
        kept = torch.cat([self.coast_gain * position, 0 * shape, self.coast_velocity_gain * position], -1)
        return *shifted(belief, estimate, crowded[:, None] * (kept - surprise)), crowded
