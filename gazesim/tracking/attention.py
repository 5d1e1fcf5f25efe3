"""Where and when the dear looks go: the window that a gaze stands for, and which targets get a look."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from gazesim.geometry import centres, to_boxes, to_poses
from gazesim.settings import Part, setting


class Windows(Part):
    """Turns a gaze (u, v) of [-1, 1]^2 into a window: u moves it, and v zooms it.

    At u = 0 it is centred on the filter's box. Towards -1 it moves back to where the last look found the
    target, and towards 1 as far ahead. From v = -1 through 0 to 1 it grows from `closest` through `usual` to
    the whole frame. A box size is sqrt(w h).
    """

    closest: float = setting(1.7, "The narrowest window, in box sizes.", 1)
    usual: float = setting(2.8, "The window of a gaze at the middle.", 1)
    margin: float = setting(1.3, "A window is at least this many times the box's longer side.", 1)
    widening: float = setting(1.7, "A search for a missed target widens the window by this factor a look.", 1)

    def forward(self, gazes: Tensor, boxes: Tensor, last_seen: Tensor, frame_sizes: Tensor) -> Tensor:
        """The upright poses [B, 5], inside their frames, for `gazes` [B, 2] at `boxes` [B, 4]."""
        (move, zoom), size, frame = gazes.split(1, -1), boxes[:, 2:], frame_sizes.float()
        centre = centres(boxes)
        side = (
            size.prod(-1, keepdim=True).sqrt() * self.usual * (self.usual / self.closest) ** zoom.clamp(max=0)
        )
        side = side.maximum(self.margin * size.amax(-1, keepdim=True))
        side = side * (frame.amax(-1, keepdim=True) / side).clamp(min=1) ** zoom.clamp(min=0).square()
        sides = side.minimum(frame)
        room = ((sides - size) / 3).clamp(min=0)
        centre = centre + move * (centre - last_seen).clamp(-room, room)
        return pad(torch.cat([centre.clamp(sides / 2, frame - sides / 2), sides.log()], -1), (0, 1))

    def searching(self, misses: Tensor, boxes: Tensor, frame_sizes: Tensor) -> Tensor:
        """The windows [B, 5] around `boxes` [B, 4] for targets that so many looks in a row [B] have missed.

        They widen in turn, and every fourth is the whole frame, in which a small target is too small to know.
        """
        turn = (misses % 4)[:, None]
        wider = to_boxes(to_poses(boxes) + pad((turn * math.log(self.widening)).expand(-1, 2), (2, 1)))
        return self(pad((turn == 3).float(), (1, 0)), wider, centres(boxes), frame_sizes)


class Scheduler(Part):
    """Spends looks, which the targets of one video save up together, where the need is greatest.

    A target's need grows with time, with how much its box changes shape and with how unsure it is. The
    need that earns a look falls as the savings grow, so they are spent in the end.
    """

    price: float = setting(0.7, "The need that earns a look when nothing is saved. With 0 they are even.")
    discount: float = setting(0.8, "Each look that is saved lowers its logarithm by this.")
    most_saved: float = setting(3.0, "Looks that a target can save.", 1)
    ageing: float = setting(0.03, "What every frame adds to the need,")
    reshaping: float = setting(3.0, "what a change of 1 in the box's log width or height adds,")
    doubt: float = setting(0.1, "and what a frame without confidence adds.")

    def need(self, box: Tensor, last: Tensor, confidence: Tensor) -> Tensor:
        """What one frame adds [B], from its `box` [B, 4] and the `last` frame's."""
        change = (box[:, 2:] / last[:, 2:]).log().abs().sum(-1)
        return self.ageing + self.reshaping * change + self.doubt * (1 - confidence)

    def forward(self, need: Tensor, saved: Tensor, together: Tensor, cost: int) -> tuple[Tensor, Tensor]:
        """Which targets [B] get a look of that `cost` now, and what each has `saved` [B] afterwards.

        `together` [B, B] says which share their savings, and is false throughout for an empty slot.
        """
        count = together.sum(-1).clamp(min=1)
        pool = (saved * together).sum(-1)
        price = self.price * (-self.discount * (pool / count / cost - 1)).exp()
        wanted = together.any(-1) & ((need >= price) | (pool / count >= self.most_saved * cost))
        order = need.argsort(descending=True, stable=True).argsort()
        ahead = (together & wanted & (order < order[:, None])).sum(-1)
        chosen = wanted & ((ahead + 1) * cost <= pool + 1e-4)
        return chosen, (pool - cost * (together & chosen).sum(-1)) / count
