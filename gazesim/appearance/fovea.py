"""The fovea: a close window, weighted around the gaze, that measures position, size, aspect and angle.

It compares the window's features with a template as Lucas and Kanade do. For a small warp p the squared
difference is quadratic, p^T H p - 2 b^T p, which scores any number of particles at the cost of one window.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.linalg import inv_ex, vecdot
from torch.nn.functional import normalize

from gazesim.appearance.features import Cells
from gazesim.geometry import cell_grid, to_frame, to_own
from gazesim.settings import Part, setting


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


class Fovea(Part):
    """A window that turns and stretches with the target. Lengths are in half-boxes."""

    cells: int = setting(18, "Cells across the window.", 8, 128)
    reach: float = setting(1.54, "How far the window reaches from the centre.", 0.5, 5)
    body: float = setting(1.3, "Cells farther out than this count for little.", strict=True)
    gaze_range: float = setting(0.8, "A gaze at the box's edge is centred this far out.")
    gaze_width: float = setting(1.0, "The width of the Gaussian weight around the gaze.", strict=True)
    gaze_floor: float = setting(0.4, "The weight that every cell has, wherever the gaze is.")
    part_width: float = setting(0.5, "The width of the part whose answer earns the reward.", strict=True)
    tolerance: float = setting(0.1, "The error in that answer that costs 40% of the reward.", strict=True)
    ownership_weight: float = setting(0.8, "The weight of colour ownership, as a channel.")
    rate: float = setting(0.03, "The share of the running mean that a trusted frame replaces.", 0, 1)
    last_share: float = setting(0.2, "The last frame's share of the template, beside that mean.", 0, 1)
    first_share: float = setting(0.3, "The first frame's share.", 0, 1)
    position_precision: float = setting(1000.0, "How sharply the fovea scores position.")
    shape_precision: float = setting(1200.0, "How sharply it scores size, aspect and angle.")
    aspect_precision: float = setting(20.0, "The pull towards the box's first aspect.")
    angle_precision: float = setting(12.0, "The pull towards upright.")
    elongated: float = setting(0.15, "A silhouette shows its heading from this elongation on,", 0, 1)
    elongated_ramp: float = setting(0.2, "and in full from this much more.", strict=True)
    ridge: float = setting(1e-3, "Keeps H invertible on a blank window.", strict=True)
    largest_step: float = setting(0.2, "The largest warp for which the quadratic is believed.")

    def setup(self) -> None:
        cells = self.cells
        # Inner cells are a run of the flattened window, so their neighbours are the same run, shifted.
        self.inner = slice(cells, -cells)
        points = cell_grid(cells)[self.inner] * self.reach
        body = (-(points / self.body).pow(4).sum(-1)).exp() * (points[:, 0].abs() < points[:, 0].max())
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
        self.points = nn.Buffer(points.T.contiguous(), persistent=False)
        self.in_body = nn.Buffer(body, persistent=False)
        self.to_gradient = nn.Buffer(torch.cat([along_x, along_y]), persistent=False)
        self.to_hessian = nn.Buffer(torch.cat([xx, xy + xy.mT, yy]).flatten(1), persistent=False)
        self.to_affine = nn.Buffer(to_affine, persistent=False)
        self.damping = nn.Buffer(self.ridge * torch.eye(5), persistent=False)

    def view(self, cells: Cells, ownership: Tensor) -> Tensor:
        """The features [B, C, M] of the window's M cells, row by row."""
        return cells.stacked(self.ownership_weight * ownership).flatten(2)

    def init(self, view: Tensor, poses: Tensor) -> FoveaTemplate:
        """Learn the `view` of the targets at `poses` [B, 5]."""
        return FoveaTemplate(view, view, view, poses[:, 2:3] - poses[:, 3:4])

    def fixate(self, template: FoveaTemplate, view: Tensor, centre: Tensor) -> Fixation:
        """Compare the `view` at `centre` [B, 5] with the template, cell by cell."""
        whole = template.mean.lerp(template.last, self.last_share).lerp_(template.first, self.first_share)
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
        # dx and dy span two cells, of 2 reach / cells each.
        return Fixation(centre, view, similarity, sums[:, 3:5] * (4 * self.reach / row), sums[:, 5:])

    def log_likelihood(
        self, template: FoveaTemplate, fixation: Fixation, particles: Tensor, gazes: Tensor
    ) -> Tensor:
        """The score [B, K, N] of the poses `particles` [B, N, 5] from each of `gazes` [B, K, 2]."""
        centre, _, similarity, pull, stiffness = fixation
        weights = self.in_body * (self._around(gazes, self.gaze_width) + self.gaze_floor)
        # Cells that do not look like the template are occluded or background, and get no say.
        believed = weights * similarity.clamp(min=0.02)[:, None]
        texture = weights @ (stiffness[:, 0] + stiffness[:, 2])[..., None] / 2 + 1e-6
        scaled = (believed / texture)[:, :, None]
        aspect = (centre[:, 3] - centre[:, 2]).exp().view(-1, 1, 1, 1)
        to_affine = self.to_affine[0] + self.to_affine[1] * aspect + self.to_affine[2] / aspect
        hessian = ((scaled * stiffness[:, None]).flatten(2) @ self.to_hessian).unflatten(-1, (6, 6))
        hessian = to_affine.mT @ hessian @ to_affine + self.damping
        gradient = ((scaled * pull[:, None]).flatten(2) @ self.to_gradient)[:, :, None] @ to_affine
        covariance = inv_ex(hessian).inverse
        step = (gradient @ covariance).clamp(-self.largest_step, self.largest_step)

        # Position and shape are scored apart: the particles lie far more densely in shape than in position.
        moved = to_own(particles[..., :2], centre)[:, None] - step[..., :2]
        reshaped = (particles[..., 2:] - centre[:, None, 2:])[:, None] - step[..., 2:]
        position_error = vecdot(moved @ hessian[..., :2, :2], moved)
        shape_error = vecdot(reshaped @ inv_ex(covariance[..., 2:, 2:]).inverse, reshaped)
        match = (believed.sum(-1, keepdim=True) / weights.sum(-1, keepdim=True)).clamp(0.05, 0.95)
        # A Student-t for position, so that a particle far from this window is doubted but not ruled out.
        score = -2 * (position_error * (self.position_precision / 4)).log1p()
        score = score.addcmul_((match / (1 - match)).sqrt(), shape_error, value=-self.shape_precision / 2)
        stretch = particles[..., 2] - particles[..., 3] - template.aspect
        return (
            score
            + (self.angle_precision * particles[..., 4].cos() - self.aspect_precision / 2 * stretch.square())[
                :, None
            ]
        )

    def rewards(self, fixation: Fixation, gazes: Tensor, pose: Tensor) -> Tensor:
        """How well [B, K] the part at each gaze matches, and places the target where all evidence put it.

        A sharp answer in the wrong place, such as an occluder gives, earns nothing.
        """
        part = self._around(gazes, self.part_width) * (self.in_body > 0)
        answer = (part @ fixation.pull.mT) / (part @ fixation.stiffness[:, ::2].mT + 1e-3)
        spots = gazes * self.gaze_range
        error = to_own(to_frame(spots, pose), fixation.centre) - spots - answer
        match = (part @ fixation.similarity[..., None])[..., 0] / part.sum(-1)
        return match.clamp(0, 1) * (vecdot(error, error) / (-2 * self.tolerance**2)).clamp(min=-20).exp()

    def likeness(self, template: FoveaTemplate, fixation: Fixation, edges: slice) -> tuple[Tensor, Tensor]:
        """The correlation of the channels `edges` with those of earlier frames.

        That is [B, 2] over the body, with the last frame and the mean, and [B, M'] by cell, with the first.
        """
        views = torch.stack([fixation.view, template.last, template.mean, template.first], 1)
        views = views[:, :, edges, self.inner]
        both, energy = vecdot(views[:, :1], views[:, 1:], dim=2), vecdot(views, views, dim=2)
        body = energy[:, :3] @ self.in_body
        whole = both[:, :2] @ self.in_body * (body[:, :1] * body[:, 1:] + 1e-6).rsqrt()
        return whole, both[:, 2] * (energy[:, 0] * energy[:, 3] + 1e-4).rsqrt()

    def turn(self, template: FoveaTemplate, fixation: Fixation) -> Tensor:
        """The angle [B] by which the silhouette's long axis has turned in the window since the first frame.

        It counts as far as both silhouettes are long and clear, and it follows turns too fast for the warp.
        """
        owned = torch.stack([fixation.view[:, -1], template.first[:, -1]], 1)[..., self.inner]
        mass = normalize(owned.relu().square() * self.in_body, 1, -1)
        aspect = (fixation.centre[:, 2] - fixation.centre[:, 3]).exp().view(-1, 1, 1)
        x, y = (own - (mass * own).sum(-1, keepdim=True) for own in (self.points[0] * aspect, self.points[1]))
        # With z = x + i y, the mean of z^2 over that of |z|^2: its angle is twice the axis's, and its length
        # the elongation. The turn is this frame's times the conjugate of the first's.
        real, imaginary, size = (vecdot(mass, own) for own in (x * x - y * y, 2 * x * y, x * x + y * y))
        (a, c), (b, d) = ((own / (size + 1e-6)).unbind(1) for own in (real, imaginary))
        along, across = a * c + b * d, b * c - a * d
        clear = (owned.amax(-1).amin(-1) / (self.ownership_weight + 1e-6)).clamp(0, 1)
        shown = (along.hypot(across) * clear - self.elongated) / self.elongated_ramp
        return across.atan2(along) / 2 * shown.clamp(0, 1)

    def as_maps(self, values: list[Tensor]) -> Tensor:
        """Maps [B, C, G, G] of the window, from C `values` [B, M'] of its inner cells."""
        return nn.functional.pad(torch.stack(values, 1), (self.cells,) * 2).unflatten(2, (self.cells, -1))

    def adapt(self, template: FoveaTemplate, fixation: Fixation, trust: Tensor) -> FoveaTemplate:
        """Learn the window, in proportion to `trust` [B]."""
        rate = trust.view(-1, 1, 1)
        return template._replace(
            mean=template.mean.lerp(fixation.view, self.rate * rate),
            last=template.last.lerp(fixation.view, rate),
        )

    def _around(self, gazes: Tensor, width: float) -> Tensor:
        """A Gaussian [B, K, M'] over the cells."""
        return ((self.points - gazes[..., None] * self.gaze_range).square().sum(2) / (-2 * width**2)).exp()
