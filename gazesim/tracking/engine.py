"""The tracker's step: a pure function of state, frames and noise, with fixed shapes and no host reads."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from gazesim.appearance.base import AppearanceModel, Assessment, Evidence, Survey
from gazesim.appearance.correlation import CorrelationModel
from gazesim.data.cuts import CutDetector, Scene
from gazesim.data.frames import Frames
from gazesim.data.masks import Masks
from gazesim.errors import InputError
from gazesim.filtering import Belief, BoxMotion, ParticleFilter, effective_sample_size
from gazesim.filtering.boxes import confine, mode, shifted
from gazesim.gaze.base import GazePolicy
from gazesim.gaze.bayesopt import BayesOpt
from gazesim.geometry import POSE_SIZE, cell_grid, iou, to_boxes, to_frame, to_poses
from gazesim.records import choose, put_rows
from gazesim.settings import Part, setting, subpart
from gazesim.tracking.detections import Matcher
from gazesim.tracking.identity import LookAlikes, Rivals
from gazesim.tracking.loss import LossRule, Standing
from gazesim.tracking.noise import Noise
from gazesim.tracking.recovery import Recovery
from gazesim.tracking.state import TrackState
from gazesim.tracking.stillness import Stillness


class StepInfo(NamedTuple):
    """What one step found, whether or not the target is then held to be lost."""

    pose: Tensor  # [B, 5]: as measured on this frame
    verdict: Tensor  # [B]: this frame's own confidence in it
    recognition: Tensor  # [B]: the same, for a place that the target was not followed to
    trust: Tensor  # [B]: how far the frame was learned from
    gazes: Tensor  # [B, K, 2], in the box's own coordinates
    rewards: Tensor  # [B, K]


class Move(NamedTuple):
    """Where a frame's evidence would put B targets."""

    belief: Belief
    estimate: Tensor  # [B, 7]
    crowded: Tensor  # [B]: from 0 in the clear to 1 on top of a look-alike


class Peaks(NamedTuple):
    """The best place in each of B windows of the periphery."""

    score: Tensor  # [B]
    pose: Tensor  # [B, 5]
    region: Tensor  # [B, 5]: the window


class Runner(Protocol):
    """An engine with its `step`, its `scan` and its appearance model's `maintain`, however they are run."""

    engine: "Engine"
    step: Callable[..., tuple[TrackState, StepInfo]]
    scan: Callable[..., Any]
    upkeep: Callable[..., Any]


