"""One-pass success and precision, with each data set's own rules for absent frames and for averaging."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from gazesim.data.annotations import to_polygons
from gazesim.data.tracking_sets import AnnotatedSequence
from gazesim.geometry import iou

# The thresholds of the OTB toolkit, which got10k and LaSOT's share. Overlap must exceed its own.
OVERLAPS = np.linspace(0, 1, 21)
DISTANCES = np.arange(51)
PRECISION_PIXELS = 20
# LaSOT's threshold on the distance between centres, in box sizes.
NORMALISED_DISTANCE = 0.2
# The figure by which each data set ranks one-pass results. The rest use `auc`.
HEADLINES = {"GOT-10k": "average_overlap", "VOT": "average_overlap"}


class FrameErrors(NamedTuple):
    """For each scored frame [S]: overlap, and the distance between centres in pixels and in box sizes."""

    overlap: np.ndarray
    distance: np.ndarray
    relative_distance: np.ndarray


class Scores(NamedTuple):
    """The shares of frames within each of `OVERLAPS` and `DISTANCES`, and two more figures."""

    success: np.ndarray
    precision: np.ndarray
    normalised_precision: float
    average_overlap: float

    def figures(self) -> dict[str, float]:
        """The figures that papers report, from 0 to 1."""
        return {
            "auc": float(self.success.mean()),
            "precision": float(self.precision[PRECISION_PIXELS]),
            "normalised_precision": float(self.normalised_precision),
            "average_overlap": float(self.average_overlap),
            "success_50": float(self.success[np.searchsorted(OVERLAPS, 0.5)]),
            "success_75": float(self.success[np.searchsorted(OVERLAPS, 0.75)]),
        }


def frame_errors(boxes: np.ndarray, sequence: AnnotatedSequence, frame_size: tuple[int, int]) -> FrameErrors:
    """How far `boxes` [T, 4] are from the truth, in the frames that the sequence's toolkit scores."""
    truth, layout, absent = sequence.boxes, sequence.layout, sequence.absent
    boxes = np.concatenate([truth[:1], boxes[1:]])
    frame = np.broadcast_to([0.0, 0, *frame_size], boxes.shape)
    with np.errstate(invalid="ignore", divide="ignore"):
        offset = boxes[:, :2] - truth[:, :2] + (boxes[:, 2:] - truth[:, 2:]) / 2
        distances = np.linalg.norm([offset, offset / truth[:, 2:]], axis=-1)
        if layout == "GOT-10k":
            boxes, truth = _moved_inside(boxes, frame_size), _moved_inside(truth, frame_size)
        overlap = iou(torch.from_numpy(boxes), torch.from_numpy(truth)).numpy()
        if layout == "VOT":
            polygons = to_polygons(truth) if sequence.polygons is None else sequence.polygons
            overlap = polygon_overlap(boxes, polygons, frame)
    if layout == "LaSOT":
        # Its toolkit takes a box that starts outside the frame for a miss in overlap and a hit in distance.
        invalid = (truth[:, :2] <= -1).any(-1) | (truth[:, 2:] <= 0).any(-1)
        overlap, distances = overlap * ~invalid, distances * ~invalid
        overlap[absent], distances[:, absent] = 0, np.inf
    scored = np.ones_like(absent) if layout in ("OTB", "LaSOT") else ~absent
    if layout == "GOT-10k" and scored[1:].any():
        scored[0] = False
    return FrameErrors(np.nan_to_num(overlap)[scored], *distances[:, scored])


def score(errors: FrameErrors) -> Scores:
    """The curves of one sequence."""
    return Scores(
        (errors.overlap[:, None] > OVERLAPS).mean(0),
        (errors.distance[:, None] <= DISTANCES).mean(0),
        (errors.relative_distance <= NORMALISED_DISTANCE).mean(),
        errors.overlap.mean(),
    )


def overall(errors: Sequence[FrameErrors], layout: str) -> Scores:
    """The curves of a data set. GOT-10k and VOT weigh every frame alike, and the others every sequence."""
    if layout in ("GOT-10k", "VOT"):
        return score(FrameErrors(*map(np.concatenate, zip(*errors, strict=True))))
    return Scores(*(np.mean(field, axis=0) for field in zip(*map(score, errors), strict=True)))


def polygon_overlap(boxes: np.ndarray, polygons: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Intersection over union [T] of `boxes` [T, 4] and `polygons` [T, 8], inside `frame` [T, 4]."""
    start = boxes[:, :2].clip(0, frame[:, 2:])
    boxes = np.concatenate([start, (boxes[:, :2] + boxes[:, 2:]).clip(0, frame[:, 2:]) - start], -1)
    shared = _area_inside(polygons, boxes)
    union = _area_inside(polygons, frame) + boxes[:, 2:].prod(-1) - shared
    return (shared / (union + np.finfo(float).eps)).clip(0, 1)


def _area_inside(polygons: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """An outline pressed into a box encloses the area inside it, and bends only at the box's lines."""
    corners = polygons.reshape(-1, 4, 1, 2)
    edges = np.roll(corners, -1, axis=1) - corners
    low = boxes[:, None, None, :2]
    high = low + boxes[:, None, None, 2:]
    with np.errstate(invalid="ignore", divide="ignore"):
        crossings = np.concatenate(
            [np.zeros_like(edges), (low - corners) / edges, (high - corners) / edges], -1
        )
    shares = np.sort(np.nan_to_num(crossings).clip(0, 1), axis=-1).swapaxes(2, 3)
    x, y = (corners + shares * edges).clip(low, high).reshape(len(boxes), -1, 2).T
    return np.abs((x * np.roll(y, -1, axis=0) - y * np.roll(x, -1, axis=0)).sum(0)) / 2


def _moved_inside(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """As got10k bounds a box: one that overhangs the left or top is moved in, not cut."""
    corner = boxes[:, :2].clip(0, size)
    return np.concatenate([corner, boxes[:, 2:].clip(0, size - corner)], -1)
