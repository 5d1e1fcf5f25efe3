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

from gazesim.appearance.features import Cells
from gazesim.errors import InputError
from gazesim.geometry import cell_centres
from gazesim.lowlevel import lerp_complex
from gazesim.settings import Part, setting


class PeripheryTemplate(NamedTuple):
    reach: Tensor  # [B, 2]: the window's width and height over the box's
    support: Tensor  # [B, 1, G, G]
    first: Tensor  # [B, C, G, G / 2 + 1]: the spectrum of the first window's features
    mean: Tensor  # the same, averaged over recent frames
    filter: Tensor  # the filter's spectrum
    box_filter: Tensor  # [B, 2, 2, G, G]: means over the centre and the surround, along x and y


class Periphery(Part):
    """A window of G x G cells that turns and stretches with the target. Lengths are in half-boxes."""

    cells: int = setting(32, "Cells across the window; an even number.", 8, 128)
    padding: float = setting(3.0, "The window exceeds the box by this many box sizes, sqrt(w h).", 0.5, 20)
    taper: float = setting(2.0, "The power of the cosine that fades the window's edges.")
    label_width: float = setting(0.24, "The width of the Gaussian that the filter should answer with.")
    support: float = setting(1.3, "How far the filter reaches.")
    support_edge: float = setting(0.09, "How softly it ends.", strict=True)
    penalty: float = setting(0.39, "ADMM's penalty, as a share of the mean power.")
    warm_start: float = setting(0.7, "The share of the last filter that each solve starts from.", 0, 1)
    every: int = setting(4, "Frames between solves of the filter.", 1)
    sweeps: int = setting(2, "ADMM iterations in each solve. The first gets twice as many.", 1, 50)
    rate: float = setting(0.027, "The share of the template that a trusted frame replaces.", 0, 1)
    steady_score: float = setting(0.4, "The rate is multiplied by (this / the usual score)^2.")
    least_rate: float = setting(0.7, "The floor of that multiple.")
    most_rate: float = setting(5.0, "Its ceiling, for a target that changes fast.")
    anchor: float = setting(0.045, "The first frame's lasting share of the template.", 0, 1)
    ownership_weight: float = setting(0.58, "The weight of colour ownership, as a channel of the filter.")
    centre: float = setting(0.85, "Colour scores the mean ownership within this distance,", strict=True)
    surround: float = setting(1.7, "less a share of the mean within this one.", strict=True)
    surround_weight: float = setting(0.3, "That share.")
    colour_weight: float = setting(1.05, "The weight of colour's score, beside the filter's.")
    sharpness: float = setting(20.0, "Log likelihood per unit of score.")

    def setup(self) -> None:
        if self.cells % 2:
            raise InputError(f"The periphery is an even number of cells across, not {self.cells}.")
        self.line = nn.Buffer(cell_centres(self.cells), persistent=False)
        fade = (self.line * math.pi / 2).cos() ** self.taper
        self.fade = nn.Buffer(fade[:, None] * fade, persistent=False)
        self.along_x = nn.Buffer(2 * math.pi * rfftfreq(self.cells), persistent=False)
        self.along_y = nn.Buffer(2 * math.pi * fftfreq(self.cells)[:, None], persistent=False)
        width = self.label_width * self.cells / (2 + 2 * self.padding)
        label = (-(width**2) * (self.along_x**2 + self.along_y**2) / 2).exp()
        self.label = nn.Buffer(label / irfft2(label + 0j).max(), persistent=False)
        # Moves the response for no shift from the corner of the map to its middle.
        centring = self._phase(torch.full((1, 2), 1 / self.cells - 1))[0]
        self.centring = nn.Buffer(torch.view_as_real(centring), persistent=False)

    def reach(self, poses: Tensor) -> Tensor:
        """The window's width and height [B, 2] over those of targets first seen at `poses` [B, 5]."""
        size = poses[:, 2:4].exp()
        return 1 + self.padding * size.prod(-1, keepdim=True).sqrt() / size

    def region(self, poses: Tensor, reach: Tensor) -> Tensor:
        """The windows [B, 5] around `poses` [B, 5]."""
        return poses + pad(reach.log(), (2, 1))

    def places(self, reach: Tensor, offset: Tensor) -> Tensor:
        """Where the columns and rows lie [B, 2, G] for a target at `offset` [B, 2] of the window."""
        return (self.line - offset[..., None]) * reach[..., None]

    def spectrum(self, cells: Cells, ownership: Tensor) -> Tensor:
        """The Fourier transform [B, C, G, G / 2 + 1] of the window's features."""
        return rfft2(cells.stacked(self.ownership_weight * ownership).mul_(self.fade))

    def init(self, reach: Tensor, spectrum: Tensor) -> PeripheryTemplate:
        """Learn the targets at the middle of their windows."""
        edges = ((self.support - self.line.abs() * reach[..., None]) / self.support_edge).clamp(min=-15)
        support = edges[:, 1:, :, None].sigmoid() * edges[:, :1, None].sigmoid()
        filter = self._solve(spectrum, torch.zeros_like(spectrum), support, 2 * self.sweeps)
        apart = (self.line[:, None] - self.line).abs()
        radii = torch.stack([self.centre / reach, self.surround / reach], 1)[..., None, None]
        box_filter = ((radii - apart) * self.cells / 2 + 0.5).clamp(0, 1)
        box_filter = box_filter / box_filter.sum(-1, keepdim=True)
        return PeripheryTemplate(reach, support, spectrum, spectrum, filter, box_filter)

    def scores(self, template: PeripheryTemplate, spectrum: Tensor, ownership: Tensor) -> Tensor:
        """The filter's and colour's score [B, 2, G, G] for a target centred on each cell."""
        correlation = torch.linalg.vecdot(template.filter, spectrum, dim=1)
        response = irfft2(correlation * torch.view_as_complex(self.centring))
        along_x, along_y = template.box_filter.unbind(2)
        centre, surround = (along_y @ ownership @ along_x.mT).unbind(1)
        return torch.stack([response, centre.sub(surround, alpha=self.surround_weight)], 1)

    def log_likelihood(self, scores: Tensor, penalty: Tensor) -> Tensor:
        """sharpness (the filter's score + colour_weight x colour's - `penalty`) [B, G, G]."""
        return (scores[:, 0].add(scores[:, 1], alpha=self.colour_weight) - penalty) * self.sharpness

    def adapt(
        self, template: PeripheryTemplate, spectrum: Tensor, offset: Tensor, trust: Tensor, usual: Tensor
    ) -> PeripheryTemplate:
        """Learn from a target at `offset`, in proportion to `trust` [B]. `usual` [B] is its typical score."""
        multiple = (self.steady_score / usual.clamp(min=0.05)).square().clamp(self.least_rate, self.most_rate)
        rate = (self.rate * multiple * trust).clamp(max=1).view(-1, 1, 1, 1)
        return template._replace(mean=lerp_complex(template.mean, spectrum * self._phase(offset), rate))

    def refit(self, template: PeripheryTemplate) -> PeripheryTemplate:
        """Solve the filter for what has been learned."""
        sample = lerp_complex(template.mean, template.first, self.anchor)
        filter = self._solve(sample, template.filter * self.warm_start, template.support, self.sweeps)
        return template._replace(filter=filter)

    def _phase(self, offset: Tensor) -> Tensor:
        """What to multiply a spectrum by to bring `offset` [B, 2] to the middle."""
        x, y = (offset * (self.cells / 2)).view(-1, 2, 1, 1, 1).unbind(1)
        # The highest frequency is its own mirror image, so its factor must be real: for a spectrum that no
        # real picture has, cuFFT's inverse is undefined.
        along_x, along_y = (
            torch.complex((shift * line).cos(), (shift * line).sin() * (line.abs() < 3.14))
            for shift, line in ((x, self.along_x), (y, self.along_y))
        )
        return along_x * along_y

    def _solve(self, sample: Tensor, filter: Tensor, support: Tensor, sweeps: int) -> Tensor:
        """ADMM between fitting the label, one frequency at a time, and keeping within the support."""
        conjugate = sample.conj().resolve_conj()
        power = (sample * conjugate).sum(1, keepdim=True).real
        gain = (power + self.penalty * power.mean((2, 3), keepdim=True) + 1e-6).reciprocal()
        start = filter
        for remaining in reversed(range(sweeps)):
            # Sherman-Morrison: each frequency has one sample, so the fit is a step along it.
            free = filter.addcmul(sample, (self.label - (conjugate * start).sum(1, keepdim=True)) * gain)
            filter = rfft2(irfft2(free).mul_(support))
            if remaining:
                start = filter + (filter - free)
        return filter
