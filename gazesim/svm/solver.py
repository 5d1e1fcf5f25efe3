"""The working-set loop, which solves a batch of SVM duals and certifies each with its duality gap.

In the signed coefficients beta_i = y_i alpha_i, with w = sum beta_i x_i, the dual of the paper's Eq. 2 is

    maximise  y . beta - |w|^2 / 2    over  0 <= y_i beta_i <= cost_i,  and  sum(beta) = 0  with a bias.

Each round solves it exactly on the free rows and the worst violators, with every other row held where it is,
and then checks all margins in one pass over the data.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.lowlevel import SHAPE_STEP, batch_size, block_size
from gazesim.records import choose, put_rows, take_rows
from gazesim.svm.kernels import build_kernel, kernel_bytes
from gazesim.svm.rows import Rows, pack
from gazesim.svm.start import gradient_ascent, rank_by_mean_difference, scaled_mean_difference
from gazesim.svm.subproblem import Subproblem, solve_from_inside, solve_subproblem

# Up to this many features, all rows are taken after one try with a few, and in float64.
FEW_FEATURES = 24
# The sizes below were timed on clips, real descriptors and Gaussians of 32 to 1,770 features. They affect
# only speed. Up to this many rows are all taken at once.
FEW_ROWS = 80
# Beyond this many features, passes over the data are too dear for gradient steps to pay.
MANY_FEATURES = 384
# Violators admitted on either side in the first round, the factor by which that grows each round, and a
# further factor for a hard problem.
FIRST_INTAKE, INTAKE_GROWTH, HARD_INTAKE = 22, 1.35, 8
# The growth instead, after a working set in which at least this share of the rows became support.
FAST_GROWTH, FULL_SHARE = 2.0, 0.75
# Free rows per feature, after gradient steps, from which a problem is hard.
CROWDED = 1.5
# Rows just clear of the margin, which the step is likely to push in.
SPARE_ROWS = 6
# By then the intake exceeds any number of rows.
MAX_ROUNDS = 60
# Rounds in which rounding may leave the dual where it was before a problem is given up in that precision.
MAX_STALLS = 4
# A relative rise of the dual that is only rounding.
FLAT = {torch.float32: 1e-6, torch.float64: 1e-9}
# A stall comes of long steps that cancel. Each one shrinks the longest step allowed by this factor.
TRUST_SHRINK = 1e-2
# How far rounding a weight to its type can move a margin, when the rows' terms cancel as they commonly do.
ROUNDING = {torch.float32: 2e-6, torch.float64: 1e-12}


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
    rounding = min(ROUNDING[rows.own.dtype], tol / 8)
    if rows.shape[2] <= FEW_FEATURES:
        rows = rows.double()
    solution = _run_rounds(rows, labels, costs, bias, tol, rounding)
    if rows.own.dtype != torch.float64 and len(failed := (~(solution.gap <= tol)).nonzero()[:, 0]):
        for some in failed.split(batch_size(3 * rows.own[0].nbytes, labels.device)):
            again = _run_rounds(rows.select(some).double(), labels[some], costs[some], bias, tol, rounding)
            solution = put_rows(solution, some, again)
    return solution


class _Run(NamedTuple):
    """The problems that are not finished yet."""

    problems: Tensor  # their places in the batch [A]
    labels: Tensor  # [A, N]
    costs: Tensor
    coefficients: Tensor
    # Summed step by step: where large rows cancel, coefficients cannot be rounded finely enough to give it.
    weight: Tensor  # [A, D]
    side: Tensor  # -1 at the coefficient's lower bound, 0 free, +1 at its upper bound
    gradient: Tensor  # decision value minus label
    dual: Tensor  # the best dual objective so far [A]
    gap: Tensor  # the least so far [A]
    stalls: Tensor  # [A]
    intake: Tensor  # violators to admit on either side [A]
    hard: Tensor  # where the active-set method has failed, or is bound to [A]


def _run_rounds(
    rows: Rows, labels: Tensor, costs: Tensor, bias: bool, tol: float, rounding: float
) -> Solution:
    run, chosen = _begin(rows, labels, costs, bias)
    best = None
    for _ in range(MAX_ROUNDS):
        run = _improve(rows, run, chosen, bias)
        problems, labels, costs, coefficients = run[:4]
        scores = rows.scores(problems, run.weight)
        intercept, brackets = _best_bias(scores, labels, costs, bias)
        gradient = scores + intercept[:, None] - labels
        free = (run.side == 0) & (costs > 0)
        stretch, primal = _best_stretch(
            run.weight.square().sum(1) / 2, 1 + labels * gradient, costs, free, rounding
        )
        energy = rows.combine(problems, coefficients).square().sum(1) / 2
        dual = (labels * coefficients).sum(1) - energy - intercept * coefficients.sum(1)
        gap = ((primal - dual) / primal).abs()
        current = Solution(
            run.weight * stretch[:, None], intercept * stretch, gap, coefficients, free, brackets
        )
        best = current if best is None else put_rows(best, problems, current)

        flat = dual - run.dual <= FLAT[rows.own.dtype] * dual.abs()
        stalls = (run.stalls + (gap > run.gap / 2)) * flat
        if not len(keep := ((gap > tol) & (stalls < MAX_STALLS)).nonzero()[:, 0]):
            break
        # A working set that is nearly all support says that much more support is to come.
        full = ((coefficients != 0) & chosen).sum(1) >= FULL_SHARE * chosen.sum(1)
        intake = run.intake * torch.where(full, FAST_GROWTH, INTAKE_GROWTH)
        run = take_rows(
            run._replace(
                gradient=gradient,
                dual=dual.maximum(run.dual),
                gap=gap.minimum(run.gap),
                stalls=stalls,
                intake=intake,
            ),
            keep,
        )
        chosen = run.costs > 0 if rows.dense or rows.shape[2] <= FEW_FEATURES else _choose(run)
    assert best is not None
    return best


def _begin(rows: Rows, labels: Tensor, costs: Tensor, bias: bool) -> tuple[_Run, Tensor]:
    """The run at zero or at a guess, and its first working set [B, N]."""
    problems, real, few_features = (
        torch.arange(len(costs), device=costs.device),
        costs > 0,
        rows.shape[2] <= FEW_FEATURES,
    )
    zero = torch.zeros_like(costs[:, 0])
    side, hard = -labels.to(torch.int8), torch.full_like(real[:, 0], few_features)
    run = _Run(
        problems,
        labels,
        costs,
        costs * 0,
        costs.new_zeros(len(costs), rows.shape[2]),
        side,
        -labels,
        zero,
        zero + 1,
        zero,
        zero + FIRST_INTAKE,
        hard,
    )
    if rows.dense or real.sum(1).max() <= FEW_ROWS:
        return run, real
    ranked = run._replace(gradient=rank_by_mean_difference(rows, labels, costs), hard=hard & False)
    if few_features or rows.shape[2] > MANY_FEATURES:
        return run, _choose(ranked)
    run = _leap(rows, run, scaled_mean_difference(rows, labels, _choose(ranked)), bias)
    return run, _choose(run)


def _leap(rows: Rows, run: _Run, start: Tensor, bias: bool) -> _Run:
    """The `run` after gradient steps from the coefficients `start` [B, N], wherever those gained."""
    problems, labels, costs = run[:3]
    low, high = _bounds(labels, costs)
    coefficients = gradient_ascent(rows, labels, low, high, start.clamp(low, high), bias)
    weight = rows.combine(problems, coefficients)
    scores = rows.scores(problems, weight)
    gradient = scores + _best_bias(scores, labels, costs, bias)[0][:, None] - labels
    side = (coefficients >= high).to(torch.int8) - (coefficients <= low).to(torch.int8)
    # At most D + 1 rows end up free. With many more, the classes overlap heavily.
    hard = ((side == 0) & (costs > 0)).sum(1) > CROWDED * rows.shape[2]
    moved = run._replace(coefficients=coefficients, weight=weight, side=side, gradient=gradient, hard=hard)
    return choose((labels * coefficients).sum(1) > weight.square().sum(1) / 2, moved, run)


def _choose(run: _Run) -> Tensor:
    """The working set [A, N]: the free rows, and the worst violators that can rise and that can fall."""
    real = run.costs > 0
    chosen = (run.side == 0) & real
    # An interior-point solve costs as much as many rounds, so a hard problem gets a wide set, violators or
    # not.
    hard, intake = run.hard[:, None], torch.where(run.hard, HARD_INTAKE * run.intake, run.intake)[:, None]
    ranks = torch.arange(int(intake.max().clamp(max=real.shape[1])), device=real.device)
    for bound in (-1, 1):
        worst = (run.gradient * bound).masked_fill((run.side != bound) | ~real, -torch.inf).topk(len(ranks))
        wanted = hard | (ranks < (worst.values > 0).sum(1, keepdim=True) + SPARE_ROWS)
        admitted = wanted & (ranks < intake.floor()) & worst.values.isfinite()
        chosen |= torch.zeros_like(chosen).scatter_(1, worst.indices, admitted)
    return chosen


def _improve(rows: Rows, run: _Run, chosen: Tensor, bias: bool) -> _Run:
    """Solve each problem exactly on its `chosen` rows."""
    low, high = _bounds(run.labels, run.costs)
    reach = run.costs * TRUST_SHRINK ** run.stalls[:, None]
    down, up = low - run.coefficients, high - run.coefficients
    least, most = down.maximum(-reach), up.minimum(reach)
    steps, side, hard = torch.zeros_like(low), run.side.clone(), run.hard.clone()
    everyone = [torch.arange(len(low), device=low.device)]
    for group in everyone if rows.dense else _similar_sizes(chosen.sum(1), rows.shape[2]):
        index, real = pack(chosen[group], SHAPE_STEP, rows.dense)
        kernel = build_kernel(rows, run.problems[group], index, real, bias)
        at = (group[:, None], index)
        now, slope = run.coefficients[at] * real, run.gradient[at]
        subproblem = Subproblem(kernel, slope, least[at] * real, most[at] * real, now)
        if rows.dense:
            found = solve_from_inside(subproblem, bias, dense=True)
        else:
            guess = side[at].masked_fill(slope * side[at] > 0, 0)
            found, easy = solve_subproblem(subproblem, guess, ~hard[group], bias)
            # The active set cycles for good where the free rows nearly span the features.
            hard[group] = ~easy & (2 * ((found.side == 0) & real).sum(1) > rows.shape[2])
        # Padding repeats the first row, and so writes what that does.
        steps[at], side[at] = (own.where(real, own[:, :1]) for own in (found.step, found.side))
    side.masked_fill_(torch.where(side < 0, down < least, up > most), 0)
    weight = run.weight + rows.combine(run.problems, steps)
    return run._replace(
        coefficients=(run.coefficients + steps).clamp(low, high), weight=weight, side=side, hard=hard
    )


def _similar_sizes(sizes: Tensor, features: int) -> Iterator[Tensor]:
    """Groups of problems whose working sets of `sizes` [A] rows pad well and fit in memory together."""
    ordered, order = sizes.sort(descending=True, stable=True)
    start, counts = 0, ordered.tolist()
    while start < len(counts):
        count = block_size(kernel_bytes(counts[start], features) * 2, sizes.device)
        yield order[start : start + count]
        start += count


def _bounds(labels: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    return (labels * costs).clamp(max=0), (labels * costs).clamp(min=0)


def _best_bias(scores: Tensor, labels: Tensor, costs: Tensor, bias: bool) -> tuple[Tensor, Tensor]:
    """The bias [B] with the least hinge loss, and the rows [B, 2] at the two ends of its interval.

    The loss is piecewise linear, and each row adds its cost to the slope where it meets the margin. Like
    libsvm, this takes the middle of a flat stretch.
    """
    if not bias:
        return scores.new_zeros(len(scores)), scores.new_zeros(len(scores), 2, dtype=torch.long)
    kinks, order = (labels - scores).masked_fill(costs == 0, torch.inf).sort(1)
    positive = (costs * (labels > 0)).sum(1)
    level = torch.stack([positive * (1 - 1e-12), positive * (1 + 1e-12)], 1)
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
