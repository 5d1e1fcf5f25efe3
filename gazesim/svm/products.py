"""Batched products of rows with rows, which is where the SVM and the similarities spend their time."""

import torch
from torch import Tensor

# From this many multiplications a pair of matrices, the call for each costs nothing beside the product.
WORTH_A_CALL = 1 << 19
# oneDNN compiles a kernel for each new shape, in half a millisecond, so callers round sizes up to a multiple.
SHAPE_STEP = 8
# From this many rows, leaving out a quarter of a symmetric product repays the second call.
WORTH_HALVING = 112


def row_products(left: Tensor, right: Tensor) -> Tensor:
    """`left` [B, M, D] times the transpose of `right` [B, K, D], as [B, M, K], without gradients.

    On AMD processors torch's float32 matmul uses half the vector width, and oneDNN, which torch also ships,
    runs at twice its speed.
    """
    left, right = left.detach(), right.detach()
    large = left[0].numel() * right.shape[1] >= WORTH_A_CALL
    if large and left.is_cpu and left.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        linear = torch.ops.mkldnn._linear_pointwise
        return torch.stack([linear(*pair, None, "none", [], "") for pair in zip(left, right, strict=True)])
    # This way round is twice as quick when `right` is a single row.
    return (right @ left.mT).mT


def write_gram(rows: Tensor, out: Tensor) -> None:
    """Write the products of `rows` [B, K, D] with themselves to `out` [B, K, K]."""
    half = rows.shape[1] // 2 // SHAPE_STEP * SHAPE_STEP if rows.shape[1] >= WORTH_HALVING else 0
    out[:, half:] = lower = row_products(rows[:, half:], rows)
    if half:
        out[:, :half, half:] = lower[..., :half].mT
        out[:, :half, :half] = row_products(rows[:, :half], rows[:, :half])
