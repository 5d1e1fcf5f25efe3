"""Ways to run an engine's pure functions faster: compiled, in blocks on a CPU, and as a graph on CUDA."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gazesim.data.frames import Frames
from gazesim.errors import Fallback, cause
from gazesim.geometry import POSE_SIZE
from gazesim.records import leaves, map_tensors, take_rows
from gazesim.tracking.compiling import Compiled
from gazesim.tracking.engine import Engine, StepInfo
from gazesim.tracking.identity import Rivals
from gazesim.tracking.noise import Noise
from gazesim.tracking.replay import Replay
from gazesim.tracking.state import TrackState

Step = Callable[[TrackState, Frames, Noise, Rivals | None], tuple[TrackState, StepInfo]]
# Takes a record, `Frames` and any more records, and returns a record. All have a row a target.
Function = Callable[..., Any]


class Execution:
    """Runs the `step`, `glance` and `scan` of `engine` in the fastest way that was asked for and works.

    `moves` holds the first two as each frame calls them. A search's batches vary, so it gets no CUDA graph.
    """

    def __init__(self, engine: Engine, device: torch.device, compile: bool, replay: bool) -> None:
        self.engine, self.device, self.compile = engine, device, compile
        self._compiled: dict[str, Function] = {}
        self._layout: list[Any] = []
        self.step: Function
        self.scan, self.step = self._function("scan"), partial(self._lean, self._function("step"))
        self.upkeep = self._in_blocks(engine.appearance.maintain)
        self.moves: dict[str, Step] = {}
        for name in ("step", "glance"):
            plain = self._function(name)
            move = Checked(plain, Replay(plain), "Graph replay") if replay else plain
            self.moves[name] = partial(self._lean, move)

    def prepare(self, state: TrackState, frames: Frames, noise: Noise) -> None:
        """Compile for such inputs, if that is wanted and not done, so that nothing is built in mid-run."""
        # A build checks nothing about its arguments, and users make their own `Frames`.
        layout = [(own.shape[1:], own.dtype) for own in frames] if self.compile else []
        if layout == self._layout:
            return
        engine, self._compiled, self._layout = self.engine, {}, layout
        moving = (_needed(state), frames, noise, padded(None, state, engine.look_alikes.neighbours))
        examples: dict[str, tuple[Any, ...]] = {"step": moving}
        if engine.fixate_every > 1:
            examples["glance"] = moving
        scanning = (engine.appearance.surveyed(state.template), frames, state.estimate[:, :POSE_SIZE])
        if engine.loss.lose and engine.scan(*scanning):
            examples["scan"] = scanning
        try:
            with torch.inference_mode(False), torch.no_grad():
                self._compiled = {
                    name: Checked(getattr(engine, name), Compiled(engine, name, example), "The compiled step")
                    for name, example in examples.items()
                }
        except Exception as error:  # torch raises many kinds, and none of them need stop the run.
            warnings.warn(Fallback(f"Cannot compile, so this runs uncompiled: {cause(error)}"), stacklevel=1)

    def _function(self, name: str) -> Function:
        return self._in_blocks(partial(self._call, name))

    def _in_blocks(self, function: Function) -> Function:
        return Blocks(function) if self.device.type == "cpu" else function

    def _call(self, name: str, *arguments: Any) -> Any:
        return (self._compiled.get(name) or getattr(self.engine, name))(*arguments)

    def _lean(
        self, move: Function, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None = None
    ) -> tuple[TrackState, StepInfo]:
        """`move`, without what it would only carry along, and if compiled, with rivals of one shape."""
        rivals = padded(rivals, state, self.engine.look_alikes.neighbours) if self._compiled else rivals
        after, info = move(_needed(state), frames, noise, rivals)
        return after._replace(first_template=state.first_template, sight=state.sight), info


def padded(rivals: Rivals | None, state: TrackState, count: int) -> Rivals:
    """`rivals`, filled up to `count` with neighbours that are not alike."""
    if rivals and not (count := count - rivals.alike.shape[1]):
        return rivals
    poses = state.estimate[:, None, :POSE_SIZE].expand(-1, count, -1)
    nobody = Rivals(poses, poses.new_zeros(poses.shape[:2], dtype=torch.bool))
    return map_tensors(lambda *own: torch.cat(own, 1), rivals, nobody) if rivals else nobody


def _needed(state: TrackState) -> TrackState:
    return state._replace(first_template=None, sight=None)


@dataclass
class Checked:
    """Calls `fast`, which must first agree with `plain` on `checks` calls. If it fails, it is dropped.

    It may disagree `chances` times, when the plain answer stands: rounding can decide a tie another way.
    """

    plain: Function
    fast: Function
    name: str
    checks: int = 3
    chances: int = 1

    def __call__(self, *arguments: Any) -> Any:
        if self.fast is self.plain:
            return self.plain(*arguments)
        expected = self.plain(*arguments) if self.checks else None
        try:
            answer = self.fast(*arguments)
        except RuntimeError as error:
            self._drop(cause(error))
            return self.plain(*arguments)
        if not self.checks or all(map(_agree, leaves(answer), leaves(expected))):
            self.checks = max(self.checks - 1, 0)
            return answer
        self.chances -= 1
        if self.chances < 0:
            self._drop("its answers differ from the plain step's")
        return expected

    def _drop(self, reason: str) -> None:
        warnings.warn(Fallback(f"{self.name} is off for this run: {reason}"), stacklevel=1)
        self.fast = self.plain


def _agree(first: Tensor, second: Tensor, tolerance: float = 0.02, share: float = 0.8) -> bool:
    """Whether most values are close. Rounding can send a few particles or pixels another way."""
    if first.shape != second.shape:
        return False
    first, second = (own if own.is_complex() else own.float() for own in (first, second))
    close = (first - second).abs() <= tolerance * (second.abs() + second.abs().mean() + 0.1)
    return bool(close.sum() >= share * close.numel())


@dataclass
class Blocks:
    """Calls `function` on `size` targets at a time.

    On a CPU the temporaries of hundreds are mapped afresh on every frame, which more than doubles the time.
    """

    function: Function
    size: int = 16

    def __call__(self, first: Any, frames: Frames, *others: Any, **options: Any) -> Any:
        if len(frames.start) <= 1.5 * self.size:
            return self.function(first, frames, *others, **options)
        blocks = [slice(start, start + self.size) for start in range(0, len(frames.start), self.size)]
        parts = [(take_rows(first, rows), frames.take(rows), *take_rows(others, rows)) for rows in blocks]
        # What the function left as it was in every block is not copied.
        columns = zip(*(leaves(part[0]) for part in parts), strict=True)
        wholes = {(*map(id, pieces),): whole for pieces, whole in zip(columns, leaves(first), strict=True)}

        def joined(*pieces: Tensor) -> Tensor:
            whole = wholes.get((*map(id, pieces),))
            return torch.cat(pieces) if whole is None else whole

        return map_tensors(joined, *(self.function(*part, **options) for part in parts))
