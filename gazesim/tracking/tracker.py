"""The tracker as users hold it: slots for targets, a frame counter, and saving and loading."""

from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gazesim.appearance.base import AppearanceModel
from gazesim.data.frames import Frames
from gazesim.data.levels import Levels
from gazesim.devices import in_float32, resolve_device
from gazesim.errors import InputError
from gazesim.filtering import ParticleFilter
from gazesim.gaze.base import GazePolicy
from gazesim.geometry import POSE_SIZE, as_boxes, check_boxes
from gazesim.records import (
    flatten,
    leaves,
    map_tensors,
    put_rows,
    take_rows,
    to_device,
    unflatten,
    with_leaves,
)
from gazesim.settings import CLASS, Changes, describe, revise
from gazesim.tracking.detections import Detected, Ledger
from gazesim.tracking.engine import Engine, StepInfo
from gazesim.tracking.execution import Execution
from gazesim.tracking.intake import Intake
from gazesim.tracking.loss import LossRule
from gazesim.tracking.noise import NoiseSource
from gazesim.tracking.presets import preset_engine
from gazesim.tracking.result import TrackResult
from gazesim.tracking.saved import open_state, save_state
from gazesim.tracking.sightings import colours
from gazesim.tracking.state import TrackState

MAX_TARGETS = 4096
# Targets times particles. The step holds about 2 kB for each.
MAX_TOTAL_PARTICLES = 2**21

# Slots by number, or a mask over all of them.
Slots = int | Sequence[int] | Tensor


