"""Keeping look-alikes apart. Appearance cannot tell them from each other, so motion has to.

Each place belongs to the track that expects to be nearest, so two tracks do not settle on one object. While
boxes overlap, one target may hide the other: both then move on much as they were going, and learn nothing.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from gazesim.filtering import Belief, BoxMotion
from gazesim.geometry import POSE_SIZE, Heatmap, box_size, cell_grid, iou, to_boxes, to_frame

NEIGHBOURS = 2
# Look-alikes have signatures at least this close, and sizes within this ratio.
ALIKE, SIZE_RATIO = 0.7, 1.6
# Boxes that the user started this much on top of each other are meant to share an object.
SAME_START_IOU = 0.5

# Tuned on crossing scenes; see docs/tracker.md.
BORDER = 0.1  # in box sizes: how sharply one track's places give way to its neighbour's
CROWDED = (0.1, 0.35)  # the overlaps at which coasting begins, and is in full
COAST_GAIN, COAST_VELOCITY_GAIN = 0.06, 0.005  # what is still taken from the image then


class Rivals(NamedTuple):
    """Each target's R nearest neighbours."""

    poses: Tensor  # [B, R, 5], as expected on this frame
    alike: Tensor  # [B, R]: whether the neighbour is a look-alike at all


def find_rivals(
    poses: Tensor, present: Tensor, videos: Tensor, first_boxes: Tensor, signatures: Tensor
) -> Rivals:
    """Neighbours among the targets that are `present` [B] and have the same number in `videos` [B]."""
    apart = (poses[:, None, 0] - poses[:, 0]).hypot(poses[:, None, 1] - poses[:, 1])
    possible = (
        (videos[:, None] == videos) & present & (iou(first_boxes[:, None], first_boxes) < SAME_START_IOU)
    )
    nearest = (
        torch.where(possible, apart, torch.inf).topk(min(NEIGHBOURS, len(poses) - 1), largest=False).indices
    )
    likeness = torch.linalg.vecdot(signatures[nearest], signatures[:, None])
    ratio = box_size(poses[nearest]) / box_size(poses)[:, None]
    alike = possible.gather(1, nearest) & (likeness > ALIKE) & (ratio.maximum(1 / ratio) < SIZE_RATIO)
    return Rivals(poses[nearest], alike)


def cede(heatmap: Heatmap, poses: Tensor, rivals: Rivals) -> Heatmap:
    """`heatmap` less the places that lie nearer to a rival than to the target's own expected pose."""
    places = to_frame(cell_grid(heatmap.values.shape[-1], poses.device), heatmap.region)
    towards = rivals.poses[..., :2] - poses[:, None, :2]
    middle = poses[:, None, :2] + towards / 2
    beyond = towards @ places.mT - torch.linalg.vecdot(towards, middle)[..., None]
    penalty = softplus(beyond / (BORDER * box_size(poses)).square().view(-1, 1, 1)) * rivals.alike[..., None]
    return heatmap._replace(values=heatmap.values - penalty.sum(1).view_as(heatmap.values))


def coast(belief: Belief, estimate: Tensor, last: Tensor, rivals: Rivals) -> tuple[Belief, Tensor, Tensor]:
    """Pull `belief` and its `estimate` [B, 7] back to where the `last` estimate was heading, where crowded.

    Also returns how crowded [B] each target is: from 0 in the clear to 1 on top of a rival.
    """
    pose = BoxMotion.expected_pose(last)
    overlap = (iou(to_boxes(pose)[:, None], to_boxes(rivals.poses)) * rivals.alike).amax(-1)
    crowded = ((overlap - CROWDED[0]) / (CROWDED[1] - CROWDED[0])).clamp(0, 1)
    surprise = estimate - torch.cat([pose, last[:, POSE_SIZE:]], -1)
    position, shape, _ = surprise.tensor_split([2, POSE_SIZE], -1)
    kept = torch.cat([COAST_GAIN * position, 0 * shape, COAST_VELOCITY_GAIN * position], -1)
    change = crowded[:, None] * (kept - surprise)
    return belief._replace(particles=belief.particles + change[:, None]), estimate + change, crowded
