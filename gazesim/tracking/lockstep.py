"""Several trackers, each on its own video and in its own thread, whose steps run as one batch."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from threading import Lock
from typing import Any, NamedTuple

import torch

from gazesim.data.frames import Frames
from gazesim.records import map_tensors, take_rows
from gazesim.tracking.execution import Step
from gazesim.tracking.identity import Rivals
from gazesim.tracking.noise import Noise
from gazesim.tracking.state import TrackState
from gazesim.tracking.tracker import Tracker


class Inputs(NamedTuple):
    """The arguments of a step."""

    state: TrackState
    frames: Frames
    noise: Noise
    rivals: Rivals | None


class Lockstep:
    """Holds each member's step until every member has asked for one. All must have the same settings."""

    def __init__(self) -> None:
        self._lock, self._members, self.stopped = Lock(), 0, False
        self._waiting: list[tuple[str, Step, Inputs, Future[Any]]] = []

    @contextmanager
    def member(self, tracker: Tracker) -> Iterator[None]:
        """Inside, `tracker` steps together with the other members."""
        own = tracker.steps
        tracker.steps = {kind: partial(self._ask, kind, step) for kind, step in own.items()}
        with self._lock:
            self._members += 1
        try:
            yield
        finally:
            tracker.steps = own
            with self._lock:
                self._members -= 1
                self._run_if_all_wait()

    def _ask(self, kind: str, step: Step, *inputs: Any) -> Any:
        if self.stopped:
            raise KeyboardInterrupt
        answer: Future[Any] = Future()
        with self._lock:
            self._waiting.append((kind, step, Inputs(*inputs), answer))
            self._run_if_all_wait()
        return answer.result()

    def _run_if_all_wait(self) -> None:
        if len(self._waiting) < self._members:
            return
        groups = defaultdict(list)
        for kind, step, inputs, answer in self._waiting:
            groups[kind, inputs.rivals and inputs.rivals.alike.shape[1]].append((step, inputs, answer))
        self._waiting = []
        for group in groups.values():
            steps, parts, answers = zip(*group, strict=True)
            try:
                with torch.inference_mode():
                    output = steps[0](*_joined(parts))
                ends = pairwise(accumulate((len(own.state.box) for own in parts), initial=0))
                results = [tuple(take_rows(own, slice(*rows)) for own in output) for rows in ends]
            except BaseException as error:
                for answer in answers:
                    answer.set_exception(error)
            else:
                for answer, result in zip(answers, results, strict=True):
                    answer.set_result(result)


def _joined(parts: tuple[Inputs, ...]) -> Inputs:
    offsets = accumulate((len(own.frames.pixels) for own in parts), initial=0)
    moved = (
        own._replace(frames=Frames(own.frames.pixels, own.frames.start + offset, own.frames.size))
        for own, offset in zip(parts, offsets, strict=False)
    )
    return map_tensors(lambda *tensors: torch.cat(tensors), *moved)
