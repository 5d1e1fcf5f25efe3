"""The linear algebra of a working set of K rows X, on whichever side is smaller: K x K or D x D.

Active-set steps, interior-point steps and the implicit gradient all solve one system,

    (X X^T + diag(1 / mobility)) step + shift = target,    sum(step) = total,

where a mobility of zero pins a row. Without a bias there is no shift and no sum. All of it is float64.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.lowlevel import SHAPE_STEP, block_size, write_gram
from gazesim.svm.rows import Rows, pack

# (target [B, K], total [B, 1]) -> (step [B, K], shift [B, 1])
Solve = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

# Added to the diagonal, relative to its mean, so that repeated rows still factorise: some ten times the
# rounding error of a Gram matrix summed in that type. It damps steps and does not move the optimum.
RIDGE = {torch.float32: 2e-6, torch.float64: 2e-12}
# Rows per feature from which the D x D side is cheaper, although it is formed afresh at every step.
FEATURE_SIDE_FROM = 2
# Copies of the gathered rows that whitening, centring and the product keep in the cache.
GATHER_COPIES = 2
# Times the kernel's scale: far beyond float64's 16 digits.
PINNED = 1e40
# Any origin among the rows will do, so it is the mean of the first few.
CENTRE_ROWS = 8
# Leaving pinned rows out of a factorisation repays the copying once no more than this share of rows move.
WORTH_PACKING = 0.8


class GramKernel(NamedTuple):
    """X X^T, held as a matrix."""

    matrix: Tensor  # [B, K, K]
    scale: Tensor  # the mean of its diagonal [B, 1]
    ridge: Tensor  # [B, 1]

    def times(self, vector: Tensor) -> Tensor:
        """X X^T `vector` [B, K]."""
        return (vector[:, None] @ self.matrix)[:, 0]

    def factorise(self, mobility: Tensor, bias: bool, dense: bool = False) -> Solve:
        """The solver of the module's system. Unless it is to be `dense`, pinned rows may be left out."""
        real = mobility > 0
        if not dense and (packed := pack(real))[0].shape[1] <= WORTH_PACKING * real.shape[1]:
            (index, real), count = packed, real.shape[1]
            flat = index + torch.arange(len(index), device=index.device)[:, None] * count
            system = self.matrix.flatten(0, 1).index_select(0, flat.flatten()).unflatten(0, index.shape)
            system = system.gather(2, index[:, None].expand(-1, index.shape[1], -1))
        else:
            index, system = (
                torch.arange(real.shape[1], device=real.device).expand_as(real),
                self.matrix.clone(),
            )
        # A diagonal too heavy to let a row move pins it more cheaply than clearing the row would.
        system.diagonal(dim1=1, dim2=2).add_(
            torch.where(real, 1 / mobility.gather(1, index), PINNED * self.scale)
        )
        inverse = _inverse(system)
        unit = inverse(real.double() * bias) * real
        unit_sum = unit.sum(1, keepdim=True)
        per_unit = torch.where(unit_sum > 0, 1 / unit_sum, 0)

        def solve(target: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
            step = inverse(target.gather(1, index) * real) * real
            shift = (step.sum(1, keepdim=True) - total) * per_unit
            return torch.zeros_like(target).scatter_add_(
                1, index, step.addcmul_(shift, unit, value=-1)
            ), shift

        return solve


class FeatureKernel(NamedTuple):
    """X X^T, held as X, and inverted through the primal normal equations."""

    columns: Tensor  # X^T and a last row of ones [B, D + 1, K]
    scale: Tensor
    ridge: Tensor

    def times(self, vector: Tensor) -> Tensor:
        """X X^T `vector` [B, K]."""
        features = self.columns[:, :-1]
        return (vector[:, None] @ features.mT @ features)[:, 0]

    def factorise(self, mobility: Tensor, bias: bool, dense: bool = True) -> Solve:
        """The solver of the module's system."""
        columns = self.columns if bias else self.columns[:, :-1]
        weighted = columns * mobility[:, None]
        system = weighted @ columns.mT
        diagonal = system.diagonal(dim1=1, dim2=2)
        diagonal[:, : self.columns.shape[1] - 1] += 1
        pinned = (mobility == 0).all(1, keepdim=True)
        diagonal[:, -1:] += pinned
        inverse = _inverse(system)

        def solve(target: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
            right = (target[:, None] @ weighted.mT)[:, 0]
            if bias:
                right[:, -1:] -= total.masked_fill(pinned, 0)
            primal = inverse(right)
            step = mobility * (target - (primal[:, None] @ columns)[:, 0])
            return step, primal[:, -1:] * bias

        return solve


Kernel = GramKernel | FeatureKernel


def kernel_bytes(size: int, features: int) -> int:
    """The memory of one problem's kernel on `size` rows."""
    return 8 * size * min(size, FEATURE_SIDE_FROM * (features + 1))


def build_kernel(rows: Rows, problems: Tensor, index: Tensor, real: Tensor, bias: bool) -> Kernel:
    """The kernel of the rows at `index` [A, K], of which `real` [A, K] are not padding.

    With a bias, steps sum to zero, so moving the origin changes only the shift. The rows are centred, which
    keeps a large mean from swamping their differences.
    """
    size, features = index.shape[1], rows.shape[2]
    sizes = real.sum(1, keepdim=True)
    share = real.double() / sizes.clamp(min=1)
    by_features = size >= FEATURE_SIDE_FROM * (features + 1)
    dtype = torch.float64 if by_features else rows.own.dtype
    held = share.new_zeros(len(index), features + 1 if by_features else size, size)
    step = block_size(GATHER_COPIES * size * features * rows.own.element_size(), index.device)
    whole = rows.dense or len(index) <= step
    widths = [size] * len(index) if whole else ((sizes[:, 0] // -SHAPE_STEP) * -SHAPE_STEP).tolist()
    for start in range(0, len(index), step):
        block = slice(start, start + step)
        used = slice(max(*widths[block], 1))
        taken = rows.take(problems[block], index[block, used]).to(dtype)
        if bias:
            taken -= taken[:, :CENTRE_ROWS].mean(1, keepdim=True)
        if by_features:
            held[block, :-1, used], held[block, -1] = taken.mT, 1
        else:
            write_gram(taken, held[block, used, used])
    squares = held[:, :-1].square().sum(1) if by_features else held.diagonal(dim1=1, dim2=2)
    scale = (squares * share).sum(1, keepdim=True)
    scale = torch.where(scale > 0, scale, 1)
    if by_features:
        return FeatureKernel(held, scale, scale * RIDGE[dtype])
    if bias:
        # Centred rows are linearly dependent. A constant feature undoes that, and again changes only the
        # shift.
        held += scale[..., None] * share.amax(1)[:, None, None]
    return GramKernel(held, scale, scale * RIDGE[dtype])


def _inverse(system: Tensor) -> Callable[[Tensor], Tensor]:
    """The solver of a positive definite `system`, which is overwritten."""
    # In place, in LAPACK's own layout. A failed factor gives a useless step, which the duality gap exposes.
    factor = system.mT
    torch.linalg.cholesky_ex(factor, out=(factor, system.new_empty(len(system), dtype=torch.int32)))

    def inverse(vector: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(factor, vector[..., None], upper=False)
        return torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]

    return inverse
