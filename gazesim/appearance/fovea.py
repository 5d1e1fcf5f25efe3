"""The fovea: a close window, weighted around the gaze, that measures position, size, aspect and angle.

It compares the window's features with a template as Lucas and Kanade do. For a small warp p the squared
difference is quadratic, p^T H p - 2 b^T p, which scores any number of particles at the cost of one window.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.linalg import inv_ex, vecdot

from gazesim.appearance import colour
from gazesim.appearance.features import CELL, CellFeatures
from gazesim.appearance.windows import sample_window
from gazesim.data.frames import Frames
from gazesim.geometry import cell_grid, to_frame, to_own

# Keeps H invertible on a blank window, and the step within the range where the quadratic holds.
RIDGE, LARGEST_STEP = 1e-3, 0.2

# Tuned; see docs/tracker.md. Lengths are in half-boxes.
REACH = 1.54  # of the window
BODY = 1.3  # cells farther out than this count for little
GAZE_RANGE = 0.8  # a gaze at the box's edge is centred this far out
GAZE_WIDTH, GAZE_FLOOR = 1.0, 0.4  # the Gaussian around the gaze, and the weight everywhere
PART_WIDTH = 0.5  # of the part whose answer earns the gaze its reward
TOLERANCE = 0.1  # the error in that answer that costs 40% of the reward
OWNERSHIP_WEIGHT = 0.8  # of colour, as a channel
RATE = 0.03  # of learning, per frame
LAST_SHARE, FIRST_SHARE = 0.2, 0.3  # of the template, beside the running mean
POSITION_PRECISION, SHAPE_PRECISION = 1000.0, 1200.0
ASPECT_PRECISION, ANGLE_PRECISION = 20.0, 12.0  # pull the box towards its first aspect, and upright


class FoveaTemplate(NamedTuple):
    first: Tensor  # [B, C, M]: features of the M cells, row by row
    mean: Tensor
    last: Tensor
    aspect: Tensor  # [B, 1]: the first log(w / h)


class Fixation(NamedTuple):
    """One look through the fovea. Fields other than the first two cover the window's M' inner cells."""

    centre: Tensor  # [B, 5]
    view: Tensor  # [B, C, M]
    similarity: Tensor  # [B, M']: each cell's correlation with the template
    pull: Tensor  # [B, 2, M']: each cell's b, along x and y
    stiffness: Tensor  # [B, 3, M']: each cell's H, as xx, xy and yy


class Fovea(nn.Module):
    """A window of `cells` x `cells` that turns and stretches with the target."""

    points: Tensor
    body: Tensor
    widening: Tensor
    to_gradient: Tensor
    to_hessian: Tensor
    to_affine: Tensor
    ridge: Tensor

    def __init__(self, features: CellFeatures, cells: int) -> None:
        super().__init__()
        self.features, self.cells = features, cells
        # Inner cells are a run of the flattened window, so their neighbours are the same run, shifted.
        self.inner = slice(cells, -cells)
        points = cell_grid(cells)[self.inner] * REACH
        body = (-(points / BODY).pow(4).sum(-1)).exp() * (points[:, 0].abs() < points[:, 0].max())
        # An affine warp moves the cell at (x, y) by (p0 + p1 x + p2 y, p3 + p4 x + p5 y).
        basis = nn.functional.pad(points, (1, 0), value=1)
        along_x, along_y = nn.functional.pad(basis, (0, 3)), nn.functional.pad(basis, (3, 0))
        xx, xy, yy = (
            a[:, :, None] * b[:, None] for a, b in [(along_x,) * 2, (along_x, along_y), (along_y,) * 2]
        )
        # The warp of a change of pose is to_affine[0] + to_affine[1] h / w + to_affine[2] w / h.
        to_affine = torch.zeros(3, 6, 5)
        to_affine[0, [0, 3, 1, 5], [0, 1, 2, 3]] = 1
        to_affine[1, 2, 4], to_affine[2, 4, 4] = -1, 1
        tables = {
            "points": points.T.contiguous(),
            "body": body,
            "widening": torch.tensor([0, 0, 1, 1, 0]) * math.log(REACH),
            "to_gradient": torch.cat([along_x, along_y]),
            "to_hessian": torch.cat([xx, xy + xy.mT, yy]).flatten(1),
            "to_affine": to_affine,
            "ridge": RIDGE * torch.eye(5),
        }
        for name, table in tables.items():
            self.register_buffer(name, table)

    def init(self, frames: Frames, poses: Tensor, odds: Tensor) -> FoveaTemplate:
        """Learn the targets at `poses` [B, 5], whose colours have the given `odds`."""
        view = self._see(frames, poses, odds)
        return FoveaTemplate(view, view, view, poses[:, 2:3] - poses[:, 3:4])

    def fixate(self, template: FoveaTemplate, frames: Frames, centre: Tensor, odds: Tensor) -> Fixation:
        """Compare the window at `centre` [B, 5] with the template, cell by cell."""
        view = self._see(frames, centre, odds)
        whole = template.mean.lerp(template.last, LAST_SHARE).lerp_(template.first, FIRST_SHARE)
        expected, seen, row = whole[..., self.inner], view[..., self.inner], self.cells
        dx = whole[..., row + 1 : 1 - row] - whole[..., row - 1 : -1 - row]
        dy = whole[..., 2 * row :] - whole[..., : -2 * row]
        error = expected - seen
        pairs = [
            (expected, seen),
            (expected, expected),
            (seen, seen),
            (dx, error),
            (dy, error),
            (dx, dx),
            (dx, dy),
            (dy, dy),
        ]
        sums = torch.stack([vecdot(first, second, dim=1) for first, second in pairs], 1)
        similarity = sums[:, 0] * (sums[:, 1] * sums[:, 2] + 1e-6).rsqrt()
        # dx and dy span two cells, of 2 REACH / cells each.
        return Fixation(centre, view, similarity, sums[:, 3:5] * (4 * REACH / row), sums[:, 5:])

    def log_likelihood(
        self, template: FoveaTemplate, fixation: Fixation, particles: Tensor, gazes: Tensor
    ) -> Tensor:
        """The score [B, K, N] of the poses `particles` [B, N, 5] from each of `gazes` [B, K, 2]."""
        centre, _, similarity, pull, stiffness = fixation
        weights = self.body * (self._around(gazes, GAZE_WIDTH) + GAZE_FLOOR)
        # Cells that do not look like the template are occluded or background, and get no say.
        believed = weights * similarity.clamp(min=0.02)[:, None]
        texture = weights @ (stiffness[:, 0] + stiffness[:, 2])[..., None] / 2 + 1e-6
        scaled = (believed / texture)[:, :, None]
        aspect = (centre[:, 3] - centre[:, 2]).exp().view(-1, 1, 1, 1)
        to_affine = self.to_affine[0] + self.to_affine[1] * aspect + self.to_affine[2] / aspect
        hessian = ((scaled * stiffness[:, None]).flatten(2) @ self.to_hessian).unflatten(-1, (6, 6))
        hessian = to_affine.mT @ hessian @ to_affine + self.ridge
        gradient = ((scaled * pull[:, None]).flatten(2) @ self.to_gradient)[:, :, None] @ to_affine
        covariance = inv_ex(hessian).inverse
        step = (gradient @ covariance).clamp(-LARGEST_STEP, LARGEST_STEP)

        # Position and shape are scored apart: the particles lie far more densely in shape than in position.
        moved = to_own(particles[..., :2], centre)[:, None] - step[..., :2]
        reshaped = (particles[..., 2:] - centre[:, None, 2:])[:, None] - step[..., 2:]
        position_error = vecdot(moved @ hessian[..., :2, :2], moved)
        shape_error = vecdot(reshaped @ inv_ex(covariance[..., 2:, 2:]).inverse, reshaped)
        match = (believed.sum(-1, keepdim=True) / weights.sum(-1, keepdim=True)).clamp(0.05, 0.95)
        # A Student-t for position, so that a particle far from this window is doubted but not ruled out.
        score = -2 * (position_error * (POSITION_PRECISION / 4)).log1p()
        score = score.addcmul_((match / (1 - match)).sqrt(), shape_error, value=-SHAPE_PRECISION / 2)
        stretch = particles[..., 2] - particles[..., 3] - template.aspect
        return (
            score
            + (ANGLE_PRECISION * particles[..., 4].cos() - ASPECT_PRECISION / 2 * stretch.square())[:, None]
        )

    def rewards(self, fixation: Fixation, gazes: Tensor, pose: Tensor) -> Tensor:
        """How well [B, K] the part at each gaze matches, and places the target where all evidence put it.

        A sharp answer in the wrong place, such as an occluder gives, earns nothing.
        """
        part = self._around(gazes, PART_WIDTH) * (self.body > 0)
        answer = (part @ fixation.pull.mT) / (part @ fixation.stiffness[:, ::2].mT + 1e-3)
        spots = gazes * GAZE_RANGE
        error = to_own(to_frame(spots, pose), fixation.centre) - spots - answer
        match = (part @ fixation.similarity[..., None])[..., 0] / part.sum(-1)
        return match.clamp(0, 1) * (vecdot(error, error) / (-2 * TOLERANCE**2)).clamp(min=-20).exp()

    def likeness(self, template: FoveaTemplate, fixation: Fixation) -> Tensor:
        """The correlation [B, 2] of the window's edges with the last frame's and with their running mean."""
        edges = slice(self.features.structure_channels)
        seen = fixation.view[:, None, edges, self.inner]
        known = torch.stack([view[:, edges, self.inner] for view in (template.last, template.mean)], 1)
        both, own, theirs = (
            vecdot(a, b, dim=2) @ self.body for a, b in [(seen, known), (seen, seen), (known, known)]
        )
        return both * (own * theirs + 1e-6).rsqrt()

    def adapt(self, template: FoveaTemplate, fixation: Fixation, trust: Tensor) -> FoveaTemplate:
        """Learn the window, in proportion to `trust` [B]."""
        rate = trust.view(-1, 1, 1)
        return template._replace(
            mean=template.mean.lerp(fixation.view, RATE * rate), last=template.last.lerp(fixation.view, rate)
        )

    def _see(self, frames: Frames, poses: Tensor, odds: Tensor) -> Tensor:
        window = sample_window(frames, poses + self.widening, self.cells * CELL, self.features.border)
        cells = self.features(window)
        ownership = colour.ownership(odds, colour.to_bins(self.features.inside(window), cells), cells)
        return cells.stacked(OWNERSHIP_WEIGHT * ownership).flatten(2)

    def _around(self, gazes: Tensor, width: float) -> Tensor:
        """A Gaussian [B, K, M'] over the cells."""
        return ((self.points - gazes[..., None] * GAZE_RANGE).square().sum(2) / (-2 * width**2)).exp()
