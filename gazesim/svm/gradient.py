"""Gradients of a solved SVM, by implicit differentiation of its optimality conditions.

Near a solution each row stays free (F), at its cost (U) or at zero, and

    w + pull = X^T beta,    X_F w + b = y_F,    sum(beta) = 0,    beta_U = y_U cost_U,

where `pull` is the gradient of any further term of the objective. Given the gradients g_w and g_b, the
adjoint solves X_F X_F^T u + v = X_F g_w with sum(u) = g_b. With r = g_w - X_F^T u, the gradient of row i is
beta_i r - u_i w, that of a cost in U is y_i (x_i . r - v), and that of the pull is -r.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gazesim.lowlevel import SHAPE_STEP
from gazesim.svm.kernels import build_kernel
from gazesim.svm.rows import Rows, pack
from gazesim.svm.solver import Solution

# Passes that remove the ridge's damping from the adjoint.
REFINEMENTS = 4


def attach_gradients(
    solution: Solution, rows: Rows, costs: Tensor, pull: Tensor, bias: bool
) -> tuple[Tensor, Tensor]:
    """The solution's weight and bias, as functions of the rows, the costs [B, N] and a zero `pull` [B, D]."""
    # With no free row the bias is the midpoint of two rows' kinks, and moves with those.
    midpoint = ~solution.free.any(1, keepdim=True) & bias
    shares = torch.zeros_like(solution.coefficients).scatter_add_(
        1, solution.brackets, midpoint.double().expand(-1, 2) / 2
    )
    index, real = pack((solution.coefficients != 0) | solution.free | (shares > 0), 1, rows.dense)
    support = rows.take(torch.arange(len(index), device=index.device), index)
    coefficients, free, shares = (
        each.gather(1, index) * real for each in (solution.coefficients, solution.free, shares)
    )
    constants = (solution.weight, solution.bias, coefficients, free, shares)
    return _Optimum.apply(support, costs.gather(1, index), pull, bias, *constants)


class _Optimum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        support: Tensor,
        costs: Tensor,
        pull: Tensor,
        bias: bool,
        weight: Tensor,
        intercept: Tensor,
        *dual: Tensor,
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(support, costs, weight, *dual)
        ctx.bias = bias
        return weight.clone(), intercept.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weight_grad: Tensor, bias_grad: Tensor) -> tuple[Tensor | None, ...]:
        support, costs, weight, coefficients, free, shares = ctx.saved_tensors
        rows, problems = Rows.of(support), torch.arange(len(support), device=support.device)
        index, real = pack(free, SHAPE_STEP, rows.dense)
        kernel = build_kernel(rows, problems, index, real, ctx.bias)
        solve = kernel.factorise(real / kernel.ridge, ctx.bias, rows.dense)
        total = bias_grad[:, None] * ctx.bias
        # Starting from an even spread of the total leaves steps that sum to zero, as the centred kernel
        # needs.
        free_share = free.double() / free.sum(1, keepdim=True).clamp(min=1)
        adjoint = (shares + free_share) * total
        for left in reversed(range(REFINEMENTS + 1)):
            remainder = weight_grad - rows.combine(problems, adjoint)
            products = rows.scores(problems, remainder)
            products -= (products * free_share).sum(1, keepdim=True) * ctx.bias
            if left:
                step, _ = solve(products.gather(1, index), total - adjoint.sum(1, keepdim=True))
                adjoint.scatter_add_(1, index, step)
        left_factors = torch.stack([coefficients, -adjoint], 2).to(support.dtype)
        support_grad = left_factors @ torch.stack([remainder, weight], 1).to(support.dtype)
        at_cost = ~free & (coefficients.abs() > costs / 2)
        return support_grad, products * coefficients.sign() * at_cost, -remainder, *[None] * 6
