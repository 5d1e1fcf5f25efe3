"""Boxes, poses and the windows that they span.

A box is x, y, w, h in 0-based pixels, where pixel i covers [i, i + 1). A pose is a turned box: centre x,
centre y, log w, log h and a clockwise angle in radians. Its own coordinates run from -1 to 1 along each side.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from gazesim.errors import InputError

POSE_SIZE = 5
# A box may overhang the frame, but one this many times larger is a mistake in units.
MAX_OVERHANG = 4


class Heatmap(NamedTuple):
    """Values [B, H, W] on cells that tile the pose `region` [B, 5]."""

    values: Tensor
    region: Tensor


def to_poses(boxes: Tensor) -> Tensor:
    """The upright poses [..., 5] of `boxes` [..., 4]."""
    corner, size = boxes.split(2, -1)
    return torch.cat([corner + size / 2, size.log(), torch.zeros_like(size[..., :1])], -1)


def to_boxes(poses: Tensor) -> Tensor:
    """The boxes [..., 4] around the ellipses inscribed in `poses`, so that a turning disc keeps its box."""
    size = upright_size(poses)
    return torch.cat([poses[..., :2].sub(size, alpha=0.5), size], -1)


def centres(boxes: Tensor) -> Tensor:
    """The centres [..., 2] of `boxes` [..., 4]."""
    return boxes[..., :2] + boxes[..., 2:] / 2


def upright_size(poses: Tensor) -> Tensor:
    """The widths and heights [..., 2] of those boxes."""
    squares = (2 * poses[..., 2:4]).exp()
    return squares.lerp(squares.flip(-1), poses[..., 4:5].sin().square()).sqrt()


def squares(centres: Tensor, sides: Tensor, angles: Tensor) -> Tensor:
    """Square poses [N, 5] from `centres` [N, 2], `sides` [N] and `angles` [N]."""
    return torch.cat([centres, sides.log()[:, None].expand(-1, 2), angles[:, None]], -1)


def enlarged(poses: Tensor, factor: float) -> Tensor:
    """`poses` [..., 5] with both sides `factor` times as long."""
    result = poses.clone()
    result[..., 2:4] += math.log(factor)
    return result


def box_size(poses: Tensor) -> Tensor:
    """sqrt(w h) [...] of `poses` [..., 5]."""
    return poses[..., 2].lerp(poses[..., 3], 0.5).exp()


def rotation(angle: Tensor) -> Tensor:
    """Matrices [..., 2, 2] whose rows are the x and y axes turned by `angle` [...]."""
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([cos, sin, -sin, cos], -1).view(*angle.shape, 2, 2)


def axes(poses: Tensor) -> Tensor:
    """Matrices [..., 2, 2] whose rows lead from each pose's centre to the middle of a side."""
    return rotation(poses[..., 4]) * (poses[..., 2:4, None].exp() / 2)


def to_frame(points: Tensor, poses: Tensor) -> Tensor:
    """Frame positions [..., M, 2] of `points` [..., M, 2] in the own coordinates of `poses` [..., 5]."""
    return points @ axes(poses) + poses[..., None, :2]


def to_own(points: Tensor, poses: Tensor) -> Tensor:
    """The inverse of `to_frame`."""
    turned = (points - poses[..., None, :2]) @ rotation(poses[..., 4]).mT
    return turned * (2 * poses[..., None, 2:4].neg().exp())


def cell_centres(count: int, device: torch.device | None = None) -> Tensor:
    """The centres [count] of equal cells that tile [-1, 1]."""
    return torch.linspace(1 / count - 1, 1 - 1 / count, count, device=device)


def cell_grid(count: int, device: torch.device | None = None) -> Tensor:
    """The centres [count * count, 2] of equal cells that tile [-1, 1]^2, as (x, y), row by row."""
    line = cell_centres(count, device)
    return torch.cartesian_prod(line, line).flip(-1)


def lattice(spans: Tensor, line: Tensor) -> Tensor:
    """The points [B, G, G, 2] c + x a + y d for x and y in `line`. `spans` [B, 3, 2] holds a, d and c."""
    across, down, centre = spans[..., None].unbind(1)
    return (centre.addcmul(across, line)[:, :, None] + (down * line)[..., None]).permute(0, 2, 3, 1)


