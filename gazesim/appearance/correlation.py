"""The default appearance model: a periphery, a fovea, the target's extent, and a judge of it all."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from gazesim.appearance.background import Background, Comparison, Memory, slope
from gazesim.appearance.base import AppearanceModel, Assessment, Evidence, Match, Survey
from gazesim.appearance.colour import ColourModel, overlap, ownership
from gazesim.appearance.confidence import Confidence
from gazesim.appearance.extent import Extent, log_scale
from gazesim.appearance.features import CellFeatures, Cells, convolution_filters
from gazesim.appearance.fovea import Fixation, Fovea, FoveaTemplate
from gazesim.appearance.judge import Judge, JudgeState
from gazesim.appearance.periphery import Periphery, PeripheryTemplate
from gazesim.appearance.rbm import PATCH_RBM, FactoredRBM
from gazesim.data.frames import Frames
from gazesim.geometry import Heatmap, enlarged, to_own
from gazesim.records import put_rows, take_rows
from gazesim.settings import Part, subpart, weights

# The first so many cues compare a box with what the tracker has learned, and the others with the user's box.
TAUGHT = 5


class Original(NamedTuple):
    """The user's own box, which nothing that the tracker learns can replace."""

    judge: JudgeState
    colours: Tensor  # [B, H]: its histogram
    odds: Tensor  # [B, H]
    maps: Tensor  # [B, 5, G, G] on the extent's cells: ownership, slope and opponent colours
    visible: Tensor  # [B]: false if the window was blank


class CorrelationTemplate(NamedTuple):
    periphery: PeripheryTemplate
    fovea: FoveaTemplate
    histograms: Tensor  # [B, 2, H]: of the target and of its surroundings
    odds: Tensor  # [B, H], from the histograms
    background: Memory
    original: Original
    usual: Tensor  # [B, 8]: the cues, averaged over trusted frames
    frames: Tensor  # [B, 1]: how many those are


@dataclass(frozen=True)
class Glance(Survey):
    cells: Cells
    bins: Tensor
    owned: Tensor
    spectrum: Tensor
    scores: Tensor  # [B, 2, G, G]: the filter's and colour's
    background: Comparison


@dataclass(frozen=True)
class FoveaMatch(Match):
    fixation: Fixation


@dataclass(frozen=True, kw_only=True)
class Findings(Assessment):
    offset: Tensor  # [B, 2]: the estimate, in the periphery's own coordinates
    places: Tensor  # [B, 2, G]: the periphery's columns and rows, in the estimate's
    histograms: Tensor
    maps: Tensor  # what the extent's network read
    # [B, 8]. Against what was learned: the filter's score, colour's, the overlap of the colour histograms,
    # and the fovea's likeness to the last frame and to its mean. Against the user's box: the histograms'
    # overlap, the judge's decision value, and the logit of the overlap that the extent's network expects.
    cues: Tensor


