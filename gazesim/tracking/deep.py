"""The preset `deep`: the usual step on every frame, and then a dear look at a window that gaze chooses."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gazesim.appearance.segmenter import Look, Memories, Segmenter
from gazesim.data.frames import Frames
from gazesim.data.masks import Masks
from gazesim.filtering.boxes import shifted
from gazesim.gaze.base import GazePolicy
from gazesim.gaze.bayesopt import BayesOpt
from gazesim.geometry import POSE_SIZE, iou, to_boxes, to_own, to_poses
from gazesim.records import choose, map_tensors, put_rows, take_rows
from gazesim.settings import setting, subpart
from gazesim.tracking.attention import Scheduler, Windows
from gazesim.tracking.engine import Engine
from gazesim.tracking.identity import Rivals
from gazesim.tracking.noise import Noise
from gazesim.tracking.state import TrackState


class Sight(NamedTuple):
    """What the dear looks carry from one frame to the next."""

    memories: Memories
    masks: Masks  # the latest, moved with the box
    fit: Tensor  # [B, 4]: how the user's box lay against the first mask's, as a change of pose in its sizes
    box: Tensor  # [B, 4], on the last frame
    last_seen: Tensor  # [B, 2]: the centre at the last look
    need: Tensor  # [B]
    saved: Tensor  # [B]: looks that may still be spent
    looks: Tensor  # [B]: and those that were


class DeepEngine(Engine):
    """Weighs the masks of a look against the filter's own box. `policy` chooses the look's window."""

    policy: GazePolicy = subpart(partial(BayesOpt.preset, "deep"), "Chooses the window.")
    budget: float = setting(1.0, "Looks for each target and frame.", 0, 1)
    segmenter: Segmenter = subpart(Segmenter, "The dear look.")
    windows: Windows = subpart(Windows, "The window that a gaze stands for.")
    scheduler: Scheduler = subpart(Scheduler, "Which targets and frames get a look, below a budget of 1.")
    at_once: int = setting(16, "Looks in one pass of the network, at most.", 1)
    sharpness: float = setting(6.0, "A mask's weight is its expected overlap to this power,")
    motion: float = setting(1.5, "times its overlap with a sure filter's box to this,")
    judge: float = setting(0.3, "times the usual model's verdict on it to this.")
    doubtful: float = setting(
        0.35, "A mask whose expected overlap is this is as likely wrong as right.", 0, 1
    )
    gain: float = setting(
        0.6, "The share of the way that a box moves to a sure mask which it agrees with.", 0, 1
    )
    relearn: float = setting(
        0.7, "The usual model learns the target afresh if a look leaves less overlap.", 0, 1
    )
    memorable: float = setting(0.6, "A look is remembered from this belief in its mask.", 0, 1)

    has_masks = True

    def init(self, frames: Frames, boxes: Tensor) -> TrackState:
        parts = [slice(start, start + self.at_once) for start in range(0, len(boxes), self.at_once)]
        sights = [self._first_sight(frames.take(rows), boxes[rows]) for rows in parts]
        return super().init(frames, boxes)._replace(sight=map_tensors(lambda *own: torch.cat(own), *sights))

    def maintain(
        self, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None, frame: int
    ) -> TrackState:
        sight = state.sight
        state = super().maintain(state._replace(sight=None), frames, noise, rivals, frame)
        gazes = self.policy.select(state.policy, noise.gaze, state.confidence)
        moved = pad(_centres(state.box) - _centres(sight.box), (0, 3))
        sight = sight._replace(
            masks=sight.masks._replace(windows=sight.masks.windows + moved),
            need=sight.need + self.scheduler.need(iou(state.box, sight.box), state.confidence),
            saved=sight.saved + self.budget,
        )
        due = state.active
        if self.budget < gazes.shape[1]:
            together = (frames.start[:, None] == frames.start) & state.active & state.active[:, None]
            due, saved = self.scheduler(sight.need, sight.saved, together, gazes.shape[1])
            sight = sight._replace(saved=saved)
        state = state._replace(sight=sight)
        for rows in due.nonzero()[:, 0].split(max(self.at_once // gazes.shape[1], 1)) if due.any() else ():
            seen = self._look(take_rows(state, rows), frames.take(rows), take_rows(noise, rows), gazes[rows])
            state = put_rows(state, rows, seen)
        return state._replace(sight=state.sight._replace(box=state.box))

    def masks(self, state: TrackState) -> Masks:
        logits, windows = state.sight.masks
        return Masks(logits.masked_fill(~state.followed[:, None, None], -1), windows)

    def _gazes(self, state: TrackState, noise: Noise) -> Tensor:
        return torch.zeros_like(noise.gaze[:, None])

    def _rewarded(self, state: TrackState, gazes: Tensor, rewards: Tensor, lost: Tensor) -> Any:
        return state.policy

    def _first_sight(self, frames: Frames, boxes: Tensor) -> Sight:
        windows = self.windows(0 * boxes[:, :2], boxes, _centres(boxes), frames.size)
        corners = to_own(torch.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1), windows).clamp(-1, 1)
        look = self.segmenter.prompt(frames, windows, corners)
        # Of a face, a head and a person, the one that fills the user's box is meant.
        chosen = (iou(_mask_boxes(look, windows), boxes[:, None]) * look.quality**1.5).argmax(-1)
        masks = Masks(_pick(look.masks, chosen), windows)
        own, given = to_poses(masks.boxes())[:, :4], to_poses(boxes)[:, :4]
        fit = (given - own) / pad(own[:, 2:].exp(), (0, 2), value=1) * (masks.area() > 0)[:, None]
        zeros, memories = 0 * boxes[:, 0], self.segmenter.first_memories(look, chosen)
        return Sight(memories, masks, fit, boxes, _centres(boxes), zeros, zeros, zeros)

    def _look(self, state: TrackState, frames: Frames, noise: Noise, gazes: Tensor) -> TrackState:
        """`state` after a look from each of `gazes` [B, K, 2]. The first is the one that is believed."""
        sight, (count, many, _) = state.sight, gazes.shape
        each = torch.arange(count, device=gazes.device).repeat_interleave(many)
        # A lost target is sought in the whole frame, and teaches the policy nothing.
        aims = torch.where(state.lost[:, None, None], pad(torch.ones_like(gazes[..., :1]), (1, 0)), gazes)
        windows = self.windows(aims.flatten(0, 1), state.box[each], sight.last_seen[each], frames.size[each])
        look = self.segmenter(frames.take(each), windows, take_rows(sight.memories, each))
        quality, best = look.quality.max(-1)
        whole = 1 - (4 * Masks(_pick(look.masks, best), windows).cut_off(frames.size[each])).clamp(max=1) / 2
        rewards = (quality * look.presence * whole).view(count, many)
        policy = choose(state.lost, state.policy, self.policy.observe(state.policy, gazes, rewards))

        look, windows = take_rows(look, slice(None, None, many)), windows[::many]
        chosen, box, belief, recognition = self._weigh(state, frames, noise, look, windows)
        masks, seen = Masks(_pick(look.masks, chosen), windows), belief > 0.5
        remembered = sight.memories.added(self.segmenter.remember(look, chosen))
        state = self._fuse(
            state._replace(policy=policy, gaze=windows[:, :2]), frames, box, belief, recognition
        )
        sight = sight._replace(
            memories=choose(belief > self.memorable, remembered, sight.memories),
            masks=choose(seen, masks, sight.masks),
            last_seen=choose(seen, _centres(state.box), sight.last_seen),
            need=0 * sight.need,
            looks=sight.looks + many,
        )
        return state._replace(sight=sight)

    def _weigh(
        self, state: TrackState, frames: Frames, noise: Noise, look: Look, windows: Tensor
    ) -> tuple[Tensor, ...]:
        """The hypothesis [B] that fits the evidence best, its box [B, 4], and its belief and recognition."""
        own, fit = to_poses(_mask_boxes(look, windows)), state.sight.fit[:, None]
        poses = own + pad(fit * pad(own[..., 2:4].exp(), (0, 2), value=1), (0, 1))
        boxes, (count, many) = to_boxes(poses), look.quality.shape
        each = torch.arange(count, device=own.device).repeat_interleave(many)
        trial = self.placed(take_rows(state._replace(sight=None), each), poses.flatten(0, 1))
        info = self.step(trial, frames.take(each), take_rows(noise, each))[1]
        verdict, recognition = info.verdict.view(count, many), info.recognition.view(count, many)
        sure = (state.confidence * ~state.lost)[:, None]
        agreement = 1 - sure * (1 - iou(boxes, state.box[:, None]))
        quality = look.quality * (look.masks.flatten(2).amax(-1) > 0)
        weights = quality**self.sharpness * (agreement + 0.05) ** self.motion * (verdict + 0.02) ** self.judge
        chosen = weights.argmax(-1)
        odds = (_pick(quality, chosen).logit(1e-3) - torch.tensor(self.doubtful).logit()) * 2
        odds = (
            odds
            + look.presence.logit(1e-3).clamp(max=0) * 3
            + self.motion * (_pick(agreement, chosen) + 0.05).log()
        )
        return chosen, _pick(boxes, chosen), odds.sigmoid(), _pick(recognition, chosen)

    def _fuse(
        self, state: TrackState, frames: Frames, box: Tensor, belief: Tensor, recognition: Tensor
    ) -> TrackState:
        """`state` moved towards a mask's `box` [B, 4], in which the `belief` [B] is so high."""
        overlap = iou(box, state.box)
        seen = belief > torch.where(state.lost, self.loss.find, 0.5)
        # Boxes that agree are two measurements of one thing. The mean of two that do not is wrong.
        agree = (2 * overlap).clamp(max=1) * state.confidence * ~state.lost
        share = seen * (1 - agree * (1 - self.gain * belief))
        pose = to_poses(state.box).lerp(to_poses(box), share[:, None])
        # The filter is worth most as a second opinion, so it is moved only as far as it must last alone.
        change = (
            (pose - to_poses(to_boxes(state.estimate[:, :POSE_SIZE]))) * seen[:, None] * (1 - self.budget)
        )
        particles, estimate = shifted(state.belief, state.estimate, pad(change, (0, 2)))
        # The network is as sure of a neighbour that it has slipped onto. The judge is not.
        vouched = belief * (recognition / self.loss.outlast).clamp(max=1)
        confidence = torch.where(
            seen, vouched.maximum(state.confidence * overlap), state.confidence * (0.4 + belief)
        )
        fused = state._replace(
            belief=particles,
            estimate=estimate,
            box=to_boxes(pose),
            confidence=confidence.clamp(min=1e-6),
            missing=state.missing * ~seen,
            doubted=state.doubted * ~seen,
            found=state.found | (seen & (overlap < 0.1)) | (seen & state.lost),
        )
        if len(rows := (seen & (iou(fused.box, state.box) < self.relearn)).nonzero()[:, 0]):
            stale = take_rows(fused, rows)
            template = self.appearance.rolled_back(
                stale.template, self.appearance.init(frames.take(rows), pose[rows])
            )
            velocity = stale.estimate[:, POSE_SIZE:] * (overlap[rows, None] > 0.1)
            fused = put_rows(
                fused, rows, self.placed(stale._replace(template=template), pose[rows], velocity)
            )
        return fused


def _centres(boxes: Tensor) -> Tensor:
    return boxes[:, :2] + boxes[:, 2:] / 2


def _mask_boxes(look: Look, windows: Tensor) -> Tensor:
    """The boxes [B, H, 4] around every hypothesis."""
    many = look.masks.shape[1]
    return (
        Masks(look.masks.flatten(0, 1), windows.repeat_interleave(many, 0)).boxes().unflatten(0, (-1, many))
    )


def _pick(values: Tensor, chosen: Tensor) -> Tensor:
    """Row by row, the `chosen` [B] of `values` [B, H, ...]."""
    return values[torch.arange(len(chosen), device=chosen.device), chosen]