def sampling_grid(source: Tensor, target: Tensor, line: Tensor) -> Tensor:
    """The points `line` x `line` of the poses `target` [B, 5], as [B, G, G, 2] in `source`'s coordinates."""
    # Seen from the source, the target is turned by the difference of their angles.
    relative = to_own(target[:, None, :2], source)
    own = rotation(target[:, 4] - source[:, 4]) * (target[:, 2:4, None] - source[:, None, 2:4]).exp()
    return lattice(torch.cat([own, relative], 1), line)


def resample(maps: Tensor, source: Tensor, target: Tensor, line: Tensor) -> Tensor:
    """`maps` [B, C, H, W] of the poses `source`, at the points `line` x `line` of `target`; 0 beyond them."""
    return grid_sample(maps, sampling_grid(source, target, line), align_corners=False)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union [...] of boxes [..., 4], which broadcast against each other."""
    shared = _intersection(first, second)
    union = first[..., 2:].prod(-1) + second[..., 2:].prod(-1) - shared
    return (shared / union.clamp(min=torch.finfo(torch.float32).tiny)).clamp(0, 1)


def containment(first: Tensor, second: Tensor) -> Tensor:
    """The share [...] of the smaller of two boxes [..., 4] that lies within the other."""
    return _intersection(first, second) / first[..., 2:].prod(-1).minimum(second[..., 2:].prod(-1))


def _intersection(first: Tensor, second: Tensor) -> Tensor:
    start = torch.maximum(first[..., :2], second[..., :2])
    end = torch.minimum(first[..., :2] + first[..., 2:], second[..., :2] + second[..., 2:])
    return (end - start).clamp(min=0).prod(-1)


def as_boxes(boxes: Any) -> Tensor:
    """A copy of one box or several as a float32 tensor [B, 4] on the CPU."""
    try:
        array = boxes.detach().cpu().float().numpy() if isinstance(boxes, Tensor) else boxes
        result = torch.from_numpy(np.array(array, dtype=np.float32, ndmin=2))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read {boxes!r} as boxes: give x,y,w,h in pixels, or rows of them."
        ) from error
    result = result if result.numel() else result.view(0, 4)
    if result.ndim != 2 or result.shape[1] != 4:
        raise InputError(f"Boxes have shape {tuple(np.shape(array))}: give x,y,w,h, or [B, 4] rows of them.")
    return result


def check_boxes(boxes: Tensor, frame_sizes: Tensor, typed: bool = False) -> None:
    """Refuse any of `boxes` [B, 4] that cannot be tracked in frames of width and height [B, 2] or [2].

    Where they were `typed`, also refuse one that lies mostly outside the frame and would fit as two corners.
    """
    sizes = frame_sizes.cpu().expand(len(boxes), 2)
    corner, size = boxes.split(2, -1)
    centre, inside = centres(boxes), ((corner + size).minimum(sizes) - corner.clamp(min=0)) / size
    as_corners = ((corner >= 0) & (corner < size) & (size <= sizes)).all(-1) & (inside.prod(-1) < 0.5) & typed
    faults = {
        "has a value that is not a finite number": ~boxes.isfinite(),
        "is less than one pixel wide or high": size < 1,
        "lies wholly outside the frame": (corner >= sizes) | (corner + size <= 0),
        f"is over {MAX_OVERHANG} times the size of the frame": size > MAX_OVERHANG * sizes,
        "lies mostly outside the frame": ((centre < 0) | (centre > sizes)) & (size <= sizes)
        | as_corners[:, None],
    }
    for fault, found in faults.items():
        for row in found.any(-1).nonzero().flatten().tolist():
            box = ",".join(f"{value:g}" for value in boxes[row].tolist())
            width, height = sizes[row].tolist()
            raise InputError(
                f"The box {box} {fault}. The frame is {width}x{height}, and a box is x,y,w,h: "
                "its top-left corner, width and height in pixels."
            )