class CorrelationModel(Part, AppearanceModel[CorrelationTemplate]):
    """Learns a target online, against its background, on the filters of a factored RBM."""

    rbm: FactoredRBM | str | Path | None = weights(None, "A file from `gazesim train`; null for the shipped.")
    features: CellFeatures = subpart(CellFeatures, "What a window's cells hold.")
    colour: ColourModel = subpart(ColourModel, "Which colours are the target's.")
    periphery: Periphery = subpart(Periphery, "The wide window, which finds the target.")
    background: Background = subpart(Background, "What lies behind the target.")
    fovea: Fovea = subpart(Fovea, "The close window, which measures its pose.")
    extent: Extent = subpart(Extent, "Where the target ends.")
    judge: Judge = subpart(Judge, "Whether a box shows what the user's box did.")
    confidence: Confidence = subpart(Confidence, "Whether the box is on the target.")

    def setup(self) -> None:
        rbm = self.rbm if isinstance(self.rbm, FactoredRBM) else FactoredRBM.load(self.rbm or PATCH_RBM)
        self.filters = nn.Buffer(convolution_filters(rbm))
        self.background.prepare(self.periphery.cells)

    def init(self, frames: Frames, poses: Tensor) -> CorrelationTemplate:
        reach = self.periphery.reach(poses)
        cells, bins = self._see(frames, self.periphery.region(poses, reach), self.periphery.cells)
        places = self.periphery.places(reach, torch.zeros_like(reach))
        histograms = self.colour.count(bins, places)
        odds = self.colour.odds(histograms)
        owned = ownership(odds, bins, cells)
        usual = self.confidence.first_usual.repeat(len(poses), 1)
        return CorrelationTemplate(
            self.periphery.init(reach, self.periphery.spectrum(cells, owned)),
            self.fovea.init(self._view(frames, poses, odds), poses),
            histograms,
            odds,
            self.background.init(cells.picture, cells.region, places),
            self.original(cells.channels, owned, histograms, poses),
            usual,
            torch.full_like(usual[:, :1], self.confidence.first_frames),
        )

    def original(self, channels: Tensor, owned: Tensor, histograms: Tensor, poses: Tensor) -> Original:
        """What is kept of the first windows around `poses`: their `channels`, ownership and `histograms`."""
        reach, picture = self.periphery.reach(poses), channels[:, 2 * len(self.filters) :][:, :3]
        steepness = slope(picture)
        maps = torch.cat([owned, log_scale(steepness), picture], 1)
        maps = self.extent.crop(maps, self.periphery.region(poses, reach), self.extent.window(poses))
        visible = steepness.amax((1, 2, 3)) > 255**-2
        return Original(
            self.judge.init(channels, reach), histograms[:, 0], self.colour.odds(histograms), maps, visible
        )

    def survey(self, template: CorrelationTemplate, frames: Frames, poses: Tensor) -> Glance:
        region = self.periphery.region(poses, template.periphery.reach)
        cells, bins = self._see(frames, region, self.periphery.cells)
        owned = ownership(template.odds, bins, cells)
        spectrum = self.periphery.spectrum(cells, owned)
        scores = self.periphery.scores(template.periphery, spectrum, owned)
        background = self.background.compare(template.background, cells.picture, region)
        behind = self.background.share(background, template.periphery.box_filter[:, 0])
        heatmap = Heatmap(self.periphery.log_likelihood(scores, self.background.weight * behind), region)
        return Glance(heatmap, cells, bins, owned, spectrum, scores, background)

    def surveyed(self, template: CorrelationTemplate) -> Any:
        none: Any = None
        periphery = template.periphery._replace(support=none, first=none, mean=none)
        return CorrelationTemplate(
            periphery, none, none, template.odds, template.background, none, none, none
        )

    def match(
        self, template: CorrelationTemplate, frames: Frames, particles: Tensor, centre: Tensor, gazes: Tensor
    ) -> FoveaMatch:
        fixation = self.fovea.fixate(template.fovea, self._view(frames, centre, template.odds), centre)
        return FoveaMatch(self.fovea.log_likelihood(template.fovea, fixation, particles, gazes), fixation)

    def assess(
        self, template: CorrelationTemplate, frames: Frames, evidence: Evidence[Glance, FoveaMatch]
    ) -> Findings:
        glance, fixation, reach = evidence.survey, evidence.match.fixation, template.periphery.reach
        offset = to_own(evidence.pose[:, None, :2], glance.cells.region)[:, 0]
        places = self.periphery.places(reach, offset)
        scores = grid_sample(glance.scores, offset[:, None, None], align_corners=False).flatten(1)
        histograms = self.colour.count(glance.bins, places)
        likeness, first_likeness = self.fovea.likeness(template.fovea, fixation, slice(2 * len(self.filters)))
        colours = overlap(
            histograms[:, :1], torch.stack([template.histograms[:, 0], template.original.colours], 1)
        )

        window = self.extent.window(evidence.pose)
        maps = self._maps(template.original, frames, evidence, first_likeness, window)
        reading = self.extent.network(maps)
        judged = self.judge(template.original.judge, glance.cells.channels, offset, reach)
        cues = torch.column_stack([scores, colours[:, 0], likeness, colours[:, 1], judged, reading.overlap])
        confidence, recognition = self.confidence(cues, template.usual).T * template.original.visible
        return Findings(
            confidence,
            self.fovea.rewards(fixation, evidence.gazes, evidence.pose),
            recognition,
            *self.extent(reading, evidence.pose, window),
            offset=offset,
            places=places,
            histograms=histograms,
            maps=maps,
            cues=cues,
        )

    def adapt(
        self,
        template: CorrelationTemplate,
        evidence: Evidence[Glance, FoveaMatch],
        assessment: Findings,
        trust: Tensor,
    ) -> CorrelationTemplate:
        glance, usual_score = evidence.survey, template.usual[:, 0]
        histograms = template.histograms.lerp(assessment.histograms, self.colour.rate * trust.view(-1, 1, 1))
        share = trust[:, None] * template.frames.reciprocal().clamp(min=self.confidence.rate)
        return CorrelationTemplate(
            self.periphery.adapt(template.periphery, glance.spectrum, assessment.offset, trust, usual_score),
            self.fovea.adapt(template.fovea, evidence.match.fixation, trust),
            histograms,
            self.colour.odds(histograms),
            self.background.adapt(glance.background.memory, glance.cells.picture, assessment.places, trust),
            template.original,
            template.usual.lerp(assessment.cues, share),
            template.frames + trust[:, None],
        )

    def maintain(
        self, template: CorrelationTemplate, frames: Frames, poses: Tensor, accepted: Tensor, frame: int
    ) -> CorrelationTemplate:
        if frame % self.periphery.every == 0:
            template = template._replace(periphery=self.periphery.refit(template.periphery))
        if frame % self.judge.every or not len(rows := accepted.nonzero()[:, 0]):
            return template
        reach, judge = template.periphery.reach[rows], template.original.judge
        region = self.periphery.region(poses[rows], reach)
        cells = self.features(frames.take(rows), region, self.periphery.cells, self.filters)
        judge = put_rows(judge, rows, self.judge.refit(take_rows(judge, rows), cells.channels, reach))
        return template._replace(original=template.original._replace(judge=judge))

    def maintains(self, frame: int) -> bool:
        return frame % self.periphery.every == 0 or frame % self.judge.every == 0

    def rolled_back(self, template: CorrelationTemplate, first: CorrelationTemplate) -> CorrelationTemplate:
        usual = torch.cat([first.usual[:, :TAUGHT], template.usual[:, TAUGHT:]], -1)
        return first._replace(background=template.background, original=template.original, usual=usual)

    def turn(self, template: CorrelationTemplate, evidence: Evidence[Glance, FoveaMatch]) -> Tensor:
        return self.fovea.turn(template.fovea, evidence.match.fixation)

    def signature(self, template: CorrelationTemplate) -> Tensor:
        return template.histograms[:, 0].sqrt()

    def _see(self, frames: Frames, region: Tensor, count: int) -> tuple[Cells, Tensor]:
        cells = self.features(frames, region, count, self.filters)
        return cells, self.colour.bins(cells)

    def _view(self, frames: Frames, poses: Tensor, odds: Tensor) -> Tensor:
        cells, bins = self._see(frames, enlarged(poses, self.fovea.reach), self.fovea.cells)
        return self.fovea.view(cells, ownership(odds, bins, cells))

    def _maps(
        self,
        original: Original,
        frames: Frames,
        evidence: Evidence[Glance, FoveaMatch],
        first_likeness: Tensor,
        window: Tensor,
    ) -> Tensor:
        """What the extent's network reads [B, 14, G, G]: the periphery's maps, the fovea's and the first."""
        glance, fixation, background = evidence.survey, evidence.match.fixation, evidence.survey.background
        wide = [
            glance.cells.picture,
            glance.owned,
            ownership(original.odds, glance.bins, glance.cells),
            background.behind,
            background.memory.layers[:, :1],
            log_scale(torch.cat([background.change, background.slope], 1)),
            2 * glance.scores[:, :1],
        ]
        picture, far = self.extent.crop(torch.cat(wide, 1), glance.cells.region, window).tensor_split([3], 1)
        close = self.fovea.as_maps(
            [fixation.similarity, fixation.view[:, -1, self.fovea.inner], first_likeness]
        )
        near = self.extent.crop(close, enlarged(fixation.centre, self.fovea.reach), window)
        changed = log_scale((picture - original.maps[:, 2:]).square().sum(1, keepdim=True))
        return torch.cat(
            [far, near, self.extent.in_frame(window, frames.size), changed, original.maps[:, :2]], 1
        )
