"""The default appearance model: a periphery, a fovea, and a judgement of whether the target is there."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from gazesim.appearance.base import AppearanceModel, Assessment, Evidence, Match, Survey
from gazesim.appearance.colour import ColourModel, overlap, ownership
from gazesim.appearance.confidence import Confidence
from gazesim.appearance.features import CellFeatures, Cells, convolution_filters
from gazesim.appearance.fovea import Fixation, Fovea, FoveaTemplate
from gazesim.appearance.periphery import Periphery, PeripheryTemplate
from gazesim.appearance.rbm import PATCH_RBM, FactoredRBM
from gazesim.data.frames import Frames
from gazesim.geometry import enlarged, to_own
from gazesim.lowlevel import sqrt
from gazesim.settings import Part, subpart, weights


class CorrelationTemplate(NamedTuple):
    periphery: PeripheryTemplate
    fovea: FoveaTemplate
    histograms: Tensor  # [B, 2, H]: of the target and of its surroundings
    odds: Tensor  # [B, H], from the histograms
    usual: Tensor  # [B, 5]: the cues, averaged over trusted frames
    frames: Tensor  # [B, 1]: how many those are


@dataclass(frozen=True)
class Glance(Survey):
    spectrum: Tensor
    bins: Tensor
    scores: Tensor  # [B, 2, G, G]: the filter's and colour's


@dataclass(frozen=True)
class FoveaMatch(Match):
    fixation: Fixation


@dataclass(frozen=True, kw_only=True)
class Findings(Assessment):
    offset: Tensor  # [B, 2]: the estimate, in the periphery's own coordinates
    histograms: Tensor
    # [B, 5]: the filter's score, colour's, the overlap of the colour histograms, and the fovea's likeness to
    # the last frame and to its mean
    cues: Tensor


class CorrelationModel(Part, AppearanceModel[CorrelationTemplate]):
    """Learns a target online, against its background, on the filters of a factored RBM."""

    rbm: FactoredRBM | str | Path | None = weights(None, "A file from `gazesim train`; null for the shipped.")
    features: CellFeatures = subpart(CellFeatures, "What a window's cells hold.")
    colour: ColourModel = subpart(ColourModel, "Which colours are the target's.")
    periphery: Periphery = subpart(Periphery, "The wide window, which finds the target.")
    fovea: Fovea = subpart(Fovea, "The close window, which measures its pose.")
    confidence: Confidence = subpart(Confidence, "Whether the box is on the target.")

    def setup(self) -> None:
        rbm = self.rbm if isinstance(self.rbm, FactoredRBM) else FactoredRBM.load(self.rbm or PATCH_RBM)
        self.filters = nn.Buffer(convolution_filters(rbm))

    def init(self, frames: Frames, poses: Tensor) -> CorrelationTemplate:
        reach = self.periphery.reach(poses)
        cells, bins = self._see(frames, self.periphery.region(poses, reach), self.periphery.cells)
        histograms = self.colour.count(bins, self.periphery.places(reach, torch.zeros_like(reach)))
        odds = self.colour.odds(histograms)
        periphery = self.periphery.init(reach, self.periphery.spectrum(cells, ownership(odds, bins, cells)))
        fovea = self.fovea.init(self._view(frames, poses, odds), poses)
        usual = self.confidence.first_usual.repeat(len(poses), 1)
        seen = torch.full_like(usual[:, :1], self.confidence.first_frames)
        return CorrelationTemplate(periphery, fovea, histograms, odds, usual, seen)

    def survey(self, template: CorrelationTemplate, frames: Frames, poses: Tensor) -> Glance:
        region = self.periphery.region(poses, template.periphery.reach)
        cells, bins = self._see(frames, region, self.periphery.cells)
        owned = ownership(template.odds, bins, cells)
        spectrum = self.periphery.spectrum(cells, owned)
        scores = self.periphery.scores(template.periphery, spectrum, owned)
        return Glance(self.periphery.log_likelihood(scores, region), spectrum, bins, scores)

    def match(
        self, template: CorrelationTemplate, frames: Frames, particles: Tensor, centre: Tensor, gazes: Tensor
    ) -> FoveaMatch:
        fixation = self.fovea.fixate(template.fovea, self._view(frames, centre, template.odds), centre)
        return FoveaMatch(self.fovea.log_likelihood(template.fovea, fixation, particles, gazes), fixation)

    def assess(
        self, template: CorrelationTemplate, frames: Frames, evidence: Evidence[Glance, FoveaMatch]
    ) -> Findings:
        glance, fixation = evidence.survey, evidence.match.fixation
        offset = to_own(evidence.pose[:, None, :2], glance.log_likelihood.region)[:, 0]
        scores = grid_sample(glance.scores, offset[:, None, None], align_corners=False).flatten(1)
        histograms = self.colour.count(glance.bins, self.periphery.places(template.periphery.reach, offset))
        likeness = self.fovea.likeness(template.fovea, fixation, slice(2 * len(self.filters)))
        cues = torch.cat([scores, overlap(histograms[:, :1], template.histograms[:, :1]), likeness], -1)
        rewards = self.fovea.rewards(fixation, evidence.gazes, evidence.pose)
        confidence = self.confidence(cues, template.usual)
        return Findings(confidence, rewards, offset=offset, histograms=histograms, cues=cues)

    def adapt(
        self,
        template: CorrelationTemplate,
        evidence: Evidence[Glance, FoveaMatch],
        assessment: Findings,
        trust: Tensor,
    ) -> CorrelationTemplate:
        spectrum, usual_score = evidence.survey.spectrum, template.usual[:, 0]
        histograms = template.histograms.lerp(assessment.histograms, self.colour.rate * trust.view(-1, 1, 1))
        share = trust[:, None] * template.frames.reciprocal().clamp(min=self.confidence.rate)
        return CorrelationTemplate(
            self.periphery.adapt(template.periphery, spectrum, assessment.offset, trust, usual_score),
            self.fovea.adapt(template.fovea, evidence.match.fixation, trust),
            histograms,
            self.colour.odds(histograms),
            template.usual.lerp(assessment.cues, share),
            template.frames + trust[:, None],
        )

    def signature(self, template: CorrelationTemplate) -> Tensor:
        return sqrt(template.histograms[:, 0])

    def _see(self, frames: Frames, region: Tensor, count: int) -> tuple[Cells, Tensor]:
        cells = self.features(frames, region, count, self.filters)
        return cells, self.colour.bins(cells)

    def _view(self, frames: Frames, poses: Tensor, odds: Tensor) -> Tensor:
        cells, bins = self._see(frames, enlarged(poses, self.fovea.reach), self.fovea.cells)
        return self.fovea.view(cells, ownership(odds, bins, cells))
