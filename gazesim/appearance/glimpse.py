"""The gaze paper's appearance model: RBM features of one glimpse, compared with a fixed template's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gazesim.appearance.base import AppearanceModel, Assessment, Evidence, Match
from gazesim.appearance.glimpse_sensor import (
    BOX_UNITS,
    GLIMPSE_SIZE,
    TEMPLATE_UNITS,
    GlimpseSensor,
    Window,
    cut_template,
    cut_window,
)
from gazesim.appearance.rbm import RBM
from gazesim.data.frames import Frames
from gazesim.errors import InputError
from gazesim.files.store import SHIPPED_WEIGHTS
from gazesim.geometry import cell_grid
from gazesim.settings import Part, setting, weights

DIGIT_RBMS = {kind: SHIPPED_WEIGHTS / f"digit_{kind}_rbm.safetensors" for kind in ("binary", "factored")}
# The authors use 200. These machines' features differ more between glimpses, and with these values they lost
# the fewest tracks of training digits.
SHARPNESS = {"BinaryRBM": 25.0, "FactoredRBM": 100.0}
TINY = 1e-6  # The distance between equal glimpses, which is rounding alone.
# Glimpses that a CPU takes at once. More would need fresh memory on every frame, which is slow.
CPU_GLIMPSES = 2500


class GlimpseTemplate(NamedTuple):
    """The first frame around each target. It is never updated."""

    window: Window
    pose: Tensor  # [B, 5]
    sharpness: Tensor  # [B, 1, 1]


@dataclass(frozen=True)
class GlimpseMatch(Match):
    window: Window
    distance: Tensor  # [B, K, N]: 1 less the Bhattacharyya coefficient


class GlimpseModel(Part, AppearanceModel[Any]):
    """log weight = `sharpness` (sum_j sqrt(p_j q_j) - 1), where p and q are the hidden probabilities, scaled
    to sum to 1, of the same glimpse of a particle's box and of the template. Boxes are taken as upright.
    """

    rbm: RBM | str | Path = weights("binary", "`binary` or `factored` for the shipped digit RBMs, or a file.")
    sharpness: float | None = setting(None, "Without one, each target's suits its contrast.", strict=True)
    probe_shift: float = setting(3.0, "A faint target is sharpened until being this many units off")
    least_cost: float = setting(3.0, "costs this much log weight: a little less than on the faintest digits.")
    most_gain: float = setting(16.0, "The most by which it is sharpened.", 1)
    reach: int = setting(18, "Particles are scored this many units from their centre; a box is 20.", 1, 100)
    magnification: int = setting(1, "Divides a glimpse's units: with 3, a box is 2.5 glimpses wide.", 1, 8)

    def setup(self) -> None:
        rbm = self.rbm if isinstance(self.rbm, RBM) else RBM.load(DIGIT_RBMS.get(str(self.rbm), self.rbm))
        self.machine = rbm.requires_grad_(False)
        if (inputs := rbm.sizes["inputs"]) != GLIMPSE_SIZE:
            raise InputError(
                f"This RBM has {inputs} inputs, and a glimpse {GLIMPSE_SIZE}: train one on glimpses."
            )
        self.sensor = GlimpseSensor()

    def init(self, frames: Frames, poses: Tensor) -> GlimpseTemplate:
        centres, unit = _place(poses.unsqueeze(1))
        window = cut_template(frames, centres, unit / self.magnification, TEMPLATE_UNITS * self.magnification)
        sharpness = torch.full_like(
            unit.narrow(2, 0, 1), self.sharpness or SHARPNESS[type(self.machine).__name__]
        )
        if self.sharpness is None:
            shifts = (cell_grid(3, poses.device) * (3 * self.probe_shift / BOX_UNITS)).expand(
                len(poses), -1, -1
            )
            roots = self._roots(self.glimpse(window, poses, shifts))
            distance = 1 - (roots @ roots.narrow(1, 4, 1).mT).mean(1, keepdim=True)
            sharpness = (self.least_cost / distance.clamp(min=TINY)).clamp(
                sharpness, self.most_gain * sharpness
            )
        return GlimpseTemplate(window, poses, sharpness)

    def glimpse(self, window: Window, pose: Tensor, gazes: Tensor) -> Tensor:
        """The glimpses [B, K, 132] of the box at `pose` [B, 5], from `gazes` [B, K, 2]."""
        centres, unit = _place(pose.unsqueeze(1))
        fine = unit.expand_as(gazes) / self.magnification
        return self.sensor(window, centres + gazes * unit * (BOX_UNITS / 2), fine)

    def view(self, frames: Frames, poses: Tensor, gazes: Tensor) -> Tensor:
        """Pictures [B, K, 24, 24] of what `gazes` [B, K, 2] see of the templates at `poses` [B, 5]."""
        return self.sensor.picture(self.glimpse(self.init(frames, poses).window, poses, gazes))

    def match(self, template: Any, frames: Frames, particles: Tensor, centre: Tensor, gazes: Tensor) -> Match:
        count = gazes.shape[1]
        middle, unit = _place(centre.unsqueeze(1))
        positions, units = _place(particles)
        inside = positions.clamp(middle - self.reach * unit, middle + self.reach * unit)
        centres = inside.unsqueeze(1) + gazes.unsqueeze(2) * units.unsqueeze(1) * (BOX_UNITS / 2)
        if count == 1:
            middle = middle + gazes * unit * (BOX_UNITS / 2)
        reach = self.reach + BOX_UNITS // 2 * (count > 1)
        window = cut_window(frames, middle, unit / self.magnification, reach * self.magnification)
        expected = self._roots(self.glimpse(template.window, template.pose, gazes))
        whole = centres, units / self.magnification, expected, *window
        if particles.is_cuda or torch.compiler.is_compiling():
            distance = 1 - self._overlap(*whole)
        else:
            parts = (tensor.split(max(CPU_GLIMPSES // (count * particles.shape[1]), 1)) for tensor in whole)
            distance = 1 - torch.cat([self._overlap(*part) for part in zip(*parts, strict=True)])
        # A particle out of reach was not looked at, and does as badly as the worst that was.
        seen = (inside == positions).all(2).unsqueeze(1)
        distance = torch.where(seen, distance, distance.amax(2, keepdim=True))
        return GlimpseMatch(-template.sharpness * distance, window, distance)

    def assess(self, template: Any, frames: Frames, evidence: Evidence[None, GlimpseMatch]) -> Assessment:
        distance = evidence.match.distance
        return Assessment((1 - distance.amin(2) / distance.mean(2).clamp(min=TINY))[:, 0].clamp(0, 1))

    def _roots(self, glimpses: Tensor) -> Tensor:
        """sqrt(p) [B, K, H], whose dot products are Bhattacharyya coefficients."""
        hidden = self.machine.hidden(glimpses)
        return (hidden / hidden.sum(2, keepdim=True)).sqrt()

    def _overlap(self, centres: Tensor, units: Tensor, expected: Tensor, *window: Tensor) -> Tensor:
        """Coefficients [B, K, N] of glimpses at `centres` [B, K, N, 2] with roots `expected` [B, K, H]."""
        glimpses = self.sensor(Window(*window), centres.flatten(1, 2), units.repeat(1, centres.shape[1], 1))
        hidden = self.machine.hidden(glimpses).view(*centres.shape[:3], -1)
        total = hidden.sum(3)
        return (expected.unsqueeze(2) @ hidden.sqrt_().mT).squeeze(2) * total.rsqrt()


def _place(poses: Tensor) -> tuple[Tensor, Tensor]:
    """The centres [..., 2] of `poses` [..., 5], and the pixels [..., 2] in one unit of their glimpses."""
    return poses.narrow(-1, 0, 2), poses.narrow(-1, 2, 2).exp() / BOX_UNITS
