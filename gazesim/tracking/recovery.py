"""Re-detection: the periphery sweeps the frame, and the tracker takes a trial step at the best places."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gazesim.data.frames import Frames
from gazesim.geometry import (
    POSE_SIZE,
    cell_centres,
    cell_grid,
    containment,
    iou,
    to_boxes,
    to_frame,
    to_poses,
)
from gazesim.records import put_rows, take_rows
from gazesim.settings import Part, setting
from gazesim.tracking.noise import Noise
from gazesim.tracking.state import TrackState

if TYPE_CHECKING:
    from gazesim.tracking.engine import Engine


class Recovery(Part):
    """Searches the whole frame for each target that is lost or in doubt."""

    every: int = setting(3, "Frames between searches for a lost target, after one on each of as many.", 1)
    below: float = setting(0.05, "A target that is not lost is sought far away below this confidence.", 0, 1)
    patience: int = setting(90, "A target that has been missing for this many frames, or is only in doubt,")
    slowdown: int = setting(4, "is sought this many times less often.", 1)
    first_every: int = setting(2, "One search in this many uses the first frame's template.", 2)
    spacing: float = setting(0.55, "The spacing of a sweep's windows, as a share of their size.", 0.1, 1)
    windows: int = setting(96, "Windows in one search. A larger frame takes several, nearest first.", 1, 4096)
    nearby: int = setting(9, "Windows in the first searches, which look for a target that leapt.", 1, 4096)
    candidates: int = setting(4, "The best places of a sweep that get a trial step.", 1, 64)
    scale_step: float = setting(0.3, "Each is also tried this much smaller and larger, in log size.")
    promising: float = setting(0.4, "A trial that is recognised this surely is repeated from its end,", 0, 1)
    trials: int = setting(3, "up to this many times in all.", 1, 16)
    distinct: float = setting(0.3, "Places of a sweep that overlap by more than this are one.", 0, 1)
    taken: float = setting(0.5, "A place is taken if this much of it or of a track lies in the other.", 0, 1)

    def forward(
        self, engine: "Engine", state: TrackState, frames: Frames, noise: Noise, rivalled: Tensor
    ) -> TrackState:
        """`state`, with each such target moved to where it is recognised, if anywhere.

        One that has look-alikes (`rivalled` [B]) would be recognised in any of them, so it waits until lost.
        """
        if not engine.loss.lose:
            return state
        for row in (state.active * state.doubted * (state.lost | ~rivalled)).nonzero():
            doubted, missing = int(state.doubted[row]), int(state.missing[row])
            if doubted <= self.every:
                seeker = take_rows(state, row)
                poses = self._sweep(engine, seeker, frames.take(row), 0, self.nearby)
            else:
                period = self.every * (1 if 0 < missing <= self.patience else self.slowdown)
                attempt, wait = divmod(doubted - 2 * self.every, period)
                if wait or (not missing and state.confidence[row] >= self.below):
                    continue
                seeker = take_rows(state, row)
                firsts, phase = divmod(attempt, self.first_every)
                sweep = attempt - firsts
                if phase == self.first_every - 1:
                    # Learning may have carried the template onto whatever hid the target. The first is clean.
                    pose = to_poses(seeker.first_box)
                    pose[:, :2] = seeker.estimate[:, :2]
                    template = engine.appearance.rolled_back(seeker.template, seeker.first_template)
                    seeker, sweep = engine.placed(seeker._replace(template=template), pose), firsts
                poses = self._sweep(engine, seeker, frames.take(row), sweep, self.windows)
            state = self._try(engine, state, seeker, row, poses, frames, noise)
        return state

    def _sweep(
        self, engine: "Engine", state: TrackState, frames: Frames, attempt: int, windows: int
    ) -> Tensor:
        """The poses [M, 5] that the periphery likes best for one target, best first, no two in one place."""
        pose = state.estimate[:, :POSE_SIZE]
        nearby = engine.appearance.survey(state.template, frames, pose)
        if nearby is None:
            return pose[:0]
        size = frames.size[0]
        counts = (
            (size / (self.spacing * to_boxes(nearby.log_likelihood.region)[0, 2:])).ceil().long().tolist()
        )
        centres = (
            (torch.cartesian_prod(*(cell_centres(count, pose.device) for count in counts)) + 1) * size / 2
        )
        centres = centres[(centres - pose[:, :2]).norm(dim=-1).argsort(stable=True)]
        centres = centres.split(windows)[attempt % math.ceil(len(centres) / windows)]

        poses = torch.cat([centres, pose[:, 2:].expand(len(centres), -1)], -1)
        copies = torch.zeros_like(centres[:, 0], dtype=torch.long)
        survey = engine.appearance.survey(take_rows(state.template, copies), frames.take(copies), poses)
        assert survey is not None
        values, region = survey.log_likelihood
        scores, cells = values.flatten(1).max(-1)
        poses[:, :2] = to_frame(cell_grid(values.shape[-1], pose.device)[cells, None], region)[:, 0]
        poses = poses[scores.argsort(descending=True, stable=True)]
        boxes = to_boxes(poses)
        return poses[~(iou(boxes[:, None], boxes) > self.distinct).tril(-1).any(-1)]

    def _try(
        self,
        engine: "Engine",
        state: TrackState,
        seeker: TrackState,
        row: Tensor,
        poses: Tensor,
        frames: Frames,
        noise: Noise,
    ) -> TrackState:
        """Put the target `seeker` in `row` [1] of `state`, if it is recognised at one of `poses` [M, 5]."""
        others = state.box[state.followed & (frames.start == frames.start[row])]

        def is_free(poses: Tensor) -> Tensor:
            return (containment(to_boxes(poses)[:, None], others) <= self.taken).all(-1)

        poses = poses[is_free(poses)][: self.candidates]
        if not len(poses):
            return state
        scales = poses.new_tensor([[0, 0, side, side, 0] for side in (0, -1, 1)]) * self.scale_step
        poses = (poses[:, None] + scales).flatten(0, 1)
        needed = engine.loss.bar(int(state.doubted[row]), int(state.missing[row]))
        for _ in range(self.trials):
            copies = row.expand(len(poses))
            trial = engine.placed(take_rows(seeker, torch.zeros_like(copies)), poses)
            _, info = engine.step(trial, frames.take(copies), take_rows(noise, copies))
            recognition = info.recognition * is_free(info.pose)
            confidence, best = recognition.max(0, keepdim=True)
            poses = info.pose[recognition >= self.promising]
            if confidence >= needed or not len(poses):
                break
        if confidence < needed:
            return state
        pose, doubted = info.pose[best], state.doubted[row]
        velocity = (pose[:, :2] - state.last_sure[row]) / doubted if doubted <= self.every else None
        found = engine.placed(seeker, pose, velocity)
        return put_rows(state, row, found._replace(confidence=confidence, found=found.active))
