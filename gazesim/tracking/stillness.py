"""A still target stays still: while the pixels under its box do not change, the box does not move.

The particles alone would wander by their sampling error. The pixels are compared with those from when the box
last moved, and not with the last frame's, so the slowest creep adds up until it is followed.
"""

import torch
from torch import Tensor

from gazesim.data.cuts import thumbnails
from gazesim.data.frames import Frames
from gazesim.geometry import box_size
from gazesim.settings import Part, setting


class Stillness(Part):
    """Compares thumbnails of a box."""

    noise: float = setting(4.0, "A change of under this many grey levels is none. With 0 no box is held,")
    share: float = setting(0.2, "unless it is over this share of the box's own contrast,")
    reach: float = setting(0.2, "or the filter has moved by this many box sizes.")
    margin: float = setting(0.15, "The thumbnail reaches this many box sizes farther, to see growth.")
    cells: int = setting(8, "Cells along the thumbnail's side.", 2, 64)
    samples: int = setting(3, "Pixels averaged along a cell's side.", 2, 8)

    def init(self, frames: Frames, boxes: Tensor) -> Tensor:
        """The thumbnails [B, P] of `boxes` [B, 4]."""
        margin = self.margin * boxes[:, 2:]
        return thumbnails(frames, boxes + torch.cat([-margin, 2 * margin], -1), self.cells, self.samples)

    def forward(
        self, anchor: Tensor, frames: Frames, boxes: tuple[Tensor, Tensor], poses: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Which targets [B] are still, and the new `anchor`. The pairs hold the last answer and the new."""
        twice = Frames(frames.pixels, frames.start.repeat(2), frames.size.repeat(2, 1))
        there, here = self.init(twice, torch.cat(boxes)).unflatten(0, (2, -1))
        change, contrast = torch.stack([there - anchor, anchor]).square().mean(-1)
        near = (poses[1][:, :2] - poses[0][:, :2]).norm(dim=-1) < self.reach * box_size(poses[0])
        still = near & (change < (self.share**2 * contrast).clamp(max=self.noise**2))
        return still, torch.where(still[:, None], anchor, here)
