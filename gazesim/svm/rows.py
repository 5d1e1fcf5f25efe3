"""The training rows of a batch of SVM problems, read in place.

The solver needs three things of its data: margins, weighted sums and a few gathered rows. Offering only those
lets problems share rows (a background set, or one minibatch under several labellings) and lets SVM-minus
whiten only the rows that are gathered, so that neither ever copies the data.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from gazesim.lowlevel import block_size, row_products
from gazesim.svm.whitening import Whitening


@dataclass(frozen=True)
class Rows:
    """Problem b has the rows `own[b]` [M, D] followed by `shared` [S, D], whitened if `whitening` is given.

    Methods take `problems` [A], the ascending batch indices that their other arguments belong to.
    If the rows are `dense`, all take part in everything, so that no shape is read back from the device.
    """

    own: Tensor
    shared: Tensor
    whitening: Whitening | None = None
    dense: bool = False

    @classmethod
    def of(cls, own: Tensor, shared: Tensor | None = None) -> "Rows":
        """Rows from `own` [B, M, D], in any memory layout, and optionally `shared` [S, D]."""
        shared = own.new_empty(0, own.shape[2]) if shared is None else shared
        shape = len(own), own.shape[1] + len(shared), own.shape[2]
        return cls(own.contiguous(), shared.contiguous(), None, is_bound_by_latency(shape, own.device))

    @property
    def shape(self) -> tuple[int, int, int]:
        """B, N and D."""
        return len(self.own), self.own.shape[1] + len(self.shared), self.own.shape[2]

    def select(self, problems: Tensor | slice) -> "Rows":
        """The rows of some of the problems."""
        return replace(
            self, own=self.own[problems], whitening=self.whitening and self.whitening.select(problems)
        )

    def double(self) -> "Rows":
        """The same rows in float64."""
        return replace(self, own=self.own.double(), shared=self.shared.double())

    def scores(self, problems: Tensor, weight: Tensor) -> Tensor:
        """Each row's product with its problem's `weight` [A, D], as float64 [A, N]."""
        if self.whitening:
            weight = self.whitening.select(problems).restore(weight)
        weight = weight.to(self.own.dtype)
        spread, size = self._spread(problems, weight), block_size(self.own[0].nbytes, weight.device)
        own, starts = weight.new_empty(*self.own.shape[:2], 1), [*range(0, len(self.own), size)]
        if len(starts) > 1 and len(problems) < len(self.own):
            # Copying out the unfinished problems would cost more than the product, so blocks are skipped.
            starts = (problems // size * size).unique().tolist()
        for block in (slice(start, start + size) for start in starts):
            own[block] = row_products(self.own[block], spread[block])
        if not len(self.shared):
            return own[problems, :, 0].double()
        shared = row_products(self.shared[None], weight[None])[0].T
        return torch.cat([own[problems, :, 0], shared], 1).double()

    def combine(self, problems: Tensor, coefficients: Tensor) -> Tensor:
        """The sums of rows weighted by `coefficients` [A, N], as float64 [A, D]. Zeros cost nothing."""
        count = self.own.shape[1]
        if self.dense:
            total = self.weighted_sums(self._spread(problems, coefficients))[problems, 0].double()
        else:
            total = _sparse_sums(coefficients[:, :count], self.own.flatten(0, 1), problems * count)
            if len(self.shared):
                total += _sparse_sums(coefficients[:, count:], self.shared, torch.zeros_like(problems))
        return self.whitening.select(problems).apply(total[:, None])[:, 0] if self.whitening else total

    def weighted_sums(self, coefficients: Tensor) -> Tensor:
        """Dense, differentiable sums [B, R, D] of the unwhitened rows, for `coefficients` [B, R, N]."""
        own, shared = coefficients.to(self.own.dtype).tensor_split([self.own.shape[1]], dim=2)
        return own @ self.own + shared @ self.shared if len(self.shared) else own @ self.own

    def gram_times(self, coefficients: Tensor) -> Tensor:
        """X X^T `coefficients` [B, N], in two passes over the rows and in their precision."""
        weight = self.weighted_sums(coefficients[:, None])
        if self.whitening:
            weight = self.whitening.restore(self.whitening.apply(weight)[:, 0])[:, None]
        own = weight @ self.own.mT
        return (torch.cat([own, weight @ self.shared.T], 2) if len(self.shared) else own)[:, 0]

    def take(self, problems: Tensor, index: Tensor) -> Tensor:
        """A differentiable copy [A, K, D] of the rows at `index` [A, K]."""
        count, own = self.own.shape[1], self.own.flatten(0, 1)
        places, flat = index.flatten(), (index + problems[:, None] * count).flatten()
        if self.dense:
            rows = torch.cat([self.own[problems], self.shared.expand(len(problems), -1, -1)], 1)
            rows = rows.take_along_dim(index[..., None], 1).flatten(0, 1)
        elif len(self.shared):
            mine = (places < count).nonzero()[:, 0]
            rows = self.shared.index_select(0, (places - count).clamp(min=0))
            rows = rows.index_copy_(0, mine, own.index_select(0, flat[mine]))
        else:
            rows = own.index_select(0, flat)
        rows = rows.unflatten(0, index.shape)
        return self.whitening.select(problems).apply(rows) if self.whitening else rows

    def _spread(self, problems: Tensor, values: Tensor) -> Tensor:
        """`values` [A, K] as [B, 1, K], with zeros for the other problems."""
        return values.new_zeros(len(self.own), 1, values.shape[1]).index_copy_(0, problems, values[:, None])


def is_bound_by_latency(shape: tuple[int, int, int], device: torch.device, work: float = 2.0**33) -> bool:
    """Whether a batch of that `shape` is on a GPU, and so small that waiting for it costs more than its sums.

    `work` bounds the operations in one factorisation of all rows. It holds 64 problems of 512 rows.
    """
    batch, count, features = shape
    return device.type == "cuda" and batch * count * min(count, 2 * features) ** 2 <= work


def pack(chosen: Tensor, multiple: int = 1, dense: bool = False) -> tuple[Tensor, Tensor]:
    """The positions [B, K] where `chosen` [B, N] is true, in order, and which of the K are not padding.

    K is a multiple of `multiple`. Padding repeats the first position, since other rows may hold anything.
    If it is to be `dense`, K is N.
    """
    if dense:
        order = (~chosen).byte().argsort(stable=True)
        real = chosen.gather(1, order)
        return torch.where(real, order, order[:, :1]), real
    counts = chosen.sum(1, keepdim=True)
    size = math.ceil(max(int(counts.max()), 1) / multiple) * multiple
    real = torch.arange(size, device=chosen.device) < counts
    index = torch.zeros_like(real, dtype=torch.long).masked_scatter_(real, chosen.nonzero()[:, 1])
    return torch.where(real, index, index[:, :1]), real


def _sparse_sums(coefficients: Tensor, table: Tensor, first_rows: Tensor) -> Tensor:
    problem, row = coefficients.nonzero(as_tuple=True)
    if not len(row):
        return coefficients.new_zeros(len(coefficients), table.shape[1])
    offsets = torch.searchsorted(problem.contiguous(), torch.arange(len(coefficients), device=row.device))
    weights = coefficients[problem, row].to(table.dtype)
    index = first_rows[problem] + row
    return embedding_bag(index, table.detach(), offsets, mode="sum", per_sample_weights=weights).double()
