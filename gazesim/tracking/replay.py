"""A pure function of records, replayed as a CUDA graph so that the host launches it in one call."""

from collections.abc import Callable
from typing import Any

import torch

from gazesim.lowlevel import copy_each
from gazesim.records import leaves, with_leaves


def capture_graph(work: Callable[[], None], warm_up: int = 3) -> Callable[[], None]:
    """A function that replays the kernels which `work` launches on the current device.

    In the `warm_up` runs before, cuDNN, cuBLAS and cuFFT choose kernels and allocate workspaces.
    """
    # A stream of this device: torch's own is that of the first device which captured anything.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(warm_up):
            work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    # Thread-local, because the decoding thread pins memory meanwhile.
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        work()
    return graph.replay


class Replay:
    """Calls `function` through a graph that reads and writes fixed buffers.

    New shapes get a new graph once they have lasted for `settled` calls, since a capture costs several.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        capture: Callable[[Callable[[], None]], Callable[[], None]] = capture_graph,
        settled: int = 8,
    ) -> None:
        self.function, self.capture, self.settled = function, capture, settled
        self._shapes: list[torch.Size] = []
        self._wait = 0

    def __call__(self, *arguments: Any) -> Any:
        inputs = leaves(arguments)
        if (shapes := [tensor.shape for tensor in inputs]) != self._shapes:
            self._wait, self._shapes = self.settled if self._shapes else 0, shapes
            self._replay: Callable[[], None] | None = None
        if self._wait:
            self._wait -= 1
            return self.function(*arguments)
        with torch.cuda.device_of(inputs[0]):
            if self._replay is None:
                self._fixed = [own.clone(memory_format=torch.contiguous_format) for own in inputs]
                self._inputs = with_leaves(arguments, self._fixed)
                self._replay = self.capture(self._work)
            copy_each(self._fixed, inputs)
            self._replay()
        # What the function left as it was is the caller's own tensor, and the rest is copied out.
        answers = {id(fixed): own for fixed, own in zip(self._fixed, inputs, strict=True)}
        made = [own for own in leaves(self._output) if id(own) not in answers]
        copy_each(copies := [torch.empty_like(own) for own in made], made)
        answers |= zip(map(id, made), copies, strict=True)
        return with_leaves(self._output, [answers[id(own)] for own in leaves(self._output)])

    def _work(self) -> None:
        self._output = self.function(*self._inputs)
