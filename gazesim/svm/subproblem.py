"""The SVM dual on a working set, as a step d from the current coefficients:

    minimise  d^T K d / 2 + gradient . d    over  low <= d <= high,  with  sum(d) = 0 if there is a bias.

A primal-dual active-set method is exact and takes a handful of factorisations, but can cycle. Where it does,
an interior-point method finds the active set and hands it back for the exact last step.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gazesim.records import Record, choose, leaves, put_rows, take_rows
from gazesim.svm.kernels import Kernel

# Factorisations in an active-set run (one that settles at all nearly always does so in 20), and solves with
# each factor, which remove the ridge's damping. Polishing meets the worst-conditioned problems.
ACTIVE_SET_EFFORT, POLISH_EFFORT = (20, 2), (4, 5)
INTERIOR_STEPS = 100
# Mehrotra's steps nearly always finish within this many, but about one problem in thousands makes them cycle.
# Plain steps along the central path, each aiming at this share of the gap, then take over.
BOLD_STEPS, CAUTIOUS_SHRINK = 40, 0.3
# The interior-point method stops at this complementarity, relative to the sum of the dual variables.
INTERIOR_GAP = 1e-10
# Where the rows are dense, the host is first asked after this many steps, and then after every so many more.
FIRST_ASKED, ASKED_EVERY = 16, 6
# The usual share of the way to the boundary.
STEP_FRACTION = 0.995
# A margin, of order one, that is off by less than this counts as met. It keeps ties from cycling.
MARGIN_SLACK = 1e-11


class Subproblem(NamedTuple):
    """A batch of the module's problems. Padding has low = high = 0."""

    kernel: Kernel
    gradient: Tensor  # decision value minus label [B, K]
    low: Tensor
    high: Tensor
    origin: Tensor  # the current coefficients, which only set the scale of the stopping rule


class Iterate(NamedTuple):
    """A step and its guess at the active set."""

    step: Tensor  # [B, K]
    shift: Tensor  # the change in the bias [B, 1]
    side: Tensor  # -1 at `low`, 0 free, +1 at `high` [B, K]


def solve_subproblem(
    problem: Subproblem, side: Tensor, guess_first: Tensor, bias: bool
) -> tuple[Iterate, Tensor]:
    """The optimum, and where [B] the active-set method found it from `side`, tried if `guess_first`."""
    best = Iterate(torch.zeros_like(problem.low), torch.zeros_like(problem.low[:, :1]), side)
    settled = torch.zeros_like(guess_first)
    if len(easy := guess_first.nonzero()[:, 0]):
        found, done = _active_set(*_some((problem, best), easy), bias, *ACTIVE_SET_EFFORT)
        best, settled = put_rows((best, settled), easy, (found, done))
    if len(hard := (~settled).nonzero()[:, 0]):
        best = put_rows(best, hard, solve_from_inside(_some(problem, hard), bias))
    return best, settled


def solve_from_inside(problem: Subproblem, bias: bool, dense: bool = False) -> Iterate:
    """The optimum, by the interior-point method. If it is `dense`, the host is seldom asked anything."""
    return _active_set(problem, _interior_point(problem, bias, dense), bias, *POLISH_EFFORT, dense)[0]


def _some(record: Record, rows: Tensor) -> Record:
    """`take_rows` for ascending `rows`, without a copy if they are all."""
    return record if len(rows) == len(leaves(record)[0]) else take_rows(record, rows)


def _active_set(
    problem: Subproblem, start: Iterate, bias: bool, steps: int, passes: int, dense: bool = False
) -> tuple[Iterate, Tensor]:
    """The exact optimum where the active set settles, `start` elsewhere, and which is which [B]."""
    (step, shift, side), best = start, start
    settled = torch.zeros_like(shift[:, 0], dtype=torch.bool)
    running = torch.arange(len(step), device=step.device)
    for _ in range(steps):
        kernel, gradient, low, high, origin = problem
        free = (side == 0) & (low < high)
        step = torch.where(free, step.clamp(low, high), torch.where(side > 0, high, low))
        solve = kernel.factorise(free / kernel.ridge, bias, dense)
        residual = kernel.times(step) + gradient + shift
        for _ in range(passes):
            more_step, more_shift = solve(-residual, -step.sum(1, keepdim=True))
            step, shift = step + more_step, shift + more_shift
            residual = kernel.times(step) + gradient + shift
        released = (residual * side > MARGIN_SLACK) & (low < high)
        blocked = (step > high).to(side.dtype) - (step < low).to(side.dtype)
        drift = step.sum(1, keepdim=True) * bias
        balanced = drift.abs() <= INTERIOR_GAP * (origin + step).abs().sum(1, keepdim=True)
        if dense or not balanced.all():
            # With every row pinned nothing can restore the sum: free the one that does so at the least loss.
            gain = (residual * side).masked_fill((side * drift <= 0) | (low == high), -torch.inf)
            released |= (gain == gain.amax(1, keepdim=True)) & gain.isfinite() & ~balanced
        keep = (released | (blocked != 0)).any(1)
        side = side.masked_fill(released, 0) + blocked
        done, now = ~keep & balanced[:, 0] & step.isfinite().all(1), Iterate(step, shift, side)
        if dense:
            best, settled = choose(done & ~settled, now, best), settled | done
        elif len(rest := keep.nonzero()[:, 0]) < len(keep):
            best = put_rows(best, running, choose(done, now, take_rows(best, running)))
            settled[running] = done
            if not len(rest):
                break
            problem, (step, shift, side), running = take_rows((problem, now, running), rest)
    return best, settled


