"""A detector's boxes: reading them, and deciding which targets they confirm, start and end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from gazesim.errors import InputError
from gazesim.geometry import containment, iou, to_poses
from gazesim.settings import Part, setting
from gazesim.tracking.sightings import Sighting
from gazesim.tracking.state import TrackState


class Detected(NamedTuple):
    """N detections, on the CPU."""

    boxes: Tensor  # [N, 4]: x, y, w, h
    scores: Tensor  # [N]
    colours: Any = None  # [N, D], once they have been read from the frame

    @classmethod
    def of(cls, detections: Any, corners: bool = False) -> "Detected":
        """From rows of a box and optionally its score, or from a torchvision detector's mapping."""
        if isinstance(detections, cls):
            return detections
        if isinstance(detections, Mapping):
            boxes = torch.as_tensor(detections["boxes"]).view(-1, 4)
            scores = torch.as_tensor(detections.get("scores", torch.ones(len(boxes)))).to(boxes.device)
            detections, corners = torch.column_stack([boxes, scores]), True
        array = detections.detach().cpu().float() if isinstance(detections, Tensor) else detections
        try:
            rows = torch.from_numpy(np.array(np.asarray(array), np.float32, ndmin=2))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read {detections!r} as detections: give rows of x,y,w,h,score."
            ) from error
        rows = rows if rows.numel() else rows.view(0, 5)
        if rows.ndim != 2 or rows.shape[1] not in (4, 5) or not rows.isfinite().all():
            raise InputError(
                f"Detections are finite rows of x,y,w,h and optionally a score, not {list(rows.shape)}."
            )
        sizes = rows[:, 2:4] - rows[:, :2] * corners
        if (sizes < 0).any():
            form = "x1,y1,x2,y2" if corners else "x,y,w,h"
            raise InputError(f"A detection has a negative size, so the rows are not {form}.")
        return cls(
            torch.cat([rows[:, :2], sizes], -1), rows[:, 4] if rows.shape[1] > 4 else torch.ones(len(rows))
        )

    def within(self, frame_size: Tensor) -> "Detected":
        """Cut to a frame of that width and height [2], without those that leave under a pixel."""
        start, end = self.boxes[:, :2], self.boxes[:, :2] + self.boxes[:, 2:]
        cut = torch.cat([start.clamp(min=0), end.minimum(frame_size) - start.clamp(min=0)], -1)
        shown = (cut[:, 2:] >= 1).all(-1)
        return Detected(cut[shown], self.scores[shown])


def assign(affinity: Tensor, least: float) -> tuple[Tensor, Tensor]:
    """Rows and columns of `affinity` [B, N], paired one to one for the greatest sum above `least`."""
    gains = (affinity - least).clamp(min=0)
    rows, columns = (
        torch.from_numpy(own).to(affinity.device) for own in linear_sum_assignment(gains.cpu(), maximize=True)
    )
    paired = gains[rows, columns] > 0
    return rows[paired], columns[paired]


