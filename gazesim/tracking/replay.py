"""CUDA-graph replay of the step, which saves launching its several hundred small kernels one by one."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.data.frames import Frames
from gazesim.records import flatten, map_tensors
from gazesim.tracking.engine import TrackState
from gazesim.tracking.noise import Noise

# Eager runs before a capture, in which cuDNN, cuBLAS and cuFFT choose kernels and allocate workspaces.
WARM_UP_RUNS = 3


class Inputs(NamedTuple):
    state: TrackState
    frames: Frames
    noise: Noise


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
        self,
        step: Callable[[TrackState, Frames, Noise], TrackState],
        capture: Callable[[Callable[[], None]], Callable[[], None]] = capture_graph,
    ) -> None:
        self.step, self.capture = step, capture
        self._shapes: list[torch.Size] = []

    def __call__(self, state: TrackState, frames: Frames, noise: Noise) -> TrackState:
        inputs = Inputs(state, frames, noise)
        shapes = [tensor.shape for tensor in flatten(inputs).values()]
        with torch.cuda.device_of(state.box):
            if shapes != self._shapes:
                self._inputs = map_tensors(lambda t: t.clone(memory_format=torch.contiguous_format), inputs)
                self._replay, self._shapes = self.capture(self._work), shapes
            map_tensors(Tensor.copy_, self._inputs, inputs)
            self._replay()
        return map_tensors(Tensor.clone, self._output)

    def _work(self) -> None:
        self._output = self.step(*self._inputs)
