"""The tracker as users hold it: slots for targets, a frame counter, and saving and loading."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gazesim.appearance.base import AppearanceModel
from gazesim.data.frames import Frames, as_frame
from gazesim.data.store import load_tensors, save_tensors
from gazesim.devices import resolve_device
from gazesim.errors import InputError
from gazesim.filtering import ParticleFilter
from gazesim.gaze.base import GazePolicy
from gazesim.geometry import as_boxes, check_boxes
from gazesim.records import flatten, map_tensors, put_rows, take_rows, unflatten
from gazesim.tracking.engine import Engine, TrackState
from gazesim.tracking.loss import LossRule
from gazesim.tracking.noise import NoiseSource
from gazesim.tracking.presets import preset_parts
from gazesim.tracking.recovery import recover
from gazesim.tracking.replay import Replay

MAX_TARGETS = 4096
# Targets times particles. The step holds about 2 kB for each.
MAX_TOTAL_PARTICLES = 2**21
STATE_KIND = "tracker state"

Slots = int | Sequence[int] | Tensor


class TrackResult(NamedTuple):
    """One frame's answer for each of B slots, on the tracker's device."""

    boxes: Tensor  # [B, 4]: x, y, w, h. A lost target keeps its last box.
    confidence: Tensor  # [B], from 0 to 1
    lost: Tensor  # [B], bool
    gaze: Tensor  # [B, 2], in frame pixels
    active: Tensor  # [B], bool: false for a slot whose target was removed
    particles: Tensor  # [B, N, 2], centres in frame pixels


class Tracker:
    """Follows targets through frames: call `init` on the first and `update` on each one after.

    A frame is an array, a tensor or a PIL image, or `Frames` for a different video per target. Any part that
    is not given comes from `preset`. On CUDA, `replay` runs the step as a captured graph.
    """

    def __init__(
        self,
        *,
        seed: int = 0,
        device: str | torch.device = "cpu",
        preset: str = "default",
        appearance: AppearanceModel | None = None,
        filter: ParticleFilter | None = None,
        policy: GazePolicy | None = None,
        loss: LossRule | None = None,
        replay: bool = False,
    ) -> None:
        if not isinstance(seed, int):
            raise InputError(f"The seed must be a whole number, not {seed!r}.")
        given: dict[str, Any] = {"appearance": appearance, "filter": filter, "policy": policy, "loss": loss}
        parts: dict[str, Any] = preset_parts(preset) | {
            name: part for name, part in given.items() if part is not None
        }
        self.device = resolve_device(device)
        self.engine = Engine(**parts).to(self.device)
        if replay and self.device.type != "cuda":
            raise InputError("replay captures a CUDA graph, so it needs device=cuda.")
        self._step, self._glide = (
            Replay(move) if replay else move for move in (self.engine.step, self.engine.glide)
        )
        self.frame = 0
        self._noise = NoiseSource(seed, self.engine.filter, self.device)
        self._state: TrackState | None = None
        # Each slot's number for drawing noise, and the numbers given out so far.
        self._targets: list[int] = []
        self._started = 0
        self._shape: list[int] | None = None

    @classmethod
    def preset(cls, name: str, **options: Any) -> "Tracker":
        """The tracker `default`, `fast`, `paper` or `best`, with any of the constructor's options."""
        return cls(preset=name, **options)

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
        centres = state.belief.particles[..., :2]
        result = TrackResult(
            state.box, state.confidence, state.missing > 0, state.gaze, state.active, centres
        )
        return map_tensors(Tensor.clone, result)

    def init(self, frame: Any, boxes: Any) -> TrackResult:
        """Start afresh, with one box or [B, 4] of them."""
        self._state, self._shape = self._start(frame, as_boxes(boxes)), None
        self._same_size(frame)
        self._started = len(self._state.box)
        self._targets, self.frame = list(range(self._started)), 0
        return self.result

    def update(self, frame: Any) -> TrackResult:
        """Follow the targets into the next frame."""
        state, frames = self.state, self._frames(self._same_size(frame), len(self._targets))
        number = self.frame + 1
        with torch.inference_mode():
            state = state._replace(policy=self.engine.policy.maintain(state.policy, number))
            noise = self._noise.draw(self._targets, number)
            move = self._glide if number % self.engine.fixate_every else self._step
            state = recover(self.engine, move(state, frames, noise), frames, noise, number)
        self._state, self.frame = state, number
        return self.result

    def add(self, frame: Any, boxes: Any) -> list[int]:
        """Start more targets on the latest frame, and return their slots. Free slots are used first."""
        if self._state is None:
            return list(range(len(self.init(frame, boxes).boxes)))
        state, boxes = self._state, as_boxes(boxes)
        free = (~state.active).nonzero().flatten().tolist()[: len(boxes)]
        extra = len(boxes) - len(free)
        slots = free + list(range(len(self._targets), len(self._targets) + extra))
        self._check_count(len(self._targets) + extra)
        fresh = self._start(frame, boxes)
        grown = map_tensors(lambda old, new: torch.cat([old, new[:extra]]), state, fresh)
        self._state = put_rows(grown, torch.tensor(slots, device=self.device), fresh)
        self._targets += [0] * extra
        for slot in slots:
            self._targets[slot] = self._started
            self._started += 1
        return slots

    def correct(self, frame: Any, slots: Slots, boxes: Any) -> None:
        """Move the targets in `slots` to `boxes` on the latest frame, and learn their looks afresh."""
        rows, boxes = self._rows(slots), as_boxes(boxes)
        if len(rows) != len(boxes):
            raise InputError(f"There are {len(rows)} slots to correct and {len(boxes)} boxes.")
        self._state = put_rows(self.state, rows, self._start(frame, boxes))

    def remove(self, slots: Slots) -> None:
        """Stop following the targets in `slots`. The other targets keep their slots."""
        self._state = self.state._replace(active=self.state.active.index_fill(0, self._rows(slots), False))

    def keep(self, slots: Slots) -> None:
        """Drop every slot but `slots`, which are renumbered from 0 in that order, and so save time."""
        rows = self._rows(slots)
        if not len(rows):
            raise InputError("Keep at least one slot.")
        self._state = take_rows(self.state, rows)
        self._targets = [self._targets[row] for row in rows.tolist()]

    def surface(self, gazes: Tensor) -> Tensor | None:
        """What each target's policy has learned [B, M] about `gazes` [M, 2] of [-1, 1]^2, if it learns."""
        with torch.no_grad():
            return self.engine.policy.surface(self.state.policy, gazes.to(self.device))

    def save(self, path: str | Path, extra: Any = None) -> None:
        """Store the running state, and the JSON value `extra`, in one file."""
        counters = {"frame": self.frame, "targets": self._targets, "started": self._started}
        settings = {
            "parts": self.engine.describe(),
            "seed": self._noise.seed,
            "shape": self._shape,
            "extra": extra,
            **counters,
        }
        save_tensors(path, STATE_KIND, flatten(self.state), settings)

    def load(self, path: str | Path) -> Any:
        """Continue from a file that a tracker with the same parts saved, and return its `extra`."""
        tensors, settings = load_tensors(path, STATE_KIND)
        parts = self.engine.describe()
        if differing := [name for name in parts if parts[name] != settings["parts"].get(name)]:
            raise InputError(
                f"{path} was saved by a tracker with other settings: {', '.join(differing[:4])}."
            )
        like = self._start(torch.zeros(8, 8, 3, dtype=torch.uint8), as_boxes([0, 0, 8, 8]))
        self._state = unflatten(like, {name: tensor.to(self.device) for name, tensor in tensors.items()})
        self._noise = NoiseSource(settings["seed"], self.engine.filter, self.device)
        self.frame, self._targets, self._started = settings["frame"], settings["targets"], settings["started"]
        self._shape = settings["shape"]
        return settings["extra"]

    def _start(self, frame: Any, boxes: Tensor) -> TrackState:
        self._check_count(len(boxes))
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

    def _same_size(self, frame: Any) -> Tensor | Frames:
        """The frame, checked against the first one: boxes in one size would be silently wrong in another."""
        if isinstance(frame, Frames):
            return frame
        pixels = as_frame(frame)
        shape = [pixels.shape[1], pixels.shape[0]]
        self._shape = self._shape or shape
        if shape != self._shape:
            raise InputError(
                "This frame is {}x{}, but the first was {}x{}: resize it, or call init again.".format(
                    *shape, *self._shape
                )
            )
        return pixels

    def _frames(self, frame: Any, batch: int) -> Frames:
        if not isinstance(frame, Frames):
            return Frames.shared(as_frame(frame).to(self.device), batch)
        if len(frame.start) != batch:
            raise InputError(f"There are {len(frame.start)} frames for {batch} targets.")
        return map_tensors(lambda tensor: tensor.to(self.device), frame)

    def _rows(self, slots: Slots) -> Tensor:
        rows = torch.as_tensor(slots, dtype=torch.long).flatten()
        active = self.state.active.tolist()
        for slot in rows.tolist():
            if not (0 <= slot < len(active) and active[slot]):
                raise InputError(f"Slot {slot} holds no target.")
        return rows.to(self.device)
