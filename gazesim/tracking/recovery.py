"""Re-detection: the periphery sweeps the frame, and the tracker takes a trial step at the best places."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from gazesim.data.frames import Frames
from gazesim.geometry import POSE_SIZE, containment, iou, to_boxes, to_poses
from gazesim.lowlevel import batch_size, block_size
from gazesim.records import choose, pick, put_rows, row_bytes, take_rows
from gazesim.settings import Part, setting
from gazesim.tracking.noise import Noise
from gazesim.tracking.state import TrackState

if TYPE_CHECKING:
    from gazesim.tracking.engine import Engine, Runner


class Search(NamedTuple):
    """What S targets are due on this frame. All are [S]."""

    rows: Tensor
    windows: Tensor  # how many its sweep has
    sweep: Tensor  # how many such sweeps came before, which decides the part of a large frame that is next
    afresh: Tensor  # whether it uses the first frame's template


class Places(NamedTuple):
    """Up to M places for each of S targets."""

    poses: Tensor  # [S, M, 5]
    real: Tensor  # [S, M]: false for padding


class Recovery(Part):
    """Searches the whole frame for the targets that are lost or in doubt, all in one batch."""

    every: int = setting(3, "Frames between searches for a lost target, after one on each of as many.", 1)
    below: float = setting(0.05, "A target that is not lost is sought far away below this confidence.", 0, 1)
    patience: int = setting(90, "A target that has been missing for this many frames, or is only in doubt,")
    slowdown: int = setting(4, "is sought this many times less often.", 1)
    first_every: int = setting(2, "One search in this many uses the first frame's template.", 2)
    spacing: float = setting(0.55, "The spacing of a sweep's windows, as a share of their size.", 0.1, 1)
    windows: int = setting(96, "Windows in one search. A larger frame takes several, nearest first.", 1, 4096)
    nearby: int = setting(9, "Windows in the first searches, which look for a target that leapt.", 1, 4096)
    candidates: int = setting(4, "The best places of a sweep that get a trial step.", 1, 64)
    promising: float = setting(0.5, "A trial that is recognised this surely is repeated from its end,", 0, 1)
    trials: int = setting(3, "up to this many times in all,", 1, 16)
    scale_step: float = setting(0.3, "and is also tried this much smaller and larger, in log size.")
    distinct: float = setting(0.3, "Places of a sweep that overlap by more than this are one.", 0, 1)
    taken: float = setting(0.5, "A place is taken if this much of it or of a track lies in the other.", 0, 1)

    def forward(
        self, run: "Runner", state: TrackState, frames: Frames, noise: Noise, rivalled: Tensor
    ) -> TrackState:
        """`state`, with each such target moved to where it is recognised, if anywhere.

        One that has look-alikes (`rivalled` [B]) would be recognised in any of them, so it waits until lost.
        """
        if not run.engine.loss.lose or not state.doubted.any():
            return state
        if not len((due := self._due(state, rivalled)).rows):
            return state
        size = batch_size(row_bytes(state.template) * 3 * self.candidates, due.rows.device)
        for start in range(0, len(due.rows), size):
            search = take_rows(due, slice(start, start + size))
            seekers = self._seekers(run.engine, take_rows(state, search.rows), search.afresh)
            if places := self._sweep(run, seekers, frames.take(search.rows), search):
                state = self._try(run, state, seekers, search.rows, places, frames, noise)
        return state

    def _due(self, state: TrackState, rivalled: Tensor) -> Search:
        doubted, lost = state.doubted, state.lost
        early = doubted <= self.every
        period = self.every * torch.where(lost & (state.missing <= self.patience), 1, self.slowdown)
        attempt, wait = (doubted - 2 * self.every) // period, (doubted - 2 * self.every) % period
        later = ~early & (wait == 0) & (lost | (state.confidence < self.below))
        rows = (state.active & (doubted > 0) & (lost | ~rivalled) & (early | later)).nonzero()[:, 0]
        firsts, afresh = attempt // self.first_every, later & ((attempt + 1) % self.first_every == 0)
        sweep = torch.where(afresh, firsts, attempt - firsts) * later
        return Search(rows, *take_rows((torch.where(early, self.nearby, self.windows), sweep, afresh), rows))

    def _seekers(self, engine: "Engine", state: TrackState, afresh: Tensor) -> TrackState:
        """Learning may have carried a template onto whatever hid the target. The first one is clean."""
        if not afresh.any():
            return state
        pose = torch.cat([state.estimate[:, :2], to_poses(state.first_box)[:, 2:]], -1)
        template = engine.appearance.rolled_back(state.template, state.first_template)
        return choose(afresh, engine.placed(state._replace(template=template), pose), state)

    def _sweep(self, run: "Runner", state: TrackState, frames: Frames, search: Search) -> Places | None:
        """The places that the periphery likes best, best first, no two in one spot."""
        pose, template = state.estimate[:, :POSE_SIZE], run.engine.appearance.surveyed(state.template)
        if not (nearby := run.scan(template, frames, pose)):
            return None
        poses, real = self._windows(pose, to_boxes(nearby.region)[:, 2:], frames.size, search)
        scores = torch.full_like(poses[..., 0], -torch.inf)
        for pairs in real.nonzero().split(block_size(row_bytes(template), pose.device)):
            seeker, _ = at = pairs.unbind(1)
            peaks = run.scan(take_rows(template, seeker), frames.take(seeker), poses[at])
            scores[at], poses[at] = peaks.score, peaks.pose
        order = scores.argsort(descending=True, stable=True)
        poses = poses.take_along_dim(order[..., None], 1)
        boxes = to_boxes(poses)
        repeated = (iou(boxes[:, :, None], boxes[:, None]) > self.distinct).tril(-1).any(-1)
        return Places(poses, real.gather(1, order) & ~repeated)

    def _windows(self, pose: Tensor, extent: Tensor, frame_sizes: Tensor, search: Search) -> Places:
        """The next windows, `extent` [S, 2] large, of those that tile each frame, nearest to `pose` first."""
        counts = (frame_sizes / (self.spacing * extent)).ceil().long()
        total, down = counts.prod(-1, keepdim=True), counts[:, 1:]
        numbers = torch.arange(int(total.max()), device=pose.device)
        centres = (torch.stack([numbers // down, numbers % down], -1) + 0.5) * (frame_sizes / counts)[:, None]
        distance = (centres - pose[:, None, :2]).norm(dim=-1).masked_fill(numbers >= total, torch.inf)
        windows, within = search.windows[:, None], numbers[: max(self.windows, self.nearby)]
        ranks = search.sweep[:, None] % -(-total // windows) * windows + within
        chosen = distance.argsort(stable=True).gather(1, ranks.minimum(total - 1))
        centres = centres.take_along_dim(chosen[..., None], 1)
        poses = torch.cat([centres, pose[:, None, 2:].expand(-1, len(within), -1)], -1)
        return Places(poses, (within < windows) & (ranks < total))

    def _try(
        self,
        run: "Runner",
        state: TrackState,
        seekers: TrackState,
        rows: Tensor,
        places: Places,
        frames: Frames,
        noise: Noise,
    ) -> TrackState:
        """Put in `rows` [S] of `state` those `seekers` that are recognised at one of their `places`."""
        engine, same_video = run.engine, frames.start[rows, None] == frames.start
        others = (state.followed & same_video)[:, None]

        def is_free(poses: Tensor) -> Tensor:
            return ~((containment(to_boxes(poses)[:, :, None], state.box) > self.taken) & others).any(-1)

        free = places.real & is_free(places.poses)
        order = (~free).byte().argsort(stable=True)[:, : self.candidates]
        scales = places.poses.new_tensor([[[[0, 0, side, side, 0]]] for side in (0, -1, 1)]) * self.scale_step
        poses = torch.cat([*(places.poses.take_along_dim(order[..., None], 1) + scales)], 1)
        doubted, lean = state.doubted[rows], seekers._replace(first_template=None)
        # Other sizes wait for a promising trial, but not just after a leap, which a larger box may reach.
        scaled = torch.arange(poses.shape[1], device=rows.device) >= order.shape[1]
        waiting = scaled & (doubted > self.every)[:, None]
        open_ = free.gather(1, order).repeat(1, len(scales)) & ~waiting
        needed, recognition = engine.loss.bar(doubted, state.missing[rows]), torch.zeros_like(poses[..., 0])
        for trial in range(self.trials):
            seeker, _ = at = open_.nonzero().unbind(1)
            if not len(seeker):
                break
            tried = engine.placed(take_rows(lean, seeker), poses[at])
            _, info = run.step(tried, frames.take(rows[seeker]), take_rows(noise, rows[seeker]))
            recognition[at], poses[at] = info.recognition, info.pose
            recognition *= is_free(poses)
            promising = open_ & (recognition >= self.promising)
            open_ = promising & (recognition.amax(1) < needed)[:, None]
            if trial == 0:
                open_ |= waiting & promising[:, : order.shape[1]].repeat(1, len(scales))

        confidence, best = recognition.max(1)
        pose, sure = pick(poses, best), confidence >= needed
        # Of two that are found in one place, the first has it.
        shared = (containment(to_boxes(pose)[:, None], to_boxes(pose)) > self.taken) & same_video[:, rows]
        if not len(kept := (sure & ~(shared & sure).tril(-1).any(-1)).nonzero()[:, 0]):
            return state
        velocity = (pose[:, :2] - state.last_sure[rows]) * ((doubted <= self.every) / doubted)[:, None]
        found = engine.placed(seekers, pose, velocity)._replace(confidence=confidence, found=seekers.active)
        return put_rows(state, rows[kept], take_rows(found, kept))