class Engine(Part):
    """Joins an appearance model, a particle filter and a gaze policy."""

    appearance: AppearanceModel = subpart(CorrelationModel, "How well an image matches the target.")
    filter: ParticleFilter = subpart(ParticleFilter, "Joins motion with that evidence.")
    policy: GazePolicy = subpart(BayesOpt, "Chooses where to look.")
    loss: LossRule = subpart(LossRule, "When a target is lost, found and learned from.")
    cuts: CutDetector = subpart(partial(CutDetector, ceiling=0.7, samples=2), "Notices a change of scene.")
    look_alikes: LookAlikes = subpart(LookAlikes, "Keeps tracks of similar things apart.")
    recovery: Recovery = subpart(Recovery, "Searches for lost targets.")
    stillness: Stillness = subpart(Stillness, "Holds the box of a target that does not move.")
    matcher: Matcher = subpart(Matcher, "Pairs targets with detections, where there are any.")
    fixate_every: int = setting(1, "One frame in this many gets a full step, and the others a glance.", 1)

    has_masks = False

    def setup(self) -> None:
        if not isinstance(self.filter.motion, BoxMotion):
            raise InputError("The tracker's filter needs a BoxMotion.")

    def init(self, frames: Frames, boxes: Tensor) -> TrackState:
        """The state of targets at `boxes` [B, 4]."""
        poses = to_poses(boxes)
        estimate = BoxMotion.at_rest(poses)
        active = torch.ones_like(boxes[:, 0], dtype=torch.bool)
        template = self.appearance.init(frames, poses)
        return TrackState(
            belief=self.filter.init(estimate),
            template=template,
            first_template=template,
            first_box=boxes,
            policy=self.policy.init(len(boxes), boxes.device),
            scene=Scene(
                self._thumbnails(frames), torch.full_like(boxes[:, 0], self.cuts.ceiling / self.cuts.ratio)
            ),
            anchor=self.stillness.init(frames, boxes),
            estimate=estimate,
            box=boxes,
            gaze=poses[:, :2],
            confidence=active.float(),
            identity=active.float(),
            missing=(~active).long(),
            doubted=(~active).long(),
            last_sure=poses[:, :2],
            found=~active,
            crowding=(~active).float(),
            active=active,
        )

    def step(
        self, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None = None
    ) -> tuple[TrackState, StepInfo]:
        """Follow every target into the next frame. `rivals` are their look-alikes, if there are any."""
        gazes = self._gazes(state, noise)
        survey = self.appearance.survey(state.template, frames, BoxMotion.expected_pose(state.estimate))
        prior = self._predict(state, survey, frames, noise, rivals)
        particles, centre = prior.particles[..., :POSE_SIZE], mode(prior)[:, :POSE_SIZE]
        match = self.appearance.match(state.template, frames, particles, centre, gazes)
        belief = self.filter.update(prior, match.log_likelihood[:, 0])
        estimate = mode(belief)

        evidence = Evidence(survey, match, gazes, belief.log_weights, estimate[:, :POSE_SIZE])
        assessment = self.appearance.assess(state.template, frames, evidence)
        scene, cut = self.cuts.watch(state.scene, self._thumbnails(frames))
        standing = self.loss(state, assessment, cut, _rivalled(state, rivals))
        move = self._steer(state, belief, estimate, evidence, assessment, standing.trust, rivals)

        trust = standing.trust * (1 - move.crowded) * state.active
        template = self.appearance.adapt(state.template, evidence, assessment, trust)
        if (rewards := assessment.rewards) is None:
            rewards = effective_sample_size(prior.log_weights[:, None] + match.log_likelihood).reciprocal()
        policy = self._rewarded(state, gazes, rewards, standing.lost)

        pose, measured = move.estimate[:, :POSE_SIZE], evidence.pose
        gaze = to_frame(gazes[:, :1], pose)[:, 0]
        if assessment.refinement is not None:
            measured = measured + assessment.refinement
            pose = pose.lerp(measured, trust[:, None])
        learned = state._replace(template=template, policy=policy, scene=scene)
        recognition = assessment.confidence if assessment.recognition is None else assessment.recognition
        info = StepInfo(measured, assessment.confidence, recognition, trust, gazes, rewards)
        return self._settle(learned, frames, standing, move, to_boxes(pose), gaze), info

    def glance(
        self, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None = None
    ) -> tuple[TrackState, StepInfo]:
        """A step between fixations, by the periphery alone. It judges and learns nothing, and has no gaze."""
        survey = self.appearance.survey(state.template, frames, BoxMotion.expected_pose(state.estimate))
        belief = self._predict(state, survey, frames, noise, rivals)
        estimate = mode(belief)
        estimate[:, 2:POSE_SIZE] = state.estimate[:, 2:POSE_SIZE]
        move = Move(*self.look_alikes.coast(belief, estimate, state.estimate, rivals))
        shift, none = move.estimate[:, :2] - state.estimate[:, :2], state.gaze[:, None][:, :0]
        standing = Standing(state.confidence, state.lost, state.doubted > 0, 0 * state.confidence)
        pose, confidence = move.estimate[:, :POSE_SIZE], state.confidence
        info = StepInfo(pose, confidence, confidence, standing.trust, none, none[..., 0])
        box, gaze = state.box + pad(shift, (0, 2)), state.gaze + shift
        return self._settle(state, frames, standing, move, box, gaze), info

    def scan(self, template: Any, frames: Frames, poses: Tensor) -> Peaks | None:
        """Where the periphery would put targets around `poses` [B, 5], if there is a periphery."""
        if (survey := self.appearance.survey(template, frames, poses)) is None:
            return None
        values, region = survey.log_likelihood
        scores, cells = values.flatten(1).max(-1)
        centres = to_frame(cell_grid(values.shape[-1], poses.device)[cells, None], region)[:, 0]
        return Peaks(scores, torch.cat([centres, poses[:, 2:]], -1), region)

    def maintain(
        self, run: Runner, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None, frame: int
    ) -> TrackState:
        """The occasional work after the step of frame number `frame`, which reads the state on the host."""
        state = self.recovery(run, state, frames, noise, _rivalled(state, rivals))
        if rivals:
            state = state._replace(identity=self.look_alikes.identity(state, rivals))
        if not self.appearance.maintains(frame):
            return state
        accepted = state.active & (state.doubted == 0) & ~state.crowded
        poses = state.estimate[:, :POSE_SIZE]
        return state._replace(template=run.upkeep(state.template, frames, poses, accepted, frame=frame))

    def rivals(self, state: TrackState, frames: Frames) -> Rivals | None:
        """Each target's nearest look-alikes, or None where there can be none."""
        signatures = self.appearance.signature(state.template) if len(state.box) > 1 else None
        return None if signatures is None else self.look_alikes.find(state, frames.start, signatures)

    def placed(self, state: TrackState, poses: Tensor, velocity: Tensor | None = None) -> TrackState:
        """`state` with its targets at `poses` [B, 5], at rest or with `velocity` [B, 2], and not in doubt."""
        estimate = BoxMotion.at_rest(poses) if velocity is None else torch.cat([poses, velocity], -1)
        return state._replace(
            belief=self.filter.init(estimate),
            estimate=estimate,
            box=to_boxes(poses),
            gaze=poses[:, :2],
            missing=torch.zeros_like(state.missing),
            doubted=torch.zeros_like(state.doubted),
            last_sure=poses[:, :2],
        )

    def confirmed(self, state: TrackState, frames: Frames, boxes: Tensor) -> TrackState:
        """`state` after a detector has found its targets at `boxes` [B, 4]."""
        overlap = iou(state.box, boxes) * ~state.lost
        astray = overlap < self.matcher.relearn
        poses = to_poses(boxes).lerp(to_poses(state.box), (1 - self.matcher.gain) * ~astray[:, None])
        state = self.placed(state, poses, state.estimate[:, POSE_SIZE:])
        state = state._replace(confidence=torch.ones_like(overlap), identity=torch.ones_like(overlap))
        if len(rows := astray.nonzero()[:, 0]):
            state = put_rows(state, rows, self.init(frames.take(rows), boxes[rows]))
        return state

    def masks(self, state: TrackState) -> Masks | None:
        """The targets' masks, from an engine that has any."""
        return None

    def _gazes(self, state: TrackState, noise: Noise) -> Tensor:
        return self.policy.select(state.policy, noise.gaze, state.confidence)

    def _rewarded(self, state: TrackState, gazes: Tensor, rewards: Tensor, lost: Tensor) -> Any:
        return choose(lost | ~state.active, state.policy, self.policy.observe(state.policy, gazes, rewards))

    def _predict(
        self, state: TrackState, survey: Survey | None, frames: Frames, noise: Noise, rivals: Rivals | None
    ) -> Belief:
        guide = survey.log_likelihood if survey else None
        if guide and rivals:
            guide = self.look_alikes.exclude(guide, BoxMotion.expected_pose(state.estimate), rivals)
        belief = self.filter.predict(self.filter.resample(state.belief, noise.resample), noise.motion, guide)
        return confine(belief, frames.size)

    def _steer(
        self,
        state: TrackState,
        belief: Belief,
        estimate: Tensor,
        evidence: Evidence,
        assessment: Assessment,
        trust: Tensor,
        rivals: Rivals | None,
    ) -> Move:
        """The belief after the model's own correction, and after making room for look-alikes."""
        if assessment.correction is not None:
            belief, estimate = shifted(belief, estimate, pad(assessment.correction * trust[:, None], (0, 2)))
        if rivals and (turn := self.appearance.turn(state.template, evidence)) is not None:
            belief, estimate = self.look_alikes.turned(belief, estimate, turn, rivals)
        return Move(*self.look_alikes.coast(belief, estimate, state.estimate, rivals))

    def _settle(
        self, state: TrackState, frames: Frames, standing: Standing, move: Move, box: Tensor, gaze: Tensor
    ) -> TrackState:
        """Make the `move`. A lost, removed or still target keeps its box, and its particles wait there."""
        held = away = standing.lost | ~state.active
        anchor, resting = state.anchor, BoxMotion.at_rest(state.estimate[:, :POSE_SIZE])
        if self.stillness.noise:
            still, anchor = self.stillness(anchor, frames, (state.box, box), (state.estimate, move.estimate))
            held = away | still
        return state._replace(
            belief=choose(held, self.filter.init(resting), move.belief),
            anchor=anchor,
            estimate=choose(held, resting, move.estimate),
            box=choose(held, state.box, box),
            gaze=choose(away, state.gaze, gaze),
            confidence=standing.confidence,
            missing=(state.missing + 1) * standing.lost,
            doubted=(state.doubted + 1) * standing.doubted,
            last_sure=choose(standing.doubted, state.last_sure, move.estimate[:, :2]),
            found=state.lost & ~standing.lost,
            crowding=move.crowded * ~away,
        )

    def _thumbnails(self, frames: Frames) -> Tensor:
        return self.cuts.thumbnails(frames, pad(frames.size.float(), (2, 0)))


def _rivalled(state: TrackState, rivals: Rivals | None) -> Tensor:
    return rivals.alike.any(-1) if rivals else torch.zeros_like(state.active)
