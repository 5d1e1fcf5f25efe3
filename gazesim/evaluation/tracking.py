"""One-pass evaluation: start on each sequence's first box, and never look at the truth again."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gazesim.data.frames import Frames
from gazesim.data.tracking_sets import AnnotatedSequence
from gazesim.errors import InputError
from gazesim.evaluation.distributed import map_shared
from gazesim.evaluation.tracking_metrics import HEADLINES, FrameErrors, Scores, frame_errors, overall, score
from gazesim.geometry import as_boxes, check_boxes
from gazesim.threads import prefetch
from gazesim.tracking.session import READ_BACK_FRAMES
from gazesim.tracking.tracker import Tracker


class Outcome(NamedTuple):
    """One sequence's `boxes` [T, 4], their errors, and its share of the tracker's time."""

    boxes: np.ndarray
    errors: FrameErrors
    seconds: float


class Evaluation(NamedTuple):
    """The outcome of each sequence of a data set."""

    sequences: Sequence[AnnotatedSequence]
    outcomes: Sequence[Outcome]

    def scores(self) -> Scores:
        """The whole data set's curves."""
        return overall([outcome.errors for outcome in self.outcomes], self.sequences[0].layout)

    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json."""
        layout = self.sequences[0].layout
        each = {
            sequence.name: score(outcome.errors).figures() | _speed([outcome])
            for sequence, outcome in zip(self.sequences, self.outcomes, strict=True)
        }
        about = {"layout": layout, "headline": HEADLINES.get(layout, "auc"), "sequences": each}
        return self.scores().figures() | _speed(self.outcomes) | about


def evaluate(
    tracker: Tracker,
    sequences: Sequence[AnnotatedSequence],
    batch: int = 1,
    progress: Callable[[list[Any]], Iterable[Any]] = iter,
) -> Evaluation:
    """Run `tracker` over `sequences`, `batch` videos at a time. Processes of torchrun share the batches."""
    # Like lengths keep a batch full. Batches, and so results, do not depend on the number of processes.
    order = sorted(sequences, key=lambda sequence: -len(sequence.boxes))
    groups = [order[at : at + batch] for at in range(0, len(order), batch)]
    results = map_shared(lambda mine: [_track(tracker, group) for group in progress(mine)], groups)
    outcomes = dict(zip(map(id, order), (outcome for group in results for outcome in group), strict=True))
    return Evaluation(sequences, [outcomes[id(sequence)] for sequence in sequences])


def _track(tracker: Tracker, group: list[AnnotatedSequence]) -> list[Outcome]:
    """Track sequences as one batch. The longest is first, so those still running are always the first few."""
    boxes = np.zeros((len(group), len(group[0].boxes), 4))
    boxes[:, 0] = [sequence.boxes[0] for sequence in group]
    seconds, index, running = np.zeros(len(group)), 1, len(group)
    with closing(prefetch(_side_by_side(group), depth=max(2, READ_BACK_FRAMES // len(group)))) as steps:
        first = next(steps)
        for sequence, size in zip(group, first.size, strict=True):
            try:
                check_boxes(as_boxes(sequence.boxes[0]), size)
            except InputError as error:
                raise InputError(f"{sequence.name}: {error}") from error
        began = time.perf_counter()
        tracker.init(first, boxes[:, 0])
        seconds += (time.perf_counter() - began) / len(group)
        while chunk := list(islice(steps, max(1, READ_BACK_FRAMES // running))):
            began, found = time.perf_counter(), list[Tensor]()
            for frames in chunk:
                if len(frames.start) < running:
                    tracker.keep(range(running := len(frames.start)))
                found.append(tracker.update(frames).boxes)
            rows = torch.cat(found).cpu()
            each = (time.perf_counter() - began) / len(rows)
            for own in rows.split([len(part) for part in found]):
                boxes[: len(own), index] = own.numpy()
                seconds[: len(own)] += each
                index += 1
    boxes_of = [own[: len(sequence.boxes)] for own, sequence in zip(boxes, group, strict=True)]
    return [
        Outcome(own, frame_errors(own, sequence, size), spent)
        for own, sequence, size, spent in zip(
            boxes_of, group, first.size.tolist(), seconds.tolist(), strict=True
        )
    ]


def _side_by_side(group: list[AnnotatedSequence]) -> Iterator[Frames]:
    for frames in zip_longest(*(sequence.frames() for sequence in group)):
        pixels = [frame.pixels for frame in frames if frame is not None]
        yield Frames.shared(pixels[0], 1) if len(pixels) == 1 else Frames.each(pixels)


def _speed(outcomes: Sequence[Outcome]) -> dict[str, float]:
    frames = sum(len(outcome.boxes) for outcome in outcomes)
    return {"fps": frames / sum(outcome.seconds for outcome in outcomes), "frames": frames}