class Tracker:
    """Follows targets through frames: call `init` on the first and `update` on each one after.

    A frame is an array, a tensor or a PIL image, or `Frames` for a different video per target. Every field of
    `Engine` is an argument: a part, a value, or a mapping of changes to the part that `preset` has. `compile`
    builds the step with torch's compiler, once for these settings. On CUDA the step is replayed as a captured
    graph, unless `replay` is false. `info` is what the latest step found. Counts of over 8 bits are scaled
    between `levels`, black and white, which by default follow from the first frame.
    """

    device: torch.device
    compile: bool
    replay: bool
    frame: int  # the latest one's number
    _started: int
    _intake: Intake
    _ledger: Ledger

    def __init__(
        self,
        *,
        seed: int = 0,
        device: str | torch.device = "cpu",
        preset: str = "default",
        appearance: AppearanceModel | Changes | None = None,
        filter: ParticleFilter | Changes | None = None,
        policy: GazePolicy | Changes | None = None,
        loss: LossRule | Changes | None = None,
        compile: bool = False,
        replay: bool | None = None,
        levels: tuple[float, float] | None = None,
        **settings: Any,
    ) -> None:
        seed = seed.item() if isinstance(seed, Tensor) and seed.numel() == 1 else seed
        if not isinstance(seed, Integral):
            raise InputError(f"The seed must be a whole number, not {seed!r}.")
        given = {"appearance": appearance, "filter": filter, "policy": policy, "loss": loss, **settings}
        changes = {name: value for name, value in given.items() if value is not None}
        self.device, self.compile = resolve_device(device), compile
        self.replay = self.device.type == "cuda" if replay is None else replay
        if not isinstance(compile, bool) or not isinstance(self.replay, bool):
            raise InputError(f"compile and replay are true or false, not {compile!r} and {replay!r}.")
        if replay and self.device.type != "cuda":
            raise InputError("replay captures a CUDA graph, so it needs device=cuda.")
        self._use(preset, revise(preset_engine(preset), changes), int(seed))
        if levels is not None and not (len(levels) == 2 and levels[0] < levels[1]):
            raise InputError(f"levels are the counts of black and of white, in that order, not {levels!r}.")
        self._intake, self._ledger = Intake(None if levels is None else Levels(*map(float, levels))), Ledger()
        self.frame = 0
        self.info: StepInfo | None = None
        self._state: TrackState | None = None
        # Tensors that a state from an earlier release did not have. They start from the next frame.
        self._lacking: set[str] = set()
        # Each slot's number for drawing noise, and the numbers given out so far.
        self._targets: list[int] = []
        self._started = 0

    @classmethod
    def preset(cls, name: str, **options: Any) -> "Tracker":
        """The tracker `default`, `fast`, `deep`, `paper` or `best`, with any of the constructor's options."""
        return cls(preset=name, **options)

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting of every part, as nested plain values."""
        return {name: value for name, value in describe(self.engine).items() if name != CLASS}

    @property
    def state(self) -> TrackState:
        """The running state."""
        if self._state is None:
            raise InputError("The tracker has no targets yet: call init(frame, boxes) first.")
        return self._state

    @property
    def result(self) -> TrackResult:
        """The latest answer, as copies that the caller may change."""
        state = self.state
        centres, lost = state.belief.particles[..., :2], state.lost
        if self._ledger.missed:
            lost = lost | lost.new_tensor(
                self._ledger.unseen(self._targets, self.frame, self.engine.matcher.shown_for + 1)
            )
        result = TrackResult(
            state.box,
            state.confidence * state.identity,
            lost,
            state.gaze,
            state.active,
            centres,
            state.found,
            state.crowded,
            torch.tensor(self._targets, dtype=torch.long).to(self.device, non_blocking=True),
            state.estimate[:, :POSE_SIZE],
            self.engine.masks(state),
        )
        return with_leaves(result, map(Tensor.clone, leaves(result)))

    @in_float32
    def init(self, frame: Any, boxes: Any) -> TrackResult:
        """Start afresh, with one box or [B, 4] of them."""
        intake = Intake(self._intake.given)
        self._state = self._start(frame if isinstance(frame, Frames) else intake(frame), as_boxes(boxes))
        self._intake, self._ledger, self._lacking = intake, Ledger(), set()
        self._started = len(self._state.box)
        self._targets, self.frame = list(range(self._started)), 0
        return self.result

    @in_float32
    def update(self, frame: Any, detections: Any = None, *, corners: bool = False) -> TrackResult:
        """Follow the targets into the next frame.

        `detections` confirm, correct, start and end targets, and need no `init`. They are rows of x, y, w, h
        and optionally a score, with `corners` x1, y1, x2, y2, or one result of a torchvision detector. None
        means that no detector ran on this frame, and no rows that it found nothing.
        """
        found = None if detections is None else Detected.of(detections, corners)
        if found is not None and isinstance(frame, Frames):
            raise InputError("Detections go with one frame for all targets, and not with Frames.")
        if found is not None and self._state is None:
            self.init(frame, [])
            frame = self._read(frame)
        else:
            self._advance(self.state, frame := self._read(frame))
        if found is not None:
            self._associate(frame, found)
        return self.result

    @in_float32
    def add(self, frame: Any, boxes: Any) -> list[int]:
        """Start more targets on the latest frame, and return their slots. Free slots are used first."""
        if self._state is None:
            return list(range(len(self.init(frame, boxes).boxes)))
        state, boxes = self._state, as_boxes(boxes)
        free = (~state.active).nonzero().flatten().tolist()[: len(boxes)]
        extra = len(boxes) - len(free)
        slots = free + list(range(len(self._targets), len(self._targets) + extra))
        self._check_count(len(self._targets) + extra)
        fresh = self._start(self._read(frame), boxes)
        grown = map_tensors(lambda old, new: torch.cat([old, new[:extra]]), state, fresh)
        self._state = put_rows(grown, torch.tensor(slots, dtype=torch.long, device=self.device), fresh)
        self._targets += [0] * extra
        for slot in slots:
            self._targets[slot] = self._started
            self._started += 1
        return slots

    @in_float32
    def correct(self, frame: Any, slots: Slots, boxes: Any) -> None:
        """Move the targets in `slots` to `boxes` on the latest frame, and learn their looks afresh."""
        rows, boxes = self._rows(slots), as_boxes(boxes)
        if len(rows) != len(boxes):
            raise InputError(f"There are {len(rows)} slots to correct and {len(boxes)} boxes.")
        self._state = put_rows(self.state, rows, self._start(self._read(frame), boxes))
        for row in rows.tolist():
            self._ledger.seen.pop(self._targets[row], None)

    def remove(self, slots: Slots) -> None:
        """Stop following the targets in `slots`. The other targets keep their slots."""
        self._state = self.state._replace(active=self.state.active.index_fill(0, self._rows(slots), False))

    def keep(self, slots: Slots) -> None:
        """Drop every slot but `slots`, which are renumbered from 0 in that order, and so save time."""
        rows = self._rows(slots)
        self._state = take_rows(self.state, rows)
        self._targets = [self._targets[row] for row in rows.tolist()]

    @in_float32
    def surface(self, gazes: Tensor) -> Tensor | None:
        """What each target's policy has learned [B, M] about `gazes` [M, 2] of [-1, 1]^2, if it learns."""
        with torch.no_grad():
            return self.engine.policy.surface(self.state.policy, gazes.to(self.device))

    def save(self, path: str | Path, extra: Any = None) -> None:
        """Store the running state, its settings and weights, and the JSON value `extra`, in one file."""
        notes = {"frame": self.frame, "targets": self._targets, "started": self._started, "extra": extra}
        notes |= {"seed": self._noise.seed, "shape": self._intake.size, "lacking": sorted(self._lacking)}
        notes |= {"levels": self._intake.levels, **self._ledger.notes()}
        save_state(path, self._preset, self.engine, self.state, notes)

    @in_float32
    def load(self, path: str | Path) -> Any:
        """Continue from a saved state, under its own settings and seed, and return its `extra`.

        It is refused if this tracker was given a preset, part or setting that the saved one did not have.
        """
        preset, engine, tensors, notes = open_state(path, self._preset, self.engine)
        count, blank = len(notes["targets"]), torch.zeros(8, 8, 3, dtype=torch.uint8, device=self.device)
        with torch.no_grad():
            one = engine.to(self.device).init(Frames.shared(blank, 1), as_boxes([0, 0, 8, 8]).to(self.device))
        like = flatten(map_tensors(lambda tensor: tensor.expand(count, *tensor.shape[1:]), one))
        whole = {name: tensors.get(name, own).to(self.device) for name, own in like.items()}
        if unfit := [name for name, own in like.items() if whole[name].shape != own.shape]:
            raise InputError(f"{path} was saved by a tracker with other settings: {unfit[0]} does not fit.")
        self._use(preset, engine, notes["seed"])
        self._state = unflatten(one, whole)
        self._lacking = like.keys() - tensors.keys() | set(notes.get("lacking", ()))
        self.frame, self._targets, self._started = notes["frame"], notes["targets"], notes["started"]
        levels = Levels(*notes["levels"]) if notes.get("levels") else None
        self._intake, self._ledger = Intake(self._intake.given, levels, notes["shape"]), Ledger.of(notes)
        return notes["extra"]

    def _advance(self, state: TrackState, frame: Tensor | Frames) -> None:
        engine, frames, number = self.engine, self._frames(frame, len(self._targets)), self.frame + 1
        if self._targets:
            with torch.inference_mode():
                state = self._completed(state, frames)
                state = state._replace(policy=engine.policy.maintain(state.policy, number))
                noise, rivals = self._noise.draw(self._targets, number), engine.rivals(state, frames)
                self._execution.prepare(state, frames, noise)
                step = self.steps["glance" if self.frame % engine.fixate_every else "step"]
                state, self.info = step(state, frames, noise, rivals)
                state = engine.maintain(self._execution, state, frames, noise, rivals, number)
        self._state, self.frame, self._lacking = state, number, set()

    def _associate(self, pixels: Tensor, found: Detected) -> None:
        """Confirm, end and start targets by what a detector `found`."""
        state, matcher, ledger = self.state, self.engine.matcher, self._ledger
        found = found.within(torch.tensor(pixels.shape[1::-1]))
        frames, boxes = self._frames(pixels, len(found.boxes)), found.boxes.to(self.device)
        found = found._replace(colours=colours(frames, boxes))
        rows, columns, new = ledger.match(matcher, self._targets, state, self.frame, found)
        if len(rows := rows.to(self.device)):
            with torch.no_grad():
                confirmed = self.engine.confirmed(
                    take_rows(state, rows), frames.take(columns), boxes[columns]
                )
                self._state = put_rows(state, rows, confirmed)
        gone = ledger.unseen(self._targets, self.frame, matcher.patience)
        self.remove(torch.tensor(gone, dtype=torch.bool))
        slots = rows.tolist() + (self.add(pixels, found.boxes[new]) if len(new) else [])
        shown = take_rows(found, torch.cat([columns, new]))
        ledger.show([self._targets[slot] for slot in slots], self.frame, shown, matcher.memory)

    @in_float32
    def _use(self, preset: str, engine: Engine, seed: int) -> None:
        self._preset, self.engine = preset, engine.to(self.device)
        self._noise = NoiseSource(seed, engine.filter, self.device)
        self._execution = Execution(engine, self.device, self.compile, self.replay)
        self.steps = self._execution.moves

    def _completed(self, state: TrackState, frames: Frames) -> TrackState:
        if not self._lacking:
            return state
        fresh = flatten(self.engine.init(frames, state.box))
        return unflatten(state, flatten(state) | {name: fresh[name] for name in self._lacking})

    def _start(self, frame: Tensor | Frames, boxes: Tensor) -> TrackState:
        self._check_count(len(boxes))
        if not len(boxes):
            return take_rows(self._start(torch.zeros(8, 8, 3).byte(), as_boxes([0, 0, 8, 8])), slice(0))
        frames = self._frames(frame, len(boxes))
        check_boxes(boxes, frames.size)
        with torch.no_grad():
            return self.engine.init(frames, boxes.to(self.device))

    def _check_count(self, targets: int) -> None:
        particles = self.engine.filter.count
        if targets > (most := min(MAX_TARGETS, MAX_TOTAL_PARTICLES // particles)):
            raise InputError(
                f"{targets} targets are too many: the limit is {most} with {particles} particles."
            )

    def _read(self, frame: Any) -> Tensor | Frames:
        return frame if isinstance(frame, Frames) else self._intake(frame)

    def _frames(self, frame: Tensor | Frames, batch: int) -> Frames:
        if not isinstance(frame, Frames):
            return Frames.shared(frame.to(self.device), batch)
        if len(frame.start) != batch:
            raise InputError(f"There are {len(frame.start)} frames for {batch} targets.")
        return to_device(frame, self.device)

    def _rows(self, slots: Slots) -> Tensor:
        rows, active = torch.as_tensor(slots).flatten().to(self.device), self.state.active.tolist()
        if rows.dtype == torch.bool:
            if len(rows) != len(active):
                raise InputError(f"The mask has {len(rows)} values, for {len(active)} slots.")
            return (rows & self.state.active).nonzero()[:, 0]
        if len(rows) and rows.is_floating_point():
            raise InputError(f"Slots are whole numbers or a boolean mask, not {rows.tolist()}.")
        for slot in rows.tolist():
            if not (0 <= slot < len(active) and active[slot]):
                raise InputError(f"Slot {slot} holds no target.")
        return rows.long()
