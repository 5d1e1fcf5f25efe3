"""The tracker's step: a pure function of state, frames and noise, with fixed shapes and no host reads."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gazesim.appearance.base import AppearanceModel, Evidence, Survey
from gazesim.appearance.correlation import CorrelationModel
from gazesim.data.cuts import CutDetector, Scene
from gazesim.data.frames import Frames
from gazesim.errors import InputError
from gazesim.filtering import Belief, BoxMotion, ParticleFilter, effective_sample_size
from gazesim.filtering.boxes import confine, mode, shifted
from gazesim.gaze.base import GazePolicy
from gazesim.gaze.bayesopt import BayesOpt
from gazesim.geometry import POSE_SIZE, to_boxes, to_frame, to_poses
from gazesim.records import choose
from gazesim.settings import Part, setting, subpart
from gazesim.tracking.identity import LookAlikes, Rivals
from gazesim.tracking.loss import LossRule
from gazesim.tracking.noise import Noise
from gazesim.tracking.recovery import Recovery
from gazesim.tracking.state import TrackState
from gazesim.tracking.stillness import Stillness


class StepInfo(NamedTuple):
    """What one step found, whether or not the target is then held to be lost."""

    pose: Tensor  # [B, 5]: the estimate
    verdict: Tensor  # [B]: this frame's own confidence in it
    recognition: Tensor  # [B]: the same, for a place that the target was not followed to
    trust: Tensor  # [B]: how far the frame was learned from
    gazes: Tensor  # [B, K, 2], in the box's own coordinates
    rewards: Tensor  # [B, K]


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
    fixate_every: int = setting(1, "One frame in this many gets a full step, and the others a glance.", 1)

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
            missing=(~active).long(),
            doubted=(~active).long(),
            last_sure=poses[:, :2],
            found=~active,
            crowded=~active,
            active=active,
        )

    def step(
        self, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None = None
    ) -> tuple[TrackState, StepInfo]:
        """Follow every target into the next frame. `rivals` are their look-alikes, if there are any."""
        gazes = self.policy.select(state.policy, noise.gaze, state.confidence)
        survey = self.appearance.survey(state.template, frames, BoxMotion.expected_pose(state.estimate))
        prior = self._predict(state, survey, frames, noise, rivals)
        particles, centre = prior.particles[..., :POSE_SIZE], mode(prior)[:, :POSE_SIZE]
        match = self.appearance.match(state.template, frames, particles, centre, gazes)
        belief = self.filter.update(prior, match.log_likelihood[:, 0])
        estimate = mode(belief)

        evidence = Evidence(survey, match, gazes, belief.log_weights, estimate[:, :POSE_SIZE])
        assessment = self.appearance.assess(state.template, frames, evidence)
        scene, cut = self.cuts.watch(state.scene, self._thumbnails(frames))
        verdict = assessment.confidence
        recognition = verdict if assessment.recognition is None else assessment.recognition
        confidence, lost, trust = self.loss(verdict, recognition, state.confidence, state.lost, cut)
        if rivals and self.loss.lose:
            lost = lost | (rivals.alike.any(-1) & (confidence < self.look_alikes.lose))
        doubted = lost | self.loss.doubts(verdict, state.confidence, state.doubted > 0)
        if assessment.correction is not None:
            belief, estimate = shifted(belief, estimate, pad(assessment.correction * trust[:, None], (0, 2)))
        if rivals and (turn := self.appearance.turn(state.template, evidence)) is not None:
            belief, estimate = self.look_alikes.turned(belief, estimate, turn, rivals)
        belief, estimate, crowded = self.look_alikes.coast(belief, estimate, state.estimate, rivals)
        trust = trust * (1 - crowded) * state.active

        template = self.appearance.adapt(state.template, evidence, assessment, trust)
        if (rewards := assessment.rewards) is None:
            rewards = effective_sample_size(prior.log_weights[:, None] + match.log_likelihood).reciprocal()
        policy = choose(lost | ~state.active, state.policy, self.policy.observe(state.policy, gazes, rewards))
        pose = estimate[:, :POSE_SIZE]
        gaze = to_frame(gazes[:, :1], pose)[:, 0]
        if assessment.refinement is not None:
            pose = pose.lerp(evidence.pose + assessment.refinement, trust[:, None])
        state = state._replace(template=template, policy=policy, scene=scene, confidence=confidence)
        info = StepInfo(evidence.pose, verdict, recognition, trust, gazes, rewards)
        return self._moved(
            state,
            frames,
            belief,
            estimate,
            to_boxes(pose),
            gaze,
            doubted,
            lost,
            crowded,
        ), info

    def glance(
        self, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None = None
    ) -> tuple[TrackState, StepInfo]:
        """A step between fixations, by the periphery alone. It judges and learns nothing, and has no gaze."""
        survey = self.appearance.survey(state.template, frames, BoxMotion.expected_pose(state.estimate))
        belief = self._predict(state, survey, frames, noise, rivals)
        estimate = mode(belief)
        estimate[:, 2:POSE_SIZE] = state.estimate[:, 2:POSE_SIZE]
        belief, estimate, crowded = self.look_alikes.coast(belief, estimate, state.estimate, rivals)
        moved, none = estimate[:, :2] - state.estimate[:, :2], state.gaze[:, None][:, :0]
        box, gaze = state.box + pad(moved, (0, 2)), state.gaze + moved
        info = StepInfo(
            estimate[:, :POSE_SIZE],
            state.confidence,
            state.confidence,
            0 * state.confidence,
            none,
            none[..., 0],
        )
        return self._moved(
            state, frames, belief, estimate, box, gaze, state.doubted > 0, state.lost, crowded
        ), info

    def maintain(self, state: TrackState, frames: Frames, noise: Noise, frame: int) -> TrackState:
        """The occasional work after the step of frame number `frame`, which reads the state on the host."""
        state = self.recovery(self, state, frames, noise)
        accepted = state.active & (state.doubted == 0) & ~state.crowded
        poses = state.estimate[:, :POSE_SIZE]
        return state._replace(
            template=self.appearance.maintain(state.template, frames, poses, accepted, frame)
        )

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

    def _predict(
        self, state: TrackState, survey: Survey | None, frames: Frames, noise: Noise, rivals: Rivals | None
    ) -> Belief:
        guide = survey.log_likelihood if survey else None
        if guide and rivals:
            guide = self.look_alikes.exclude(guide, BoxMotion.expected_pose(state.estimate), rivals)
        belief = self.filter.predict(self.filter.resample(state.belief, noise.resample), noise.motion, guide)
        return confine(belief, frames.size)

    def _moved(
        self,
        state: TrackState,
        frames: Frames,
        belief: Belief,
        estimate: Tensor,
        box: Tensor,
        gaze: Tensor,
        doubted: Tensor,
        lost: Tensor,
        crowded: Tensor,
    ) -> TrackState:
        # A lost, removed or still target keeps its box, and its particles wait there.
        away = lost | ~state.active
        still, anchor = self.stillness(state.anchor, frames, (state.box, box), (state.estimate, estimate))
        held, resting = away | still, BoxMotion.at_rest(state.estimate[:, :POSE_SIZE])
        return state._replace(
            belief=choose(held, self.filter.init(resting), belief),
            anchor=anchor,
            estimate=choose(held, resting, estimate),
            box=choose(held, state.box, box),
            gaze=choose(away, state.gaze, gaze),
            missing=(state.missing + 1) * lost,
            doubted=(state.doubted + 1) * doubted,
            last_sure=choose(doubted, state.last_sure, estimate[:, :2]),
            found=state.lost & ~lost,
            crowded=(crowded > 0) & ~away,
        )

    def _thumbnails(self, frames: Frames) -> Tensor:
        return self.cuts.thumbnails(frames, pad(frames.size.float(), (2, 0)))
