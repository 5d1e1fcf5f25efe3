"""Lemma 5.1 of Wolf and Levy: the change of coordinates that turns SVM-minus into a plain SVM.

With A = I + U^T diag(lambda) U and A^-1 = L L^T, the rows become x L (the paper prints the transpose) and the
solution is L times the plain SVM's. A differs from the identity only in the span of U's few rows, so a thin
QR and a tiny Cholesky factor give L = I + Q M Q^T, at O(D) a row.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.lowlevel import orthonormal_rows


class Whitening(NamedTuple):
    """L = I + basis^T mix basis, in float64."""

    basis: Tensor  # Q^T, with orthonormal rows [B, R, D]
    mix: Tensor  # M [B, R, R]

    @classmethod
    def of(cls, directions: Tensor, strengths: Tensor) -> "Whitening":
        """For the penalty sum_r strengths_r (w . directions_r)^2, given [B, R, D] and [B, R]."""
        rows = directions.double() * strengths.double().sqrt()[..., None]
        many = rows.is_cuda and len(rows) > rows.shape[1]
        basis = orthonormal_rows(rows) if many else torch.linalg.qr(rows.mT).Q.mT.contiguous()
        identity = torch.eye(basis.shape[1], dtype=rows.dtype, device=rows.device).expand(len(rows), -1, -1)
        # The Cholesky factor of Q^T A Q, by a QR, which does not square the condition number.
        factor = torch.linalg.qr(torch.cat([identity, rows @ basis.mT], 1), mode="r").R
        inverse = torch.linalg.solve_triangular(factor, identity, upper=True)
        return cls(basis, inverse - identity)

    def select(self, problems: Tensor | slice) -> "Whitening":
        """The whitening of some of the problems."""
        return Whitening(self.basis[problems], self.mix[problems])

    def apply(self, rows: Tensor) -> Tensor:
        """x L for rows [B, K, D]."""
        basis = self.basis.to(rows.dtype)
        return rows.baddbmm((basis @ rows.mT).mT @ self.mix.to(rows.dtype), basis)

    def restore(self, weight: Tensor) -> Tensor:
        """L w: a whitened problem's `weight` [B, D] in the original coordinates."""
        return Whitening(self.basis, self.mix.mT).apply(weight[:, None])[:, 0]
