"""How many problems, clips or queries to work on at once, so that a batch of any size fits in memory."""

import torch

# On a CPU, temporaries of a few megabytes stay in the cache and are recycled by the allocator, while large
# ones are mapped afresh each time: gathering 96 rows of 1,770 floats took ten times as long that way.
CPU_BLOCK_BYTES = 4 << 20
CPU_BATCH_BYTES = 128 << 20
# Of a GPU's free memory. The rest is headroom for temporaries, which run to a few times a caller's estimate.
GPU_SHARE = 1 / 8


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