class Matcher(Part):
    """Pairs targets with detections by overlap and colour. As in ByteTrack, a weak one starts nothing."""

    start: float = setting(0.6, "The score from which a detection starts a target.", -float("inf"))
    weak: float = setting(0.2, "One below this score is ignored.", -float("inf"))
    overlap: float = setting(0.2, "The least overlap between a target and its detection.", 0, 1)
    colour: float = setting(3.0, "The weight beside that overlap of how alike their colours are,")
    alike: float = setting(0.83, "less this, on a scale from 0 to 1.", 0, 1)
    reach: float = setting(2.5, "Colours count within this many box sizes of where the target is expected.")
    memory: float = setting(15.0, "Frames over which a target's velocity and colours are averaged.")
    inside: float = setting(
        0.8, "A detection that lies this far within a confirmed one starts nothing.", 0, 1
    )
    gain: float = setting(0.6, "The share of the way that a box moves to its detection.", 0, 1)
    relearn: float = setting(0.6, "A target is learned afresh if they overlap by less than this.", 0, 1)
    shown_for: int = setting(
        3, "A target that the detector has missed counts as lost after this many frames,"
    )
    patience: int = setting(90, "and ends after this many.")

    def affinity(self, boxes: Tensor, seen: Sequence[Sighting | None], frame: int, found: Detected) -> Tensor:
        """How well [B, N] targets at `boxes`, last `seen` so, fit what was `found` on `frame`."""
        affinity, poses = iou(boxes[:, None], found.boxes), to_poses(found.boxes)
        for row, own in enumerate(seen):
            if own:
                # A hidden target's own box is dragged along by what hides it.
                expected = torch.tensor(own.expected(frame))
                away = (poses - to_poses(expected))[:, :2].norm(dim=-1) / expected[2:].prod().sqrt()
                overlap = affinity[row].maximum(iou(expected, found.boxes))
                likeness = found.colours @ torch.tensor(own.colours) - self.alike
                affinity[row] = overlap + self.colour * likeness * ((away < self.reach) | (overlap > 0))
        return affinity

    def forward(self, affinity: Tensor, found: Detected) -> tuple[Tensor, Tensor, Tensor]:
        """The confirmed rows of `affinity` [B, N], their detections, and those that start targets."""
        strong = found.scores >= self.start
        rows, columns = assign(affinity * strong, self.overlap)
        rest = (affinity * (~strong & (found.scores >= self.weak))).index_fill(0, rows, 0)
        rows, columns = map(torch.cat, zip((rows, columns), assign(rest, 2 * self.overlap), strict=True))
        doubled = (containment(found.boxes[:, None], found.boxes[columns]) > self.inside) & (
            iou(found.boxes[:, None], found.boxes[columns]) > 0.5
        )
        return rows, columns, (strong & ~doubled.any(-1)).index_fill(0, columns, False).nonzero()[:, 0]


@dataclass
class Ledger:
    """What a detector has shown of each target, by the target's number."""

    seen: dict[int, Sighting] = field(default_factory=dict)
    missed: dict[int, int] = field(default_factory=dict)  # the frame since which it has not been shown

    @classmethod
    def of(cls, notes: Mapping[str, Any]) -> "Ledger":
        """From a saved state's `notes`."""
        seen = {number: Sighting(*own) for number, own in notes.get("seen", ())}
        return cls(seen, dict(notes.get("missed", ())))

    def notes(self) -> dict[str, Any]:
        """As JSON values."""
        return {"missed": [*self.missed.items()], "seen": [*self.seen.items()]}

    def match(
        self, matcher: Matcher, targets: Sequence[int], state: TrackState, frame: int, found: Detected
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`matcher`'s answer for the slots of the numbered `targets`. The others are noted as missed."""
        active, seen = state.active.cpu(), [self.seen.get(own) for own in targets]
        affinity = matcher.affinity(state.box.cpu(), seen, frame, found)
        rows, columns, new = matcher(affinity * active[:, None], found)
        missed = [targets[row] for row in active.index_fill(0, rows, False).nonzero()[:, 0]]
        self.missed = {number: self.missed.get(number, frame) for number in missed}
        return rows, columns, new

    def show(self, targets: Sequence[int], frame: int, found: Detected, memory: float) -> None:
        """Note that `targets` were `found` on `frame`, and forget those neither shown nor missed."""
        rows = zip(targets, found.boxes.tolist(), found.colours.tolist(), strict=True)
        shown = {number: Sighting(frame, box, [0.0, 0.0], colours) for number, box, colours in rows}
        kept = {number: own for number, own in self.seen.items() if number in shown or number in self.missed}
        self.seen = kept | {
            number: kept[number].then(now, memory) if number in kept else now for number, now in shown.items()
        }

    def unseen(self, numbers: Sequence[int], frame: int, frames: int) -> list[bool]:
        """Which of the targets `numbers` have, on `frame`, been missed for so many `frames` more."""
        return [number in self.missed and frame - self.missed[number] >= frames for number in numbers]