def _interior_point(problem: Subproblem, bias: bool, dense: bool) -> Iterate:
    """Mehrotra's predictor-corrector. Axis 1 of `slack` and `price` is the lower bound, then the upper."""
    kernel, gradient, low, high, origin = problem
    real = (low < high).double()
    count = 2 * real.sum(1, keepdim=True).clamp(min=1)
    step, shift = (low + high) / 2, torch.zeros_like(count)
    slack = torch.stack([step - low, high - step], 1) + (1 - real)[:, None]
    residual = kernel.times(step) + gradient
    price = torch.stack([residual, -residual], 1).clamp(min=0)
    price = (price + 1 + (residual.abs() * real).sum(1, keepdim=True)[:, None] / count[:, None]) * real[
        :, None
    ]
    sign = torch.linspace(1, -1, 2, dtype=real.dtype, device=real.device)[:, None]
    best = Iterate(step, shift, torch.zeros_like(step, dtype=torch.int8))
    running = torch.arange(len(step), device=step.device)

    for taken in range(INTERIOR_STEPS + 1):
        products = slack * price
        gap = products.sum((1, 2))[:, None]
        size = (origin + step).abs().sum(1, keepdim=True)
        keep = (gap > INTERIOR_GAP * size)[:, 0] & (taken < INTERIOR_STEPS)
        asked = not dense or taken in (*range(FIRST_ASKED, INTERIOR_STEPS, ASKED_EVERY), INTERIOR_STEPS)
        if asked and len(rest := keep.nonzero()[:, 0]) < len(keep):
            # A bound is active when its price, in margins, outweighs its slack, in typical coefficients.
            active = (price * (size / count)[:, None] > slack).to(torch.int8)
            found = Iterate(step.clamp(low, high), shift, active[:, 1] - active[:, 0])
            best = put_rows(best, running, found)
            if not len(rest):
                break
            state = (problem, running, keep, real, count, step, shift, slack, price, products, gap)
            problem, running, keep, real, count, step, shift, slack, price, products, gap = take_rows(
                state, rest
            )
            kernel, gradient, low, high, origin = problem

        ratio = price / slack
        solve = kernel.factorise(real / (ratio[:, 0] + ratio[:, 1] + kernel.ridge), bias, dense)
        target, total = -(kernel.times(step) + gradient + shift), -step.sum(1, keepdim=True)
        # Predictor. `stretch` is the relative change of the slacks; the prices' is then -1 - stretch.
        stretch = solve(target, total)[0][:, None] * sign / slack
        reach = 1 / torch.maximum(-stretch.amin((1, 2)), 1 + stretch.amax((1, 2))).clamp(min=1)[:, None]
        second_order = (stretch + 1).mul_(stretch).mul_(products)
        shrink = 1 - reach - reach.square() * second_order.sum((1, 2))[:, None] / gap
        centring = second_order.add_((shrink**3 * gap / count * real)[:, None]).div_(slack)
        if taken >= BOLD_STEPS:
            centring = (CAUTIOUS_SHRINK * gap / count * real)[:, None] / slack
        # Corrector.
        more_step, more_shift = solve(target + centring[:, 0] - centring[:, 1], total)
        more_slack = more_step[:, None] * sign
        more_price = centring.sub_(price).addcmul_(ratio, more_slack, value=-1)
        worst = torch.minimum(more_slack / slack, more_price / (price + (1 - real)[:, None])).amin((1, 2))
        reach = (STEP_FRACTION / (-worst).clamp(min=STEP_FRACTION))[:, None]
        if dense:
            # Those that have finished wait for the others.
            moves = reach, more_step, more_shift, more_slack, more_price
            reach, more_step, more_shift, more_slack, more_price = (
                own.where(keep.view(-1, *[1] * (own.ndim - 1)), 0) for own in moves
            )
        step, shift = step.addcmul(reach, more_step), shift.addcmul(reach, more_shift)
        slack.addcmul_(reach[:, None], more_slack)
        price.addcmul_(reach[:, None], more_price)
    return best
