"""Checks what a caller passed, and puts it in the solver's form."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gazesim.errors import InputError
from gazesim.svm.rows import Rows

DEFAULT_TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-8}
# Messages list at most this many problems.
LISTED = 8


class Problem(NamedTuple):
    """A checked batch. Padding has zero weight and finite rows."""

    rows: Rows
    labels: Tensor  # float64 [B, N]
    weights: Tensor  # float64 [B, N]
    cost: Tensor  # float64 [B, 1]
    bias: bool
    tol: float


def check_problem(
    x: Any, y: Any, cost: Any, bias: bool, mask: Any, sample_weight: Any, tol: float | None, shared: Any
) -> Problem:
    """The arguments of `fit_svm` as a `Problem`, or an `InputError` that names what is wrong with them."""
    x = as_tensor(x)
    if x.ndim != 3 or not x.shape[2] or x.is_complex():
        raise InputError(
            f"x must be real, of shape [B, N, D], not {list(x.shape)}. For one problem, pass x[None]."
        )
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    rows = as_rows("x", x, shared, dtype, x.device)
    shape = rows.shape[:2]
    labels = _per_row("y", y, shape, x.device).detach()
    real = (
        torch.ones_like(labels, dtype=torch.bool)
        if mask is None
        else _per_row("mask", mask, shape, x.device) != 0
    )
    weights, faults = real.double(), {}
    if sample_weight is not None:
        weights = _per_row("sample_weight", sample_weight, shape, x.device).masked_fill(~real, 0)
        faults["sample_weight must be finite and not negative"] = ~(weights.isfinite() & (weights >= 0)).all(
            1
        )
        real = weights > 0
    faults["y must hold only +1 and -1 (for 0 and 1, pass 2 * y - 1)"] = (real & (labels.abs() != 1)).any(1)
    both = (real & (labels > 0)).any(1) & (real & (labels < 0)).any(1)
    faults[
        "An SVM needs both classes, +1 and -1, among its real rows, but there is one class or none"
    ] = ~both
    cost = per_problem("cost", cost, len(x), x.device)
    refuse(faults | {"cost must be positive": cost[:, 0] == 0})
    if tol is not None and not tol > 0:
        raise InputError(f"tol must be positive, not {tol}.")
    labels = labels.masked_fill(~real, 1)
    return Problem(
        finite_rows("x", rows, real), labels, weights, cost, bool(bias), tol or DEFAULT_TOLERANCE[dtype]
    )


def as_tensor(value: Any, device: torch.device | None = None) -> Tensor:
    """`value` as a tensor. Arrays that torch cannot share, such as read-only or reversed ones, are copied."""
    if not isinstance(value, Tensor):
        value = torch.from_numpy(np.require(value, requirements=["C", "W"]))
    return value.to(device)


def as_rows(name: str, own: Tensor, shared: Any, dtype: torch.dtype, device: torch.device) -> Rows:
    """`own` [B, M, D] and the optional `shared` [S, D] as `Rows` of one type."""
    if shared is not None:
        shared = as_tensor(shared, device).to(dtype)
        if shared.ndim != 2 or shared.shape[1] != own.shape[2]:
            raise InputError(
                f"The shared rows of {name} must be [S, {own.shape[2]}], not {list(shared.shape)}."
            )
    return Rows.of(own.to(device, dtype), shared)


def finite_rows(name: str, rows: Rows, real: Tensor) -> Rows:
    """`rows` with any NaN in the padding cleared. NaN or infinity in a `real` [B, N] row is refused."""
    # A norm is one quick pass, and is finite only if every term is and the Gram matrix will not overflow.
    shared, own = rows.shared.detach().norm(), rows.own.detach().norm()
    if (shared + own).isfinite():
        return rows
    if not shared.isfinite():
        raise InputError(
            f"The shared rows of {name} hold NaN or infinite values, or values too large to square."
        )
    own = rows.own.masked_fill(~real[:, : rows.own.shape[1], None], 0)
    finite = own.detach().norm(dim=(1, 2)).isfinite()
    refuse({f"{name} holds NaN or infinite values, or values too large to square,": ~finite})
    return replace(rows, own=own)


def per_problem(name: str, value: Any, batch: int, device: torch.device) -> Tensor:
    """A finite, non-negative number, or one for each problem, as float64 [B, 1]."""
    if isinstance(value, int | float) and 0 <= value < math.inf:
        return torch.full((batch, 1), value, dtype=torch.float64, device=device)
    value = as_tensor(value, device).double()
    if value.numel() != 1 and value.shape != (batch,):
        raise InputError(f"{name} must be a number or of shape [{batch}], not {list(value.shape)}.")
    value = value.reshape(-1, 1).expand(batch, 1)
    refuse({f"{name} must be finite and not negative": ~(value.isfinite() & (value >= 0))[:, 0]})
    return value


def refuse(faults: Mapping[str, Tensor], error: type[InputError] = InputError) -> None:
    """Raise the first reason in `faults` that is true [B] of any problems, and name those."""
    if found := torch.stack([*faults.values()]).nonzero().tolist():
        reason, problems = [*faults][found[0][0]], [problem for at, problem in found if at == found[0][0]]
        listed = ", ".join(map(str, problems[:LISTED])) + ", ..." * (len(problems) > LISTED)
        raise error(f"{reason} in problem{'s' * (len(problems) > 1)} {listed} of the batch.")


def _per_row(name: str, value: Any, shape: tuple[int, int], device: torch.device) -> Tensor:
    value = as_tensor(value, device).double()
    if value.shape not in (shape, shape[1:]):
        raise InputError(
            f"{name} must have shape {list(shape)}, one value for each row, not {list(value.shape)}."
        )
    return value.expand(shape)
