"""The periphery: a wide, coarse window in which a correlation filter and colour score every position at once.

The filter is confined to the target's box and trained against every shift of the window, so its negatives are
real background (Galoogahi, Fagg and Lucey 2017). Colour scores the box as in Bertinetto et al. 2016.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.fft import fftfreq, irfft2, rfft2, rfftfreq
from torch.nn.functional import pad

from gazesim.appearance import colour
from gazesim.appearance.features import CELL, CellFeatures, Cells
from gazesim.appearance.windows import sample_window
from gazesim.data.frames import Frames
from gazesim.geometry import Heatmap, cell_centres

# Tuned; see docs/tracker.md. Lengths are in half-boxes unless they say otherwise.
PADDING = 3.0  # the window is this many box sizes, sqrt(w h), wider and taller than the box
TAPER = 2.0  # the power of the cosine that fades the window's edges
LABEL_WIDTH = 0.24  # of the Gaussian that the filter should answer with
SUPPORT, SUPPORT_EDGE = 1.3, 0.09  # how far the filter reaches, and how softly it ends
STIFFNESS = 0.39  # ADMM's penalty, as a share of the mean power
WARM_START = 0.7  # the share of the last filter that each solve starts from
SWEEPS, FIRST_SWEEPS = 2, 4
RATE, COLOUR_RATE = 0.027, 0.074  # of learning, per frame
# A target that usually scores below this is changing fast, and is learned faster, within these factors.
STEADY_SCORE, HASTE = 0.4, (0.7, 5.0)
ANCHOR = 0.045  # the first frame's lasting share of the template
OWNERSHIP_WEIGHT = 0.58  # of colour, as a channel of the filter
CENTRE, SURROUND, SURROUND_WEIGHT = 0.85, 1.7, 0.3  # colour scores the box's centre less its surround
COLOUR_WEIGHT = 1.05  # of that score, beside the filter's
SHARPNESS = 20.0  # log likelihood per unit of score


class PeripheryTemplate(NamedTuple):
    reach: Tensor  # [B, 2]: the window's width and height over the box's
    support: Tensor  # [B, 1, G, G]
    first: Tensor  # [B, C, G, G / 2 + 1]: the spectrum of the first window's features
    mean: Tensor  # the same, averaged over recent frames
    filter: Tensor  # the filter's spectrum
    histograms: Tensor  # [B, 2, BINS]
    odds: Tensor  # [B, BINS], from the histograms
    box_filter: Tensor  # [B, 2, 2, G, G]: means over the centre and the surround, along x and y


class Glance(NamedTuple):
    """One look through the periphery."""

    region: Tensor  # [B, 5]
    spectrum: Tensor
    bins: Tensor
    scores: Tensor  # [B, 2, G, G]: the filter's and colour's

    def log_likelihood(self) -> Heatmap:
        return Heatmap(self.scores[:, 0].add(self.scores[:, 1], alpha=COLOUR_WEIGHT) * SHARPNESS, self.region)


class Periphery(nn.Module):
    """A window of `cells` x `cells` that turns and stretches with the target."""

    line: Tensor
    taper: Tensor
    label: Tensor
    frequencies_x: Tensor
    frequencies_y: Tensor

    def __init__(self, features: CellFeatures, cells: int) -> None:
        super().__init__()
        self.features, self.cells = features, cells
        line = cell_centres(cells)
        taper = (line * math.pi / 2).cos() ** TAPER
        along_x, along_y = 2 * math.pi * rfftfreq(cells), 2 * math.pi * fftfreq(cells)[:, None]
        width = LABEL_WIDTH * cells / (2 + 2 * PADDING)
        label = (-(width**2) * (along_x**2 + along_y**2) / 2).exp()
        tables = {"line": line, "taper": taper[:, None] * taper, "label": label / irfft2(label + 0j).max()}
        for name, table in (tables | {"frequencies_x": along_x, "frequencies_y": along_y}).items():
            self.register_buffer(name, table)
        # Moves the response for no shift from the corner of the map to its middle.
        self.register_buffer("centring", torch.view_as_real(self._phase(torch.full((1, 2), 1 / cells - 1))))

    def init(self, frames: Frames, poses: Tensor) -> PeripheryTemplate:
        """Learn the targets at `poses` [B, 5]."""
        size = poses[:, 2:4].exp()
        reach = 1 + PADDING * size.prod(-1, keepdim=True).sqrt() / size
        _, cells, bins = self._see(frames, poses, reach)
        places = self.line * reach[..., None]
        histograms = colour.count(bins, places)
        odds = colour.odds(histograms)
        spectrum = self._spectrum(cells, colour.ownership(odds, bins, cells))

        edges = ((SUPPORT - places.abs()) / SUPPORT_EDGE).clamp(min=-15).sigmoid()
        support = edges[:, 1:, :, None] * edges[:, :1, None]
        filter = self._solve(spectrum, torch.zeros_like(spectrum), support, FIRST_SWEEPS)
        apart = (self.line[:, None] - self.line).abs()
        radii = torch.stack([CENTRE / reach, SURROUND / reach], 1)[..., None, None]
        box_filter = ((radii - apart) * self.cells / 2 + 0.5).clamp(0, 1)
        box_filter = box_filter / box_filter.sum(-1, keepdim=True)
        return PeripheryTemplate(reach, support, spectrum, spectrum, filter, histograms, odds, box_filter)

    def glance(self, template: PeripheryTemplate, frames: Frames, poses: Tensor) -> Glance:
        """Score every position of the window around `poses` [B, 5]."""
        region, cells, bins = self._see(frames, poses, template.reach)
        ownership = colour.ownership(template.odds, bins, cells)
        spectrum = self._spectrum(cells, ownership)
        centring = torch.view_as_complex(self.get_buffer("centring"))[0]
        response = irfft2(torch.linalg.vecdot(template.filter, spectrum, dim=1) * centring)
        along_x, along_y = template.box_filter.unbind(2)
        centre, surround = (along_y @ ownership @ along_x.mT).unbind(1)
        return Glance(
            region, spectrum, bins, torch.stack([response, centre.sub(surround, alpha=SURROUND_WEIGHT)], 1)
        )

    def histograms(self, template: PeripheryTemplate, glance: Glance, offset: Tensor) -> Tensor:
        """The histograms of a target at `offset` [B, 2], in the window's own coordinates."""
        return colour.count(glance.bins, (self.line - offset[..., None]) * template.reach[..., None])

    def adapt(
        self,
        template: PeripheryTemplate,
        glance: Glance,
        offset: Tensor,
        histograms: Tensor,
        trust: Tensor,
        usual: Tensor,
    ) -> PeripheryTemplate:
        """Learn from a target at `offset`, in proportion to `trust` [B]. `usual` [B] is its typical score."""
        haste = (STEADY_SCORE / usual.clamp(min=0.05)).square().clamp(*HASTE)
        mean = _blend(
            template.mean, glance.spectrum * self._phase(offset), (RATE * haste * trust).view(-1, 1, 1, 1, 1)
        )
        filter = self._solve(
            _blend(mean, template.first, ANCHOR), template.filter * WARM_START, template.support, SWEEPS
        )
        histograms = template.histograms.lerp(histograms, COLOUR_RATE * trust.view(-1, 1, 1))
        return template._replace(
            mean=mean, filter=filter, histograms=histograms, odds=colour.odds(histograms)
        )

    def _see(self, frames: Frames, poses: Tensor, reach: Tensor) -> tuple[Tensor, Cells, Tensor]:
        region = poses + pad(reach.log(), (2, 1))
        window = sample_window(frames, region, self.cells * CELL, self.features.border)
        cells = self.features(window)
        return region, cells, colour.to_bins(self.features.inside(window), cells)

    def _spectrum(self, cells: Cells, ownership: Tensor) -> Tensor:
        return rfft2(cells.stacked(OWNERSHIP_WEIGHT * ownership).mul_(self.taper))

    def _phase(self, offset: Tensor) -> Tensor:
        """What to multiply a spectrum by to bring `offset` [B, 2] to the middle."""
        x, y = (offset * (self.cells / 2)).view(-1, 2, 1, 1, 1).unbind(1)
        angle = x * self.frequencies_x + y * self.frequencies_y
        return torch.complex(angle.cos(), angle.sin())

    def _solve(self, sample: Tensor, filter: Tensor, support: Tensor, sweeps: int) -> Tensor:
        """ADMM between fitting the label, one frequency at a time, and keeping within the support."""
        conjugate = sample.conj().resolve_conj()
        power = (sample * conjugate).sum(1, keepdim=True).real
        gain = (power + STIFFNESS * power.mean((2, 3), keepdim=True) + 1e-6).reciprocal()
        start = filter
        for remaining in reversed(range(sweeps)):
            # Sherman-Morrison: each frequency has one sample, so the fit is a step along it.
            free = filter.addcmul(sample, (self.label - (conjugate * start).sum(1, keepdim=True)) * gain)
            filter = rfft2(irfft2(free).mul_(support))
            if remaining:
                start = filter + (filter - free)
        return filter


def _blend(old: Tensor, new: Tensor, share: Tensor | float) -> Tensor:
    """`lerp` for spectra, as pairs of real numbers, which is several times faster."""
    return torch.view_as_complex(torch.view_as_real(old).lerp(torch.view_as_real(new), share))
