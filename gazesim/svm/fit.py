"""The linear SVM (Eq. 2 of Wolf and Levy, 2013) and SVM-minus (Eq. 1), batched and differentiable."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gazesim.errors import InputError
from gazesim.lowlevel import batch_size
from gazesim.records import map_tensors
from gazesim.svm.gradient import attach_gradients
from gazesim.svm.model import ConvergenceError, LinearSVM
from gazesim.svm.problem import (
    DEFAULT_TOLERANCE,
    Problem,
    as_rows,
    as_tensor,
    check_problem,
    finite_rows,
    per_problem,
    refuse,
)
from gazesim.svm.solver import solve
from gazesim.svm.whitening import Whitening

# The solver holds about this many float64 values for each row of a problem, and for each feature.
VALUES_PER_ROW = 24
# A spread this small beside the values themselves is float32 rounding, and not a signal to standardise.
NEGLIGIBLE = 1e-6
# Up to this many different integers are taken for categories without asking.
FEW_CATEGORIES = 10


def fit_svm(
    x: Tensor,
    y: Tensor,
    cost: float | Tensor = 1.0,
    bias: bool = True,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    tol: float | None = None,
    *,
    shared: Tensor | None = None,
) -> LinearSVM:
    """Fit B linear SVMs: minimise |w|^2 / 2 + cost * sum_i sample_weight_i * max(0, 1 - y_i (w . x_i + b)).

    Gradients reach `x`, `shared`, `cost` and `sample_weight`.

    Args:
        x: the rows [B, N, D]. Types other than float64 are solved as float32.
        y: +1 or -1 [B, N], or [N] for the same labels in every problem.
        cost: a positive number, or one for each problem [B].
        bias: libsvm's unpenalised intercept, or none as in the paper.
        mask: true for real rows [B, N]. The others may hold anything.
        sample_weight: [B, N]. A weight of k acts like k copies of the row.
        tol: the relative duality gap to reach; 1e-4 in float32 and 1e-8 in float64.
        shared: rows [S, D] that follow `x` in every problem without being copied. `y`, `mask` and
            `sample_weight` are then [B, N + S].

    Raises:
        InputError: for a bad argument, naming the problems it concerns.
        ConvergenceError: if a problem does not reach `tol`.
    """
    return _fit(check_problem(x, y, cost, bias, mask, sample_weight, tol, shared))


def fit_svm_minus(
    x: Tensor,
    y: Tensor,
    privileged: Tensor,
    lambda_pos: float | Tensor = 1.0,
    lambda_neg: float | Tensor = 1.0,
    cost: float | Tensor = 1.0,
    bias: bool = True,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    tol: float | None = None,
    *,
    shared: Tensor | None = None,
    shared_privileged: Tensor | None = None,
    categorical: bool | None = None,
) -> LinearSVM:
    """Fit B SVMs whose decision values, within each class, do not covary with a nuisance.

    This adds lambda_pos (w . X_p c_p)^2 / 2 and lambda_neg (w . X_n c_n)^2 / 2 to `fit_svm`'s objective,
    where c holds the confidences of a class-balanced SVM on `privileged`, standardised within each class. A
    class in which they do not vary adds no term. Gradients also reach the lambdas and a continuous
    `privileged`.

    Args:
        privileged: the nuisance [B, N, P]; or integer categories [B, N], each of which gets its own pair of
            terms, with its indicator in place of the confidences.
        lambda_pos, lambda_neg: numbers that are not negative, or one for each problem [B].
        shared_privileged: the nuisance of the `shared` rows, [S, P] or [S].
        categorical: whether a nuisance [B, N] names categories or measures something. By default integers are
            categories, and are refused if there are so many that their terms would leave little of `x`.

    The other arguments are those of `fit_svm`.
    """
    problem = check_problem(x, y, cost, bias, mask, sample_weight, tol, shared)
    device = problem.labels.device
    lambdas = [
        per_problem(name, value, len(problem.labels), device)
        for name, value in (("lambda_pos", lambda_pos), ("lambda_neg", lambda_neg))
    ]
    with torch.autocast(device.type, enabled=False):
        signals = _nuisance_signals(problem, as_tensor(privileged, device), shared_privileged, categorical)
        contrasts = [_contrast(signals, problem.weights * (problem.labels == label)) for label in (1, -1)]
        directions = problem.rows.weighted_sums(torch.cat(contrasts, 1)).double()
    return _fit(problem, (directions, torch.cat(lambdas, 1).repeat_interleave(signals.shape[1], dim=1)))


def _nuisance_signals(problem: Problem, privileged: Tensor, shared: Any, categorical: bool | None) -> Tensor:
    """What the decision values should not covary with [B, R, N]: confidences, or category indicators."""
    (batch, count, _), own_count = problem.rows.shape, problem.rows.own.shape[1]
    device, real = privileged.device, problem.weights > 0
    shared = privileged.new_empty(0, *privileged.shape[2:]) if shared is None else as_tensor(shared, device)
    if privileged.shape[:2] != (batch, own_count) or privileged.ndim > 3 or len(shared) != count - own_count:
        raise InputError(
            f"privileged must be [{batch}, {own_count}, P], or integer categories [{batch}, {own_count}], "
            f"with {count - own_count} rows of shared_privileged; got {list(privileged.shape)} "
            f"and {len(shared)}."
        )
    if privileged.ndim == 2:
        if categorical or (categorical is None and not privileged.is_floating_point()):
            categories = torch.cat([privileged, shared.expand(batch, -1)], 1)
            kinds, features = categories[real].unique(), problem.rows.shape[2]
            # Each category takes two directions from the classifier.
            if categorical is None and len(kinds) > max(FEW_CATEGORIES, features / 16):
                raise InputError(
                    f"The nuisance has {len(kinds)} different integers, for {features} features. If they "
                    "measure something, as an age does, pass them as floats. If they are categories, pass "
                    "categorical=True."
                )
            return (categories[:, None] == kinds[:, None]).double()
        privileged, shared = privileged[..., None], shared[..., None]
    rows = finite_rows("privileged", as_rows("privileged", privileged, shared, torch.float64, device), real)
    classes = torch.stack([problem.weights * (problem.labels == label) for label in (1, -1)], 1)
    shares = classes / classes.sum(2, keepdim=True)
    balanced = shares.sum(1) * problem.weights.sum(1, keepdim=True) / 2
    tol = max(DEFAULT_TOLERANCE[torch.float64], problem.tol / 100)
    weight = _fit(problem._replace(rows=rows, weights=balanced, tol=tol)).weight
    confidences = torch.cat([weight[:, None] @ rows.own.mT, (weight @ rows.shared.T)[:, None]], 2)
    # A balanced SVM has w = 0 just when the class means coincide. Its confidences are then only solver noise.
    means = rows.weighted_sums(shares).detach()
    squares = torch.cat(
        [rows.own.detach().square().sum(2), rows.shared.detach().square().sum(1).expand(batch, -1)], 1
    )
    size = (squares * shares.detach().mean(1)).sum(1).sqrt()
    return confidences * ((means[:, 0] - means[:, 1]).norm(dim=1) > NEGLIGIBLE * size)[:, None, None]


def _contrast(signals: Tensor, weights: Tensor) -> Tensor:
    """The paper's c for the class with `weights` [B, N]. It sums to zero, so the rows need no centring."""
    shares = (weights / weights.sum(1, keepdim=True))[:, None]
    mean = (signals * shares).sum(2, keepdim=True)
    variance = ((signals - mean).square() * shares).sum(2, keepdim=True)
    varies = variance > (NEGLIGIBLE * mean).square()
    return (signals - mean) * weights[:, None] * varies * torch.where(varies, variance, 1).rsqrt()


