"""What is written for the hardware, not the reader: memory budgets, and faster forms of plain formulas.

Each docstring names the plain form, and `tests/test_lowlevel.py` holds the function equal to it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear

# On a CPU, temporaries of a few megabytes stay in the cache and are recycled by the allocator, while large
# ones are mapped afresh each time: gathering 96 rows of 1,770 floats took ten times as long that way.
CPU_BLOCK_BYTES = 4 << 20
CPU_BATCH_BYTES = 128 << 20
# Of a GPU's free memory. The rest is headroom for temporaries, which run to a few times a caller's estimate.
GPU_SHARE = 1 / 8
# From this many multiplications a pair of matrices, the call for each costs nothing beside the product.
WORTH_A_CALL = 1 << 19
# oneDNN compiles a kernel for each new shape, in half a millisecond, so callers round sizes up to a multiple.
SHAPE_STEP = 8
# From this many rows, leaving out a quarter of a symmetric product repays the second call.
WORTH_HALVING = 112


def batch_size(bytes_each: int, device: torch.device) -> int:
    """How many items of `bytes_each` to hold at once: a share of a GPU's free memory, or a fixed amount."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        budget = int((torch.cuda.mem_get_info(device)[0] + cached) * GPU_SHARE)
    else:
        budget = CPU_BATCH_BYTES
    return max(budget // max(bytes_each, 1), 1)


def block_size(bytes_each: int, device: torch.device) -> int:
    """How many items to stream through one memory-bound operation: a cache's worth, or a batch on a GPU."""
    if device.type == "cuda":
        return batch_size(bytes_each, device)
    return max(CPU_BLOCK_BYTES * torch.get_num_threads() // max(bytes_each, 1), 1)


def upkeep_device(targets: int, device: torch.device, few: int = 16) -> torch.device:
    """Where to do an occasional job of hundreds of tiny operations, for so many `targets` on `device`.

    For a `few`, the CPU has finished it well before a GPU's kernels would all have been launched.
    """
    return torch.device("cpu") if targets <= few else device


def copy_each(destinations: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """`destination.copy_(source)` for each pair, which a GPU does in one kernel for each type."""
    pairs: dict[torch.dtype, list[tuple[Tensor, Tensor]]] = {}
    for pair in zip(destinations, sources, strict=True):
        pairs.setdefault(pair[0].dtype, []).append(pair)
    for alike in pairs.values():
        torch._foreach_copy_([into for into, _ in alike], [own for _, own in alike])


def orthonormal_rows(rows: Tensor) -> Tensor:
    """`qr(rows.mT).Q.mT` of [B, R, D], up to signs. A row that depends on those before it may give zeros.

    On a GPU torch factorises a batch one matrix at a time. Gram-Schmidt takes the batch a row at a time.
    """
    basis = rows[:, :0]
    for row in rows.split(1, 1):
        once = row - row @ basis.mT @ basis
        twice = once - once @ basis.mT @ basis
        # What loses half its length in the second pass was only rounding (Kahan's rule).
        before, length = (own.norm(dim=2, keepdim=True) for own in (once, twice))
        basis = torch.cat([basis, torch.where(length > before / 2, twice / length, 0)], 1)
    return basis


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether products are known to be faster in bfloat16 than in float32 on `device`."""
    supported = _onednn("_is_mkldnn_bf16_supported")
    return device.type == "cuda" or bool(supported and supported())


def row_products(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.mT` [B, M, K] of [B, M, D] and [B, K, D], without gradients.

    oneDNN, which torch also ships, does large ones where it is the faster.
    """
    left, right = left.detach(), right.detach()
    large = left[0].numel() * right.shape[1] >= WORTH_A_CALL
    if large and _suits_onednn(left) and (product := _onednn("_linear_pointwise")):
        return torch.stack([product(*pair, None, "none", [], "") for pair in zip(left, right, strict=True)])
    # This way round is twice as quick when `right` is a single row.
    return (right @ left.mT).mT


def write_gram(rows: Tensor, out: Tensor) -> None:
    """Write `rows @ rows.mT` of `rows` [B, K, D] to `out` [B, K, K]."""
    half = rows.shape[1] // 2 // SHAPE_STEP * SHAPE_STEP if rows.shape[1] >= WORTH_HALVING else 0
    out[:, half:] = lower = row_products(rows[:, half:], rows)
    if half:
        out[:, :half, half:] = lower[..., :half].mT
        out[:, :half, :half] = row_products(rows[:, :half], rows[:, :half])


def wide_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`linear(inputs, weight, bias)`, with gradients. A convolution takes large inputs to oneDNN."""
    large = not torch.compiler.is_compiling() and inputs.numel() * len(weight) >= 8 * WORTH_A_CALL
    if not (large and _suits_onednn(inputs)):
        return linear(inputs, weight, bias)
    # On one thread torch leaves fewer than 16 pictures to the slow matmul.
    rows = inputs.reshape(-1, inputs.shape[-1])
    count = next((count for count in range(16, 65) if len(rows) % count == 0), len(rows))
    images = rows.view(count, -1, 1, rows.shape[1]).permute(0, 3, 1, 2)
    return conv2d(images, weight[..., None, None], bias).permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


def three_quarters_power(values: Tensor) -> Tensor:
    """`values ** 0.75`, for values of 0 or more."""
    inverse_root = (values + 1e-12).rsqrt_()
    return inverse_root.rsqrt().div_(inverse_root)


def lerp_complex(start: Tensor, end: Tensor, share: Tensor | float) -> Tensor:
    """`start + share * (end - start)` for complex tensors and a real `share`."""
    share = share[..., None] if isinstance(share, Tensor) else share
    return torch.view_as_complex(torch.view_as_real(start).lerp(torch.view_as_real(end), share))


def cell_sums(images: Tensor, cell: int) -> Tensor:
    """`avg_pool2d(images, cell, divisor_override=1)` of [B, C, H, W], whose sides are multiples of `cell`."""
    return _add_up(_add_up(images, 2, cell), 3, cell)


def pooled_responses(images: Tensor, filters: Tensor, cell: int) -> tuple[Tensor, Tensor]:
    """`avg_pool2d(r, cell)` and `avg_pool2d(r.abs(), cell)` of `r = conv2d(images, filters)`.

    `images` is [B, 1, H, W] and `filters` [F, 1, h, w]. The responses stay channels-last, and one matrix
    product both adds up a cell's columns and puts the channels first.
    """
    count = len(filters)
    channels_last = filters.view(count, *filters.shape[2:], 1).permute(0, 3, 1, 2)
    responses = conv2d(images, channels_last).permute(0, 2, 3, 1)
    column_mean = torch.eye(count, device=images.device).div_(cell**2).repeat(images.shape[0], 1, cell)

    def pool(values: Tensor) -> Tensor:
        rows = _add_up(values, 1, cell)
        return (column_mean @ rows.reshape(rows.shape[0], -1, cell * count).mT).unflatten(
            2, (rows.shape[1], -1)
        )

    return pool(responses), pool(responses.abs_())


def _add_up(values: Tensor, axis: int, cell: int) -> Tensor:
    first, second, *rest = values.unflatten(axis, (-1, cell)).unbind(axis + 1)
    total = first + second
    for part in rest:
        total += part
    return total


def _suits_onednn(values: Tensor) -> bool:
    """On AMD processors with AVX-512, torch's float32 matmul uses half the vector width, and oneDNN all."""
    wide = values.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and values.dtype == torch.float32


def _onednn(name: str) -> Callable[..., Any] | None:
    """One of torch's private oneDNN operators, if this build has it. Every caller has a public way too."""
    return getattr(torch.ops.mkldnn, name, None) if torch.backends.mkldnn.is_available() else None
