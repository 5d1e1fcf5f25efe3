"""The interface of an appearance model: how well an image matches a target, as seen from a gaze.

A model that needs more back in `Evidence` than these records hold returns subclasses of them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from gazesim.data.frames import Frames
from gazesim.geometry import Heatmap


@dataclass(frozen=True)
class Survey:
    """What the periphery sees before the particles move."""

    log_likelihood: Heatmap  # of the target's centre


@dataclass(frozen=True)
class Match:
    """What the fovea sees."""

    log_likelihood: Tensor  # [B, K, N]: each gaze's score for each particle


@dataclass(frozen=True)
class Assessment:
    """The model's verdict on the estimate."""

    confidence: Tensor  # [B], from 0 to 1: whether the target is there
    rewards: Tensor | None = None  # [B, K], from 0 to 1; None for the paper's sum of squared weights
    # [B]: the same for a box that was not followed to its place, and so must be recognised. None if equal.
    recognition: Tensor | None = None
    correction: Tensor | None = None  # [B, 5]: to add to every particle's pose
    refinement: Tensor | None = None  # [B, 5]: to add to the estimate for the reported box alone


Template = TypeVar("Template")
SurveyT = TypeVar("SurveyT", bound=Survey | None)
MatchT = TypeVar("MatchT", bound=Match)


@dataclass(frozen=True)
class Evidence(Generic[SurveyT, MatchT]):
    """All that one frame has shown, once the filter has weighed it."""

    survey: SurveyT
    match: MatchT
    gazes: Tensor  # [B, K, 2]
    log_weights: Tensor  # [B, N], after the first gaze's match
    pose: Tensor  # [B, 5], the estimate


class AppearanceModel(nn.Module, ABC, Generic[Template]):
    """Scores poses (see `gazesim.geometry`) for B independent targets at once.

    A template is a named tuple of tensors whose first axis is B and whose shapes never change. `survey`,
    `match`, `assess` and `adapt` run on every frame, in that order, so they read nothing back to the host
    and draw no random numbers.
    """

    @abstractmethod
    def init(self, frames: Frames, poses: Tensor) -> Template:
        """The templates of the targets at `poses` [B, 5]."""

    def survey(self, template: Template, frames: Frames, poses: Tensor) -> Survey | None:
        """A coarse look around the expected `poses` [B, 5], which guides the particles. Optional.

        Values from different places must be comparable: a lost target is sought by surveying the whole frame.
        """
        return None

    def surveyed(self, template: Template) -> Any:
        """`template` with None for what `survey` does not read, which a search then need not copy."""
        return template

    @abstractmethod
    def match(
        self, template: Template, frames: Frames, particles: Tensor, centre: Tensor, gazes: Tensor
    ) -> Match:
        """Score the poses `particles` [B, N, 5], which gather at `centre` [B, 5], from `gazes` [B, K, 2]."""

    @abstractmethod
    def assess(self, template: Template, frames: Frames, evidence: Evidence) -> Assessment:
        """Judge the estimate and the gazes."""

    def adapt(self, template: Template, evidence: Evidence, assessment: Any, trust: Tensor) -> Template:
        """The template after learning from this frame and the model's own `assessment` of it.

        It learns in proportion to `trust` [B], from 0 to 1.
        """
        return template

    def maintain(
        self, template: Template, frames: Frames, poses: Tensor, accepted: Tensor, frame: int
    ) -> Template:
        """Occasional work after the step of frame number `frame`, which may read the host. Optional.

        `accepted` [B] says which of the estimates `poses` [B, 5] may be learned from.
        """
        return template

    def maintains(self, frame: int) -> bool:
        """Whether `maintain` has any work on frame number `frame`. If not, it is not called. Optional."""
        return True

    def rolled_back(self, template: Template, first: Template) -> Template:
        """`template` without what it may have learned from a wrong box since it was `first`."""
        return first

    def turn(self, template: Template, evidence: Evidence) -> Tensor | None:
        """How far [B] the estimate's angle falls short of the target's heading, in radians. Optional.

        It is asked only where there are look-alikes, which their headings tell apart.
        """
        return None

    def signature(self, template: Template) -> Tensor | None:
        """Unit vectors [B, D] that lie close for look-alikes, which the tracker keeps apart. Optional."""
        return None