def _fit(problem: Problem, penalty: tuple[Tensor, Tensor] | None = None) -> LinearSVM:
    """Solve `problem`, with the penalty sum_r strengths_r (w . directions_r)^2 / 2 if one is given."""
    rows, labels, weights, cost, bias, tol = problem
    batch, count, features = rows.shape
    costs, dtype = cost * weights, rows.own.dtype
    if not batch:
        return LinearSVM(*(rows.own.new_zeros(0, *shape) for shape in ([features], [], [], [count])))
    with torch.autocast(labels.device.type, enabled=False):
        with torch.no_grad():
            rows = replace(rows, whitening=Whitening.of(*penalty)) if penalty else rows
            size = batch_size(8 * VALUES_PER_ROW * (count + features), labels.device)
            parts = [slice(start, start + size) for start in range(0, batch, size)]
            solutions = [solve(rows.select(part), labels[part], costs[part], bias, tol) for part in parts]
            solution = map_tensors(lambda *pieces: torch.cat(pieces), *solutions)
        if not (worst := float(solution.gap.max())) <= tol:
            reason = (
                f"The SVM did not converge: rescale x, lower the cost or raise tol. The duality gap "
                f"is {worst:.1e}, above tol={tol:g},"
            )
            refuse({reason: ~(solution.gap <= tol)}, ConvergenceError)

        weight, intercept = solution.weight, solution.bias
        inputs = (rows.own, rows.shared, costs, *(penalty or ()))
        if torch.is_grad_enabled() and any(each.requires_grad for each in inputs):
            pull = torch.zeros_like(weight)
            if penalty and rows.whitening:
                # The whitening is a constant; the penalty's gradient enters as a change in the objective.
                directions, strengths = penalty
                products = rows.whitening.restore(weight)[:, None] @ directions.mT
                pull = rows.whitening.apply(products * strengths[:, None] @ directions)[:, 0]
            weight, intercept = attach_gradients(solution, rows, costs, pull, bias)
        weight = rows.whitening.restore(weight) if rows.whitening else weight
    return LinearSVM(
        *(each.to(dtype) for each in (weight, intercept, solution.gap, solution.coefficients.abs()))
    )
