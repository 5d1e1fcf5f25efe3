"""The tracker's step: a pure function of state, frames and noise, with fixed shapes and no host reads."""

import math
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from gazesim.appearance.base import AppearanceModel, Assessment, Evidence
from gazesim.data.frames import Frames
from gazesim.filtering import Belief, BoxMotion, ParticleFilter, effective_sample_size
from gazesim.gaze.base import GazePolicy
from gazesim.geometry import MAX_OVERHANG, POSE_SIZE, box_size, to_boxes, to_frame, to_poses
from gazesim.records import choose
from gazesim.tracking.identity import Rivals, cede, coast, crowding, find_rivals
from gazesim.tracking.loss import LossRule
from gazesim.tracking.noise import Noise

# The estimate averages the particles within about this many box sizes of their densest cluster.
MODE_RADIUS = 0.3
MODE_CANDIDATES = 16


class TrackState(NamedTuple):
    """All that B tracks carry from one frame to the next."""

    belief: Belief
    template: Any
    first_template: Any  # never adapted, so that a track which has learned the wrong thing can be put right
    first_box: Tensor  # [B, 4]
    policy: Any
    estimate: Tensor  # [B, 7]: pose and velocity
    box: Tensor  # [B, 4]
    gaze: Tensor  # [B, 2], in frame pixels
    confidence: Tensor  # [B]
    missing: Tensor  # [B]: for how many frames the target has been lost
    active: Tensor  # [B]


class Look(NamedTuple):
    """What filtering one frame found."""

    belief: Belief
    estimate: Tensor  # [B, 7]
    evidence: Evidence
    assessment: Assessment


