"""Masks of targets, kept small on the windows in which they were seen."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from gazesim.geometry import cell_grid, to_boxes, to_frame


class Masks(NamedTuple):
    """A mask is where its `logits` [B, G, G], on the upright poses `windows` [B, 5], are above 0."""

    logits: Tensor
    windows: Tensor

    def paint(self, width: int, height: int) -> Tensor:
        """The masks [B, H, W], as booleans, in a frame of that size."""
        painted = self.logits.new_zeros(len(self.logits), height, width, dtype=torch.bool)
        for target, (x, y, w, h) in enumerate(to_boxes(self.windows).tolist()):
            left, top = max(round(x), 0), max(round(y), 0)
            right, bottom = max(min(round(x + w), width), left), max(min(round(y + h), height), top)
            across = (torch.arange(left, right, device=painted.device) + 0.5 - x) * (2 / w) - 1
            down = (torch.arange(top, bottom, device=painted.device) + 0.5 - y) * (2 / h) - 1
            grid = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)[None]
            values = grid_sample(self.logits[None, None, target], grid, "bilinear", "border", False)
            painted[target, top:bottom, left:right] = values[0, 0] > 0
        return painted

    def boxes(self, least: float = 0.004) -> Tensor:
        """The boxes [B, 4] around the masks, less their share `least` at each side, which drops specks."""
        inside = (interpolate(self.logits[:, None], scale_factor=4, mode="bilinear")[:, 0] > 0).float()
        shares = torch.stack([inside.sum(1), inside.sum(2)], 1).cumsum(-1)
        total, cells = shares[..., -1:], shares.shape[-1]
        ends = torch.stack([(shares <= least * total).sum(-1), (shares < (1 - least) * total).sum(-1) + 1], 1)
        start, end = to_frame(ends * (2 / cells) - 1, self.windows).unbind(1)
        return torch.cat([start, (end - start).clamp(min=1)], -1)

    def moments(self) -> tuple[Tensor, Tensor]:
        """Each mask's centre [B, 2], and the clockwise angle [B] of its long axis from -pi / 2 to pi / 2."""
        points = to_frame(cell_grid(self.logits.shape[-1], self.logits.device), self.windows)
        mass = (2 * self.logits.flatten(1)).sigmoid()[..., None] * (self.logits.flatten(1) > -2)[..., None]
        mass = mass / mass.sum(1, keepdim=True).clamp(min=1e-9)
        centre = (mass * points).sum(1)
        x, y = (points - centre[:, None]).unbind(-1)
        twice = (mass * torch.stack([2 * x * y, x.square() - y.square()], -1)).sum(1)
        return centre, twice[:, 0].atan2(twice[:, 1]) / 2

    def area(self) -> Tensor:
        """The share [B] of its window that each mask covers."""
        return (self.logits > 0).float().mean((1, 2))

    def cut_off(self, frame_sizes: Tensor) -> Tensor:
        """How much [B] of a side of its window each mask touches, where the frame [B, 2] goes on."""
        inside, box = (self.logits > 0).float(), to_boxes(self.windows)
        touching = torch.stack([inside[:, :, 0], inside[:, 0], inside[:, :, -1], inside[:, -1]], 1).mean(-1)
        goes_on = torch.cat([box[:, :2] > 1, box[:, :2] + box[:, 2:] < frame_sizes - 1], -1)
        return (touching * goes_on).amax(-1)
