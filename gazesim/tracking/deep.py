"""The preset `deep`: the usual step on every frame, and then a dear look at a window that gaze chooses."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gazesim.appearance.segmenter import Look, Memories, Segmenter
from gazesim.data.frames import Frames
from gazesim.data.masks import Masks
from gazesim.gaze.base import GazePolicy
from gazesim.gaze.bayesopt import BayesOpt
from gazesim.geometry import POSE_SIZE, centres, iou, to_boxes, to_own, to_poses
from gazesim.records import choose, map_tensors, pick, put_rows, take_rows
from gazesim.settings import setting, subpart
from gazesim.tracking.attention import Scheduler, Windows
from gazesim.tracking.engine import Engine, Runner
from gazesim.tracking.fusion import Fusion, Hypothesis
from gazesim.tracking.identity import Rivals
from gazesim.tracking.loss import LossRule
from gazesim.tracking.noise import Noise
from gazesim.tracking.state import TrackState


class Sight(NamedTuple):
    """What the dear looks carry from one frame to the next."""

    memories: Memories
    masks: Masks  # the latest, moved with the box
    fit: Tensor  # [B, 4]: how the user's box lay against the first mask's, as a change of pose in its sizes
    offset: Tensor  # [B, 4]: the same for the reported box against the usual model's
    box: Tensor  # [B, 4], on the last frame
    last_seen: Tensor  # [B, 2]: the centre at the last look
    misses: Tensor  # [B]: looks in a row that have not found it
    need: Tensor  # [B]
    saved: Tensor  # [B]: looks that may still be spent
    looks: Tensor  # [B]: and those that were

    def moved(self, box: Tensor) -> "Sight":
        """With its masks moved along to `box` [B, 4]."""
        windows = self.masks.windows + pad(centres(box) - centres(self.box), (0, 3))
        return self._replace(masks=self.masks._replace(windows=windows), box=box)


class DeepEngine(Engine):
    """Weighs the masks of a look against the filter's own box. `policy` chooses the look's window."""

    policy: GazePolicy = subpart(partial(BayesOpt.preset, "deep"), "Chooses the window.")
    # The looks find a target that has leapt, so the usual search can be as strict there as anywhere.
    loss: LossRule = subpart(partial(LossRule, outlast=LossRule.jump), "When a target is lost and found.")
    budget: float = setting(1.0, "Looks for each target and frame.", 0, 1)
    segmenter: Segmenter = subpart(Segmenter, "The dear look.")
    windows: Windows = subpart(Windows, "The window that a gaze stands for.")
    scheduler: Scheduler = subpart(Scheduler, "Which targets and frames get a look, below a budget of 1.")
    fusion: Fusion = subpart(Fusion, "Weighs a look's masks against the filter's box.")
    at_once: int | None = setting(None, "Looks in one pass of the network; null for 16, or 64 on a GPU.", 1)
    relearn: float = setting(0.7, "The target is learned afresh if a look leaves less overlap.", 0, 1)
    lasting: float = setting(0.95, "The share of a look's correction that a frame without one keeps.", 0, 1)
    memorable: float = setting(0.6, "A look is remembered from this belief in its mask.", 0, 1)

    has_masks = True

    def init(self, frames: Frames, boxes: Tensor) -> TrackState:
        size = self._at_once(boxes)
        parts = [slice(start, start + size) for start in range(0, len(boxes), size)]
        sights = [self._first_sight(frames.take(rows), boxes[rows]) for rows in parts]
        return super().init(frames, boxes)._replace(sight=map_tensors(lambda *own: torch.cat(own), *sights))

    def maintain(
        self, run: Runner, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None, frame: int
    ) -> TrackState:
        # The look comes first, so that no search takes a target away which the look could have found.
        state = self._attend(run, state, frames, noise)
        after = super().maintain(run, state._replace(sight=None), frames, noise, rivals, frame)
        return after._replace(sight=state.sight._replace(box=state.box).moved(after.box))

    def masks(self, state: TrackState) -> Masks:
        logits, windows = state.sight.masks
        return Masks(logits.masked_fill(~state.followed[:, None, None], -1), windows)

    def _at_once(self, like: Tensor) -> int:
        return self.at_once or (64 if like.is_cuda else 16)

    def _gazes(self, state: TrackState, noise: Noise) -> Tensor:
        return torch.zeros_like(noise.gaze[:, None])

    def _rewarded(self, state: TrackState, gazes: Tensor, rewards: Tensor, lost: Tensor) -> Any:
        return state.policy

    def _attend(self, run: Runner, state: TrackState, frames: Frames, noise: Noise) -> TrackState:
        """`state` after the looks that are due. The other targets keep their last look's correction."""
        sight, gazes = state.sight, self.policy.select(state.policy, noise.gaze, state.confidence)
        # A box that was held has its correction already.
        held, offset = (state.box == sight.box).all(-1), sight.offset * self.lasting
        box = choose(held, state.box, _changed(state.box, offset))
        need = sight.need + self.scheduler.need(box, sight.box, state.confidence)
        due, saved = state.active, sight.saved + self.budget
        if self.budget < gazes.shape[1]:
            together = (frames.start[:, None] == frames.start) & state.active & state.active[:, None]
            due, saved = self.scheduler(need, saved, together, gazes.shape[1])
        sight = sight.moved(box)._replace(need=need, saved=saved, offset=offset)
        state = state._replace(sight=sight, box=choose(due, state.box, box))
        size = max(self._at_once(due) // gazes.shape[1], 1)
        for rows in due.nonzero()[:, 0].split(size) if due.any() else ():
            seen = self._look(
                run, take_rows(state, rows), frames.take(rows), take_rows(noise, rows), gazes[rows]
            )
            state = put_rows(state, rows, seen)
        return state

    def _first_sight(self, frames: Frames, boxes: Tensor) -> Sight:
        windows = self.windows(0 * boxes[:, :2], boxes, centres(boxes), frames.size)
        corners = to_own(torch.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1), windows).clamp(-1, 1)
        look = self.segmenter.prompt(frames, windows, corners)
        # Of a face, a head and a person, the one that fills the user's box is meant.
        chosen = (iou(_mask_boxes(look, windows), boxes[:, None]) * look.quality**1.5).argmax(-1)
        masks = Masks(pick(look.masks, chosen), windows)
        fit = _change(masks.boxes(), boxes) * (masks.area() > 0)[:, None]
        zeros, memories = 0 * boxes[:, 0], self.segmenter.first_memories(look, chosen)
        return Sight(memories, masks, fit, 0 * fit, boxes, centres(boxes), zeros.long(), zeros, zeros, zeros)

    def _look(
        self, run: Runner, state: TrackState, frames: Frames, noise: Noise, gazes: Tensor
    ) -> TrackState:
        """`state` after a look from each of `gazes` [B, K, 2]. The first is the one that is believed."""
        sight, (count, many, _) = state.sight, gazes.shape
        each = torch.arange(count, device=gazes.device).repeat_interleave(many)
        windows = self.windows(gazes.flatten(0, 1), state.box[each], sight.last_seen[each], frames.size[each])
        # A target that both models have let go of is searched for, which teaches the policy nothing.
        sought = state.lost | ((sight.misses > 0) & (state.confidence < 0.5))
        searching = self.windows.searching(sight.misses, state.box, frames.size)
        windows = choose(sought[each], searching[each], windows)
        look = self.segmenter(frames.take(each), windows, take_rows(sight.memories, each))
        boxes = _changed(_mask_boxes(look, windows), sight.fit[each, None])
        rewards = _rewards(look, windows, boxes, state.box[each], frames.size[each]).view(count, many)
        policy = choose(sought, state.policy, self.policy.observe(state.policy, gazes, rewards))

        look, windows, boxes = take_rows((look, windows, boxes), slice(None, None, many))
        found = self.fusion.weigh(state, look, boxes, *self._judged(run, state, frames, noise, boxes))
        remembered = sight.memories.added(self.segmenter.remember(look, found.number))
        state = self._fuse(state._replace(policy=policy, gaze=windows[:, :2]), frames, found, look.presence)
        seen = found.belief > 0.5
        sight = state.sight._replace(
            memories=choose(found.belief > self.memorable, remembered, sight.memories),
            masks=choose(seen, Masks(pick(look.masks, found.number), windows), sight.masks),
            last_seen=choose(seen, centres(state.box), sight.last_seen),
            misses=(sight.misses + 1) * (~seen | state.lost),
            need=0 * sight.need,
            looks=sight.looks + many,
        )
        return state._replace(sight=sight)

    def _judged(
        self, run: Runner, state: TrackState, frames: Frames, noise: Noise, boxes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The usual model's verdict [B, H] on `boxes` [B, H, 4], and whether it knows the target there."""
        shape = boxes.shape[:2]
        each = torch.arange(len(boxes), device=boxes.device).repeat_interleave(shape[1])
        copies = take_rows(state._replace(sight=None, first_template=None), each)
        trial = self.placed(copies, to_poses(boxes).flatten(0, 1))
        _, info = run.step(trial, frames.take(each), take_rows(noise, each))
        return info.verdict.view(shape), info.recognition.view(shape) >= self.loss.find

    def _fuse(self, state: TrackState, frames: Frames, found: Hypothesis, presence: Tensor) -> TrackState:
        """`state` moved towards the mask that was `found`."""
        seen = found.belief > torch.where(state.lost, self.loss.find, 0.5)
        box, leapt = self.fusion.box(state, found, seen), iou(found.box, state.box) < 0.1
        # The filter is worth most as a second opinion, so it is not moved unless it has lost its hold.
        kept = iou(box, state.box) >= self.relearn
        offset = choose(seen, _change(state.box, box) * kept[:, None], state.sight.offset)
        state = state._replace(
            sight=state.sight._replace(offset=offset),
            box=box,
            confidence=self.fusion.confidence(state.confidence, presence, seen),
            missing=state.missing * ~seen,
            doubted=state.doubted * ~seen,
            found=state.found | (seen & (leapt | state.lost)),
        )
        if not len(rows := (seen & ~kept).nonzero()[:, 0]):
            return state
        stale, poses = take_rows(state, rows), to_poses(box[rows])
        template = self.appearance.rolled_back(stale.template, self.appearance.init(frames.take(rows), poses))
        velocity = stale.estimate[:, POSE_SIZE:] * ~leapt[rows, None]
        return put_rows(state, rows, self.placed(stale._replace(template=template), poses, velocity))


def _rewards(look: Look, windows: Tensor, boxes: Tensor, expected: Tensor, frame_sizes: Tensor) -> Tensor:
    """What each of `windows` was worth [B]: a sure mask, not cut off, whose box is the `expected` [B, 4].

    The network's own opinion alone favours close windows, which give the worse boxes.
    """
    quality, best = look.quality.max(-1)
    whole = 1 - (4 * Masks(pick(look.masks, best), windows).cut_off(frame_sizes)).clamp(max=1) / 2
    return quality * look.presence * whole * iou(pick(boxes, best), expected)


def _change(before: Tensor, after: Tensor) -> Tensor:
    """How [..., 4] the boxes `after` lie against those `before`: the shift in their sizes, and log ratios."""
    return (to_poses(after) - to_poses(before))[..., :4] / pad(before[..., 2:], (0, 2), value=1)


def _changed(boxes: Tensor, change: Tensor) -> Tensor:
    return to_boxes(to_poses(boxes) + pad(change * pad(boxes[..., 2:], (0, 2), value=1), (0, 1)))


def _mask_boxes(look: Look, windows: Tensor) -> Tensor:
    """The boxes [B, H, 4] around every hypothesis."""
    many = look.masks.shape[1]
    return (
        Masks(look.masks.flatten(0, 1), windows.repeat_interleave(many, 0)).boxes().unflatten(0, (-1, many))
    )
