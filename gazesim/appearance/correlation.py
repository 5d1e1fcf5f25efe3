"""The default appearance model: a periphery, a fovea, and a judgement of whether the target is there."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from gazesim.appearance import colour
from gazesim.appearance.base import AppearanceModel, Assessment, Evidence, Match, Survey
from gazesim.appearance.features import CellFeatures
from gazesim.appearance.fovea import Fovea, FoveaTemplate
from gazesim.appearance.periphery import Periphery, PeripheryTemplate
from gazesim.appearance.rbm import PATCH_RBM, FactoredRBM
from gazesim.data.frames import Frames
from gazesim.errors import InputError
from gazesim.geometry import to_own

MIN_CELLS, MAX_CELLS = 8, 128

# Confidence is logistic in five cues and in what is usual for this target. The cues are the filter's score,
# colour's score, the overlap of the colour histograms, and the fovea's likeness to the last frame and to its
# mean. scripts/fit_confidence.py fits the weights.
CUE_WEIGHTS = (7.8, 5.4, 4.5, 1.6, 1.5)
USUAL_WEIGHTS = (-1.1, 1.6, -3.4, -5.3, 6.1)
BIAS = -5.5
# What is taken as usual at first, with the weight of this many frames. It is modest, because the first frames
# match their own template better than any later ones will.
FIRST_USUAL, FIRST_FRAMES = (0.3, 0.5, 0.6, 0.3, 0.3), 5
USUAL_RATE = 0.05
# Surroundings whose colours overlap the last frame's by less than this are another scene.
CUT_OVERLAP = 0.6


class CorrelationTemplate(NamedTuple):
    periphery: PeripheryTemplate
    fovea: FoveaTemplate
    surroundings: Tensor  # [B, BINS]: their histogram on the last frame
    usual: Tensor  # [B, 5]: the cues, averaged over trusted frames
    frames: Tensor  # [B, 1]: how many those are


class Findings(NamedTuple):
    offset: Tensor  # [B, 2]: the estimate, in the periphery's own coordinates
    histograms: Tensor
    cues: Tensor  # [B, 5]


class CorrelationModel(AppearanceModel[CorrelationTemplate]):
    """Learns a target online, against its background, on the filters of a factored RBM.

    Args:
        rbm: a `FactoredRBM` on grey patches, or its file as `gazesim train` writes it.
        periphery, fovea: the even number of cells across each window.
    """

    weights: Tensor
    first_usual: Tensor

    def __init__(
        self, rbm: FactoredRBM | str | Path = PATCH_RBM, periphery: int = 32, fovea: int = 18
    ) -> None:
        super().__init__()
        for cells in (periphery, fovea):
            if not isinstance(cells, int) or cells % 2 or not MIN_CELLS <= cells <= MAX_CELLS:
                raise InputError(
                    f"A window is an even number of cells from {MIN_CELLS} to {MAX_CELLS}, not {cells}."
                )
        features = CellFeatures(rbm if isinstance(rbm, FactoredRBM) else FactoredRBM.load(rbm))
        self.periphery, self.fovea = Periphery(features, periphery), Fovea(features, fovea)
        self.register_buffer("weights", torch.tensor(CUE_WEIGHTS + USUAL_WEIGHTS))
        self.register_buffer("first_usual", torch.tensor(FIRST_USUAL))

    def init(self, frames: Frames, poses: Tensor) -> CorrelationTemplate:
        periphery = self.periphery.init(frames, poses)
        fovea = self.fovea.init(frames, poses, periphery.odds)
        usual = self.first_usual.repeat(len(poses), 1)
        return CorrelationTemplate(
            periphery, fovea, periphery.histograms[:, 1], usual, torch.full_like(usual[:, :1], FIRST_FRAMES)
        )

    def survey(self, template: CorrelationTemplate, frames: Frames, poses: Tensor) -> Survey:
        glance = self.periphery.glance(template.periphery, frames, poses)
        return Survey(glance.log_likelihood(), glance)

    def match(
        self, template: CorrelationTemplate, frames: Frames, particles: Tensor, centre: Tensor, gazes: Tensor
    ) -> Match:
        fixation = self.fovea.fixate(template.fovea, frames, centre, template.periphery.odds)
        return Match(self.fovea.log_likelihood(template.fovea, fixation, particles, gazes), fixation)

    def assess(self, template: CorrelationTemplate, frames: Frames, evidence: Evidence) -> Assessment:
        assert evidence.survey is not None
        glance, fixation = evidence.survey.detail, evidence.match.detail
        offset = to_own(evidence.pose[:, None, :2], glance.region)
        scores = grid_sample(glance.scores, offset[:, None], align_corners=False).flatten(1)
        histograms = self.periphery.histograms(template.periphery, glance, offset[:, 0])
        overlap = colour.overlap(histograms[:, :1], template.periphery.histograms[:, :1])
        cues = torch.cat([scores, overlap, self.fovea.likeness(template.fovea, fixation)], -1)
        confidence = (torch.cat([cues, template.usual], -1) @ self.weights + BIAS).sigmoid()
        cut = colour.overlap(histograms[:, 1], template.surroundings) < CUT_OVERLAP
        rewards = self.fovea.rewards(fixation, evidence.gazes, evidence.pose)
        return Assessment(confidence, rewards, Findings(offset[:, 0], histograms, cues), cut)

    def adapt(
        self, template: CorrelationTemplate, evidence: Evidence, assessment: Assessment, trust: Tensor
    ) -> CorrelationTemplate:
        assert evidence.survey is not None
        offset, histograms, cues = assessment.detail
        return CorrelationTemplate(
            self.periphery.adapt(
                template.periphery, evidence.survey.detail, offset, histograms, trust, template.usual[:, 0]
            ),
            self.fovea.adapt(template.fovea, evidence.match.detail, trust),
            histograms[:, 1],
            template.usual.lerp(cues, trust[:, None] * template.frames.reciprocal().clamp(min=USUAL_RATE)),
            template.frames + trust[:, None],
        )

    def signature(self, template: CorrelationTemplate) -> Tensor:
        return template.periphery.histograms[:, 0].rsqrt().reciprocal_()
