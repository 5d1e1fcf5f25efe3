"""Batched products of rows with rows, which is where the SVM and the similarities spend their time."""

import torch
from torch import Tensor

# From this many multiplications a pair of matrices, the call for each costs nothing beside the product.
WORTH_A_CALL = 1 << 21
# oneDNN compiles a kernel for each new shape, in half a millisecond, so callers round sizes up to a multiple.
SHAPE_STEP = 8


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
    return left @ right.mT
