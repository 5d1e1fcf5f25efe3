"""Cheap first guesses at an SVM's support, which save the exact solver most of its rounds."""

import math

import torch
from torch import Tensor

from gazesim.lowlevel import block_size
from gazesim.records import take_rows
from gazesim.svm.rows import Rows

# Projected-gradient steps on all rows, and then on the support alone. By then, on problems of 430 x 128, more
# steps cost more than they save.
WIDE_STEPS, NARROW_STEPS = 4, 30
# Every step passes over the rows twice, so they go in blocks that the last-level cache can hold.
CACHED_BLOCKS = 4
# A class's mean is taken over one row in this many, which ranks as well for a fraction of a pass.
MEAN_STRIDE = 2


def rank_by_mean_difference(rows: Rows, labels: Tensor, costs: Tensor) -> Tensor:
    """A stand-in [B, N] for the gradient at zero, where every row violates its margin equally.

    It puts first the rows that lie nearest the other class, along the difference of the class means.
    """
    members = torch.stack([labels > 0, labels < 0]) & (costs > 0)
    sampled = members & (members.cumsum(2) % MEAN_STRIDE == 1)
    shares = sampled.double() / sampled.sum(2, keepdim=True)
    problems = torch.arange(len(labels), device=labels.device)
    scores = rows.scores(problems, rows.combine(problems, shares[0] - shares[1]))
    return scores - labels * (1 + 2 * (scores * (costs > 0)).abs().amax(1, keepdim=True))


def scaled_mean_difference(rows: Rows, labels: Tensor, chosen: Tensor) -> Tensor:
    """Coefficients [B, N] that put the means of the `chosen` rows of each class on its margin."""
    members = torch.stack([chosen & (labels > 0), chosen & (labels < 0)]).double()
    positive, negative = members / members.sum(2, keepdim=True).clamp(min=1)
    apart = rows.combine(torch.arange(len(labels), device=labels.device), positive - negative)
    return (positive - negative) * 2 / apart.square().sum(1, keepdim=True).clamp(min=1e-100)


def gradient_ascent(
    rows: Rows, labels: Tensor, low: Tensor, high: Tensor, start: Tensor, bias: bool
) -> Tensor:
    """Better feasible coefficients [B, N] than `start`, by projected gradient steps.

    The steps have the Barzilai-Borwein length and are not monotone, so the best iterate is kept.
    """
    size = CACHED_BLOCKS * block_size(rows.own[0].nbytes + 16 * labels[0].nbytes, labels.device)
    # Of one size, since a last block of a few problems would pay for every step's calls again.
    size = math.ceil(len(labels) / max(round(len(labels) / size), 1))
    blocks = [slice(first, first + size) for first in range(0, len(labels), size)]
    return torch.cat(
        [_narrowing(rows.select(at), *take_rows((labels, low, high, start), at), bias) for at in blocks]
    )


def _narrowing(rows: Rows, labels: Tensor, low: Tensor, high: Tensor, start: Tensor, bias: bool) -> Tensor:
    """Steps on all rows, and then on those that have become support or are nearest to it."""
    # A guess needs no more precision than the rows have. It is made feasible again at the end.
    exact = low, high
    labels, low, high, current = (own.to(rows.own.dtype) for own in (labels, low, high, start))
    current, slope = _ascend(rows, labels, low, high, current, bias, WIDE_STEPS)
    nearness = (labels * slope).masked_fill(low == high, -torch.inf).masked_fill(current != 0, torch.inf)
    count = max(int((current != 0).sum(1).max()), 1)
    index = nearness.topk(count, sorted=False).indices
    near = Rows.of(rows.take(torch.arange(len(index), device=index.device), index))
    labels, low, high, current = (own.gather(1, index) for own in (labels, low, high, current))
    current, _ = _ascend(near, labels, low, high, current, bias, NARROW_STEPS)
    least, most = (own.gather(1, index) for own in exact)
    current = torch.where(
        current >= high, most, torch.where(current <= low, least, current.clamp(least, most))
    )
    return torch.zeros_like(start).scatter_(1, index, _balance(current) if bias else current)


def _ascend(
    rows: Rows, labels: Tensor, low: Tensor, high: Tensor, current: Tensor, bias: bool, steps: int
) -> tuple[Tensor, Tensor]:
    """The best iterate [A, N], and the last slope of the Lagrangian."""
    slope, support = labels - rows.gram_times(current), current != 0
    shift = (slope * support).sum(1, keepdim=True) / support.sum(1, keepdim=True).clamp(min=1) * bias
    length = _step_length(current, labels - slope, torch.ones_like(shift))
    best, best_value = current, (current * (labels + slope)).sum(1, keepdim=True)
    for _ in range(steps):
        aim = current.addcmul(length, slope - shift)
        for _ in range(2 * bias):
            # Newton's method on the multiplier of sum(beta) = 0, which changes little from step to step.
            clamped = aim.clamp(low, high)
            excess = clamped.sum(1, keepdim=True) / ((clamped == aim).sum(1, keepdim=True) + 1)
            aim, shift = aim - excess, shift + excess / length
        moved = aim.clamp(low, high)
        new_slope = labels - rows.gram_times(moved)
        length = _step_length(moved - current, slope - new_slope, length)
        current, slope = moved, new_slope
        value = (current * (labels + slope - 2 * shift)).sum(1, keepdim=True)
        best, best_value = torch.where(value > best_value, current, best), value.fmax(best_value)
    return best, slope - shift


def _step_length(step: Tensor, curved: Tensor, otherwise: Tensor) -> Tensor:
    curvature = (step * curved).sum(1, keepdim=True)
    return torch.where(curvature > 0, step.square().sum(1, keepdim=True) / curvature, otherwise)


def _balance(coefficients: Tensor) -> Tensor:
    """Make the coefficients sum to zero by lowering those of the heavier class, the smallest first."""
    excess = coefficients.sum(1, keepdim=True)
    sizes, order = (coefficients * excess.sign()).clamp(min=0).sort(1)
    cuts = (excess.abs() - (sizes.cumsum(1) - sizes)).clamp(min=0).minimum(sizes)
    return coefficients.scatter_add(1, order, -cuts * excess.sign())
