"""Sharing work between the processes that torchrun starts. Without torchrun, one does it all."""

import atexit
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from gazesim.devices import resolve_device
from gazesim.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def is_main() -> bool:
    """Whether this is the process that writes and prints the results."""
    return int(os.environ.get("RANK", 0)) == 0 or _count() == 1


def own_device(device: torch.device) -> torch.device:
    """`device`, with a plain "cuda" turned into this process's GPU."""
    if device.type == "cuda" and device.index is None and _count() > 1:
        return resolve_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
    return device


def join_processes(backend: str = "gloo") -> None:
    """Wait for the other processes and join them. The group lasts through all the runs of a sweep."""
    if _count() > 1 and not distributed.is_initialized():
        # One process may finish its share hours before another. torchrun ends them all if one dies.
        distributed.init_process_group(backend, timeout=timedelta(days=30))
        atexit.register(_leave)


def map_shared(work: Callable[[list[Item]], Sequence[Result]], items: Sequence[Item]) -> list[Result]:
    """The result for each of `items`, in order, in every process.

    Each process calls `work` once on its share, unless that is empty, and returns one result per item.
    Keep tensors in the results on the CPU. An `InputError` in one process is raised in all.
    """
    count = _count()
    if count == 1:
        return list(work(list(items)))
    shares: list[Any] = [None] * count
    join_processes()
    mine = list(items[distributed.get_rank() :: count])
    try:
        outcome: list[Result] | InputError = list(work(mine)) if mine else []
    except InputError as error:
        outcome = error
    distributed.all_gather_object(shares, outcome)
    for share in shares:
        if isinstance(share, InputError):
            raise share
    return [shares[at % count][at // count] for at in range(len(items))]


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))
