"""The working-set loop, which solves a batch of SVM duals and certifies each with its duality gap.

In the signed coefficients beta_i = y_i alpha_i, with w = sum beta_i x_i, the dual of the paper's Eq. 2 is

    maximise  y . beta - |w|^2 / 2    over  0 <= y_i beta_i <= cost_i,  with  sum(beta) = 0 if there is a bias.

Each round solves it exactly on the free rows and the worst violators, with every other row held where it is,
and then checks all margins in one pass over the data.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.records import put_rows, take_rows
from gazesim.svm.budget import batch_size
from gazesim.svm.kernels import build_kernel, kernel_bytes
from gazesim.svm.rows import Rows, pack
from gazesim.svm.subproblem import Subproblem, solve_subproblem

# Up to this many features, a step on all rows costs less than choosing among them, and is done in float64.
FEW_FEATURES = 24
# Violators admitted on either side in the first round, and the factor by which that grows each round.
FIRST_INTAKE = 28
INTAKE_GROWTH = 1.4
# Rows just clear of the margin, admitted on either side because the step is likely to push them in.
SPARE_ROWS = 6
# By then the intake exceeds any number of rows.
MAX_ROUNDS = 60
# Rounds in which rounding may leave the dual where it was before a problem is given up in that precision.
MAX_STALLS = 3
# Rounding a weight to its type moves a margin by about this many units in the last place.
ROUNDING_UNITS = 16


class Solution(NamedTuple):
    """A batch of solutions, in float64."""

    weight: Tensor  # [B, D]
    bias: Tensor  # [B]
    gap: Tensor  # [B]
    coefficients: Tensor  # beta [B, N]
    free: Tensor  # rows strictly between their bounds [B, N]
    brackets: Tensor  # the rows that bound the optimal bias from below and above [B, 2]


def solve(rows: Rows, labels: Tensor, costs: Tensor, bias: bool, tol: float) -> Solution:
    """Solve for float64 `labels` and `costs` [B, N], where a cost of zero marks padding."""
    rounding = ROUNDING_UNITS * torch.finfo(rows.own.dtype).eps
    rounding = min(rounding, tol / 8)
    if rows.shape[2] <= FEW_FEATURES:
        rows = rows.double()
    solution = _run_rounds(rows, labels, costs, bias, tol, rounding)
    failed = (~(solution.gap <= tol)).nonzero()[:, 0]
    if len(failed) and rows.own.dtype != torch.float64:
        for some in failed.split(batch_size(3 * rows.own[0].nbytes, labels.device)):
            again = _run_rounds(rows.select(some).double(), labels[some], costs[some], bias, tol, rounding)
            solution = put_rows(solution, some, again)
    return solution


def _run_rounds(
    rows: Rows, labels: Tensor, costs: Tensor, bias: bool, tol: float, rounding: float
) -> Solution:
    batch, count, features = rows.shape
    problems = torch.arange(batch, device=labels.device)
    low, high = (labels * costs).clamp(max=0), (labels * costs).clamp(min=0)
    coefficients, side = torch.zeros_like(costs), -labels.to(torch.int8)
    gradient, dual = -labels, costs.new_zeros(batch)
    stalls, guess_first = (
        torch.zeros_like(problems),
        torch.full_like(problems, features > FEW_FEATURES).bool(),
    )
    best = None

    for round_ in range(MAX_ROUNDS):
        intake = min(int(FIRST_INTAKE * INTAKE_GROWTH**round_), count)
        if features <= FEW_FEATURES or count <= 3 * FIRST_INTAKE:
            chosen = costs > 0
        elif round_ == 0:
            chosen = _choose(_first_ranking(rows, labels, costs), side, costs, intake, all_violate=True)
        else:
            chosen = _choose(gradient, side, costs, intake)
        index, real = pack(chosen)
        for part in torch.arange(len(index), device=index.device).split(
            batch_size(16 * kernel_bytes(index.shape[1], features), index.device)
        ):
            at, inside = (part[:, None], index[part]), real[part]
            kernel = build_kernel(rows, problems[part], index[part], inside, bias)
            now, slope = coefficients[at], gradient[at]
            subproblem = Subproblem(
                kernel, slope, (low[at] - now) * inside, (high[at] - now) * inside, now * inside
            )
            guess = side[at].masked_fill(slope * side[at] > 0, 0)
            found, guess_first[part] = solve_subproblem(subproblem, guess, guess_first[part], bias)
            where = (at[0].expand_as(inside)[inside], at[1][inside])
            coefficients[where], side[where] = (now + found.step)[inside], found.side[inside]
        coefficients = coefficients.clamp(low, high)

        weight = rows.combine(problems, coefficients)
        scores = rows.scores(problems, weight)
        intercept, brackets = _best_bias(scores, labels, costs, bias)
        gradient = scores + intercept[:, None] - labels
        free = (side == 0) & (costs > 0)
        energy = weight.square().sum(1) / 2
        stretch, primal = _best_stretch(energy, 1 + labels * gradient, costs, free, rounding)
        previous, dual = dual, (labels * coefficients).sum(1) - energy - intercept * coefficients.sum(1)
        gap = ((primal - dual) / primal).abs()
        current = Solution(weight * stretch[:, None], intercept * stretch, gap, coefficients, free, brackets)
        best = current if best is None else put_rows(best, problems, current)

        stalls += dual - previous <= tol * tol * primal + rounding * primal
        keep = (gap > tol) & (stalls < MAX_STALLS)
        if not keep.any():
            break
        state = (problems, labels, costs, low, high, coefficients, side, gradient, dual, stalls, guess_first)
        problems, labels, costs, low, high, coefficients, side, gradient, dual, stalls, guess_first = (
            take_rows(each, keep) for each in state
        )
    assert best is not None
    return best


def _first_ranking(rows: Rows, labels: Tensor, costs: Tensor) -> Tensor:
    """Scores along the difference of the class means."""
    problems = torch.arange(len(labels), device=labels.device)
    positive, negative = costs * (labels > 0), costs * (labels < 0)
    shares = [part / part.sum(1, keepdim=True).clamp(min=1e-300) for part in (positive, negative)]
    return rows.scores(problems, rows.combine(problems, shares[0] - shares[1]))


def _choose(gradient: Tensor, side: Tensor, costs: Tensor, intake: int, all_violate: bool = False) -> Tensor:
    """The working set [B, N]: the free rows, and the worst violators among those that can rise and can fall."""
    chosen = (side == 0) & (costs > 0)
    ranks = torch.arange(intake, device=side.device)
    for bound in (-1, 1):
        violation = (gradient * bound).masked_fill((side != bound) | (costs == 0), -torch.inf)
        worst = violation.topk(intake)
        wanted = intake if all_violate else (worst.values > 0).sum(1, keepdim=True) + SPARE_ROWS
        chosen |= torch.zeros_like(chosen).scatter_(
            1, worst.indices, (ranks < wanted) & (worst.values > -torch.inf)
        )
    return chosen


def _best_bias(scores: Tensor, labels: Tensor, costs: Tensor, bias: bool) -> tuple[Tensor, Tensor]:
    """The bias [B] with the least hinge loss, and the rows [B, 2] at the two ends of its interval.

    The loss is piecewise linear, and each row adds its cost to the slope where it meets the margin. Like
    libsvm, this takes the middle of a flat stretch.
    """
    if not bias:
        return scores.new_zeros(len(scores)), scores.new_zeros(len(scores), 2, dtype=torch.long)
    kinks, order = (labels - scores).masked_fill(costs == 0, torch.inf).sort(1)
    level = (costs * (labels > 0)).sum(1, keepdim=True) * costs.new_tensor([1 - 1e-12, 1 + 1e-12])
    last = (costs > 0).sum(1, keepdim=True) - 1
    ends = torch.searchsorted(costs.gather(1, order).cumsum(1), level).minimum(last)
    return kinks.gather(1, ends).mean(1), order.gather(1, ends)


def _best_stretch(
    energy: Tensor, margins: Tensor, costs: Tensor, free: Tensor, rounding: float
) -> tuple[Tensor, Tensor]:
    """A factor [B] just above one for the solution, and the primal objective [B] with it.

    Where the cost is large for the data's scale, free rows that rounding leaves a hair inside the margin cost
    more than the whole objective. Stretching the solution by that hair clears them almost for nothing.
    """
    shortfall = ((1 - margins) * free).amax(1).clamp(0, 0.5)
    factors = torch.stack([torch.ones_like(energy), 1 / (1 - shortfall - rounding)], 1)
    hinges = 1 - factors[..., None] * margins[:, None]
    primal = energy[:, None] * factors.square() + (hinges.clamp(min=0) * costs[:, None]).sum(2)
    at_risk = rounding * (costs * free).sum(1)
    stretched = primal[:, 1] * (1 + 8 * rounding) < primal[:, 0] + at_risk
    return torch.where(stretched, factors[:, 1], 1), torch.where(stretched, primal[:, 1], primal[:, 0])
