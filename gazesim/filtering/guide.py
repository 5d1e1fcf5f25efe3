"""The optimal proposal for a likelihood that is known on a grid.

Moving particles blindly wastes most of them when the likelihood is much sharper than the motion. On a grid,
its product with a round Gaussian step can be sampled exactly, one axis after the other.
"""

import torch
from torch import Tensor

from gazesim.geometry import Heatmap, cell_centres, rotation

# Floors on exponents, which keep products of three factors clear of float32's slow subnormal range.
LOG_FLOOR = -26.0
# A Gaussian narrower than this many cells would fall between their centres.
NARROWEST = 0.5


def guided_noise(mean: Tensor, deviation: Tensor, guide: Heatmap, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Draw each particle's next position x from N(x; mean, deviation^2) exp(guide(x)).

    `mean` and uniform `noise` are [B, N, 2], `deviation` is [B, N, 1], and the guide is square. Returns
    (x - mean) / deviation [B, N, 2], and the log of the product's integral [B, N] up to a constant.
    """
    cells = guide.values.shape[-1]
    turn = rotation(guide.region[:, 4])
    half = guide.region[:, None, 2:4].exp() / 2
    centre = (mean - guide.region[:, None, :2]) @ turn.mT / half
    width = (deviation / half).clamp(min=NARROWEST * 2 / cells)
    distance = (cell_centres(cells, mean.device) - centre[..., None]) / width[..., None]
    along_x, along_y = (distance.square_() * -0.5).clamp_(min=LOG_FLOOR).exp_().unbind(2)
    likelihood = (guide.values - guide.values.amax((1, 2), keepdim=True)).clamp(min=LOG_FLOOR).exp()

    row, y, total = _invert(along_y * (along_x @ likelihood.mT), noise[..., 1:])
    _, x, _ = _invert(along_x * likelihood.gather(1, row.expand(-1, -1, cells)), noise[..., :1])
    step = (torch.cat([x, y], -1) * (2 / cells) - 1 - centre) * half
    return step @ turn / deviation, (total[..., 0] / width.prod(-1)).log()


def _invert(mass: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The cell, the continuous position and the total, for the `noise` quantile of `mass` [B, N, G]."""
    cumulative = mass.cumsum(-1)
    total = cumulative[..., -1:]
    level = noise * total
    cell = torch.searchsorted(cumulative, level).clamp(max=mass.shape[-1] - 1)
    beyond = (cumulative.gather(-1, cell) - level) / mass.gather(-1, cell)
    return cell, cell + 1 - beyond.clamp(0, 1), total
