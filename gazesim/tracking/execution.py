"""Ways to run the step faster without changing its answer: in blocks on a CPU, and as a graph on CUDA."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.data.frames import Frames
from gazesim.records import flatten, map_tensors, take_rows
from gazesim.tracking.engine import StepInfo
from gazesim.tracking.identity import Rivals
from gazesim.tracking.noise import Noise
from gazesim.tracking.state import TrackState

Step = Callable[[TrackState, Frames, Noise, Rivals | None], tuple[TrackState, StepInfo]]

# Eager runs before a capture, in which cuDNN, cuBLAS and cuFFT choose kernels and allocate workspaces.
WARM_UP_RUNS = 3


class Inputs(NamedTuple):
    state: TrackState
    frames: Frames
    noise: Noise
    rivals: Rivals | None


@dataclass
class Blocks:
    """Calls `step` on `size` targets at a time.

    On a CPU the temporaries of hundreds are mapped afresh on every frame, which more than doubles the time.
    """

    step: Step
    size: int = 32

    def __call__(
        self, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None
    ) -> tuple[TrackState, StepInfo]:
        if len(state.box) <= 2 * self.size:
            return self.step(state, frames, noise, rivals)
        blocks = [slice(start, start + self.size) for start in range(0, len(state.box), self.size)]
        before = [take_rows(state, rows) for rows in blocks]
        steps = [
            self.step(part, frames.take(rows), take_rows(noise, rows), take_rows(rivals, rows))
            for part, rows in zip(before, blocks, strict=True)
        ]
        after, infos = zip(*steps, strict=True)
        # What the step left as it was, such as the first template, is not copied.
        state = map_tensors(
            lambda whole, old, *new: whole if new[0] is old else torch.cat(new), state, before[0], *after
        )
        return state, map_tensors(lambda *parts: torch.cat(parts), *infos)


def capture_graph(work: Callable[[], None]) -> Callable[[], None]:
    """A function that replays the kernels which `work` launches on the current device."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP_RUNS):
            work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    # Thread-local, because the decoding thread pins memory meanwhile.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        work()
    return graph.replay


class Replay:
    """Calls `step` through a graph that reads and writes fixed buffers. New shapes get a new graph."""

    def __init__(
        self, step: Step, capture: Callable[[Callable[[], None]], Callable[[], None]] = capture_graph
    ) -> None:
        self.step, self.capture = step, capture
        self._shapes: list[torch.Size] = []

    def __call__(
        self, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None
    ) -> tuple[TrackState, StepInfo]:
        inputs = Inputs(state, frames, noise, rivals)
        shapes = [tensor.shape for tensor in flatten(inputs).values()]
        with torch.cuda.device_of(state.box):
            if shapes != self._shapes:
                self._inputs = map_tensors(lambda t: t.clone(memory_format=torch.contiguous_format), inputs)
                self._replay, self._shapes = self.capture(self._work), shapes
            map_tensors(Tensor.copy_, self._inputs, inputs)
            self._replay()
        return map_tensors(Tensor.clone, self._output[0]), map_tensors(Tensor.clone, self._output[1])

    def _work(self) -> None:
        self._output = self.step(*self._inputs)