class Engine(nn.Module):
    """Joins an appearance model, a particle filter and a gaze policy."""

    def __init__(
        self, appearance: AppearanceModel, filter: ParticleFilter, policy: GazePolicy, loss: LossRule
    ) -> None:
        super().__init__()
        if not isinstance(filter.motion, BoxMotion):
            raise TypeError("The tracker's filter needs a BoxMotion.")
        self.appearance = appearance
        self.filter = filter
        self.policy = policy
        self.loss = loss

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
            estimate=estimate,
            box=boxes,
            gaze=poses[:, :2],
            confidence=active.float(),
            missing=(~active).long(),
            active=active,
        )

    def look(self, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None = None) -> Look:
        """Choose a gaze and filter one frame through it, learning nothing."""
        gazes = self.policy.select(state.policy, noise.gaze, state.confidence)
        expected = BoxMotion.expected_pose(state.estimate)
        survey = self.appearance.survey(state.template, frames, expected)
        guide = survey.log_likelihood if survey else None
        if guide and rivals:
            guide = cede(guide, expected, rivals)
        prior = self.filter.resample(state.belief, noise.resample)
        prior = self.filter.predict(prior, noise.motion, guide)
        prior = _confine(prior, frames)
        particles, centre = prior.particles[..., :POSE_SIZE], self.estimate(prior)[:, :POSE_SIZE]
        match = self.appearance.match(state.template, frames, particles, centre, gazes)
        belief = self.filter.update(prior, match.log_likelihood[:, 0])
        estimate = self.estimate(belief)
        evidence = Evidence(survey, match, gazes, belief.log_weights, estimate[:, :POSE_SIZE])
        assessment = self.appearance.assess(state.template, frames, evidence)
        if assessment.rewards is None:
            sizes = effective_sample_size(prior.log_weights[:, None] + match.log_likelihood)
            assessment = assessment._replace(rewards=sizes.reciprocal())
        return Look(belief, estimate, evidence, assessment)

    def step(self, state: TrackState, frames: Frames, noise: Noise) -> TrackState:
        """Follow every target into the next frame."""
        rivals = self._rivals(state, frames)
        belief, estimate, evidence, assessment = self.look(state, frames, noise, rivals)
        confidence, lost, trust = self.loss.judge(assessment, state.confidence, state.missing > 0)
        if rivals:
            expected = torch.cat([BoxMotion.expected_pose(state.estimate), state.estimate[:, POSE_SIZE:]], -1)
            crowded = crowding(expected[:, :POSE_SIZE], rivals)
            change = coast(estimate, expected, crowded)
            belief, estimate = (
                belief._replace(particles=belief.particles + change[:, None]),
                estimate + change,
            )
            trust = trust * (1 - crowded)
        pose = estimate[:, :POSE_SIZE]
        policy = self.policy.observe(state.policy, evidence.gazes, cast(Tensor, assessment.rewards))
        # A lost target keeps its box, and its particles wait there.
        held = lost | ~state.active
        resting = BoxMotion.at_rest(state.estimate[:, :POSE_SIZE])
        return state._replace(
            belief=choose(held, self.filter.init(resting), belief),
            template=self.appearance.adapt(state.template, evidence, assessment, trust * state.active),
            policy=choose(held, state.policy, policy),
            estimate=choose(held, resting, estimate),
            box=choose(held, state.box, to_boxes(pose)),
            gaze=choose(held, state.gaze, to_frame(evidence.gazes[:, :1], pose)[:, 0]),
            confidence=confidence,
            missing=(state.missing + 1) * lost,
        )

    def placed(self, state: TrackState, poses: Tensor) -> TrackState:
        """`state` with its targets at rest at `poses` [B, 5], and not lost."""
        estimate = BoxMotion.at_rest(poses)
        return state._replace(
            belief=self.filter.init(estimate),
            estimate=estimate,
            box=to_boxes(poses),
            gaze=poses[:, :2],
            missing=torch.zeros_like(state.missing),
        )

    def describe(self) -> dict[str, str]:
        """Every part's class, settings and weights in short, to tell whose a saved state is."""
        summary = {"loss": repr(self.loss)}
        for path, part in self.named_modules(prefix="tracker"):
            if not type(part).__module__.startswith(("torch.", "gpytorch.", "botorch.")):
                summary[path] = type(part).__name__
                plain = {
                    name: value for name, value in vars(part).items() if isinstance(value, int | float | str)
                }
                summary |= {f"{path}.{name}": repr(value) for name, value in plain.items() if name[0] != "_"}
        # Four digits, because tables that are computed at start-up differ in the last bit between machines.
        return summary | {
            name: f"{tensor.abs().double().sum():.4g}" for name, tensor in self.state_dict().items()
        }

    def estimate(self, belief: Belief) -> Tensor:
        """The weighted mean state [B, 7] of the densest cluster: a mean over two clusters lies on neither."""
        particles = belief.particles
        seeds = particles[:, :: math.ceil(particles.shape[1] / MODE_CANDIDATES), None]
        distance = (particles[:, None, :, 0] - seeds[..., 0]).square_()
        distance += (particles[:, None, :, 1] - seeds[..., 1]).square_()
        spread = box_size(seeds).square() * (2 * MODE_RADIUS**2)
        scores = belief.log_weights[:, None] - distance / spread
        densest = scores.logsumexp(-1).argmax(-1).view(-1, 1, 1).expand(-1, 1, scores.shape[-1])
        return Belief(particles, scores.gather(1, densest)[:, 0].log_softmax(-1)).mean()

    def _rivals(self, state: TrackState, frames: Frames) -> Rivals | None:
        signatures = self.appearance.signature(state.template) if len(state.box) > 1 else None
        if signatures is None:
            return None
        poses, present = BoxMotion.expected_pose(state.estimate), state.active & (state.missing == 0)
        return find_rivals(poses, present, frames.start, state.first_box, signatures)


def _confine(belief: Belief, frames: Frames) -> Belief:
    """Keep boxes touching the frame, and between one pixel and a few frames in size."""
    size = frames.size[:, None].float()
    centre, log_size, rest = belief.particles.tensor_split([2, 4], -1)
    log_size = log_size.clamp(min=0).minimum((MAX_OVERHANG * size).log())
    half = log_size.exp() / 2
    return Belief(torch.cat([centre.clamp(-half, size + half), log_size, rest], -1), belief.log_weights)
