"""The tracker's step: a pure function of state, frames and noise, with fixed shapes and no host reads."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from gazesim.appearance.base import AppearanceModel, Assessment, Evidence, Survey
from gazesim.data.frames import Frames
from gazesim.errors import InputError
from gazesim.filtering import Belief, BoxMotion, ParticleFilter, effective_sample_size
from gazesim.filtering.boxes import confine, mode
from gazesim.gaze.base import GazePolicy
from gazesim.geometry import POSE_SIZE, to_boxes, to_frame, to_poses
from gazesim.records import choose, map_tensors, take_rows
from gazesim.tracking.identity import Rivals, cede, coast, find_rivals
from gazesim.tracking.loss import LossRule
from gazesim.tracking.noise import Noise

# Targets that a CPU takes at once. The temporaries of hundreds are mapped afresh on every frame, which
# more than doubles the time.
CPU_BLOCK = 32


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
    """Joins an appearance model, a particle filter and a gaze policy.

    One frame in `fixate_every` gets a full `step`, and the others a `glide`.
    """

    def __init__(
        self,
        appearance: AppearanceModel,
        filter: ParticleFilter,
        policy: GazePolicy,
        loss: LossRule,
        fixate_every: int = 1,
    ) -> None:
        super().__init__()
        if not isinstance(filter.motion, BoxMotion):
            raise InputError("The tracker's filter needs a BoxMotion.")
        self.appearance = appearance
        self.filter = filter
        self.policy = policy
        self.loss = loss
        self.fixate_every = fixate_every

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
        survey, prior = self._predict(state, frames, noise, rivals)
        particles, centre = prior.particles[..., :POSE_SIZE], mode(prior)[:, :POSE_SIZE]
        match = self.appearance.match(state.template, frames, particles, centre, gazes)
        belief = self.filter.update(prior, match.log_likelihood[:, 0])
        estimate = mode(belief)
        evidence = Evidence(survey, match, gazes, belief.log_weights, estimate[:, :POSE_SIZE])
        assessment = self.appearance.assess(state.template, frames, evidence)
        if assessment.rewards is None:
            sizes = effective_sample_size(prior.log_weights[:, None] + match.log_likelihood)
            assessment = assessment._replace(rewards=sizes.reciprocal())
        return Look(belief, estimate, evidence, assessment)

    def step(self, state: TrackState, frames: Frames, noise: Noise) -> TrackState:
        """Follow every target into the next frame."""
        return self._in_blocks(self._step, state, frames, noise)

    def glide(self, state: TrackState, frames: Frames, noise: Noise) -> TrackState:
        """A step between fixations, by the periphery alone. It judges and learns nothing."""
        return self._in_blocks(self._glide, state, frames, noise)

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

    def _step(self, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None) -> TrackState:
        belief, estimate, evidence, assessment = self.look(state, frames, noise, rivals)
        confidence, lost, trust = self.loss.judge(assessment, state.confidence, state.missing > 0)
        if rivals:
            belief, estimate, crowded = coast(belief, estimate, state.estimate, rivals)
            trust = trust * (1 - crowded)
        policy = self.policy.observe(state.policy, evidence.gazes, cast(Tensor, assessment.rewards))
        gaze = to_frame(evidence.gazes[:, :1], estimate[:, :POSE_SIZE])[:, 0]
        held = lost | ~state.active
        return self._moved(state, belief, estimate, gaze, lost)._replace(
            template=self.appearance.adapt(state.template, evidence, assessment, trust * state.active),
            policy=choose(held, state.policy, policy),
            confidence=confidence,
        )

    def _glide(self, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None) -> TrackState:
        _, belief = self._predict(state, frames, noise, rivals)
        estimate = torch.cat(
            [(moved := mode(belief))[:, :2], state.estimate[:, 2:POSE_SIZE], moved[:, POSE_SIZE:]], -1
        )
        if rivals:
            belief, estimate, _ = coast(belief, estimate, state.estimate, rivals)
        gaze = state.gaze + estimate[:, :2] - state.estimate[:, :2]
        return self._moved(state, belief, estimate, gaze, state.missing > 0)

    def _in_blocks(
        self, move: Callable[..., TrackState], state: TrackState, frames: Frames, noise: Noise
    ) -> TrackState:
        rivals, count = self._rivals(state, frames), len(state.box)
        if state.box.is_cuda or count <= 2 * CPU_BLOCK:
            return move(state, frames, noise, rivals)
        blocks = [slice(start, start + CPU_BLOCK) for start in range(0, count, CPU_BLOCK)]
        before = [take_rows(state, rows) for rows in blocks]
        after = [
            move(part, frames.take(rows), take_rows(noise, rows), rivals and take_rows(rivals, rows))
            for part, rows in zip(before, blocks, strict=True)
        ]
        # What the move left as it was, such as the first template, is not copied.
        return map_tensors(
            lambda whole, old, *new: whole if new[0] is old else torch.cat(new), state, before[0], *after
        )

    def _predict(
        self, state: TrackState, frames: Frames, noise: Noise, rivals: Rivals | None
    ) -> tuple[Survey | None, Belief]:
        expected = BoxMotion.expected_pose(state.estimate)
        survey = self.appearance.survey(state.template, frames, expected)
        guide = survey.log_likelihood if survey else None
        if guide and rivals:
            guide = cede(guide, expected, rivals)
        belief = self.filter.predict(self.filter.resample(state.belief, noise.resample), noise.motion, guide)
        return survey, confine(belief, frames.size)

    def _moved(
        self, state: TrackState, belief: Belief, estimate: Tensor, gaze: Tensor, lost: Tensor
    ) -> TrackState:
        # A lost or removed target keeps its box, and its particles wait there.
        held = lost | ~state.active
        resting = BoxMotion.at_rest(state.estimate[:, :POSE_SIZE])
        return state._replace(
            belief=choose(held, self.filter.init(resting), belief),
            estimate=choose(held, resting, estimate),
            box=choose(held, state.box, to_boxes(estimate[:, :POSE_SIZE])),
            gaze=choose(held, state.gaze, gaze),
            missing=(state.missing + 1) * lost,
        )

    def _rivals(self, state: TrackState, frames: Frames) -> Rivals | None:
        signatures = self.appearance.signature(state.template) if len(state.box) > 1 else None
        if signatures is None:
            return None
        poses, present = BoxMotion.expected_pose(state.estimate), state.active & (state.missing == 0)
        return find_rivals(poses, present, frames.start, state.first_box, signatures)
