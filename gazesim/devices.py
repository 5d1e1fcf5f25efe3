"""Choosing the device that a user named, and the precision to work in."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch

from gazesim.errors import InputError, cause

Function = TypeVar("Function", bound=Callable[..., Any])


def resolve_device(device: str | torch.device = "cpu") -> torch.device:
    """The named device, checked to work. `"auto"` is CUDA where a GPU works, otherwise the CPU."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() and not _fault(torch.device("cuda")) else "cpu"
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {device!r}: use cpu, cuda, cuda:N or auto.")
    if chosen.type == "cuda" and (chosen.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"device={device} needs a GPU, and torch finds {count} here: use device=cpu.")
    if chosen.type == "cuda" and (fault := _fault(chosen)):
        raise InputError(f"This torch cannot run on device={device} ({fault}): use device=cpu.")
    return chosen


def device_name(device: torch.device) -> str:
    """`device` in words."""
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "the CPU"


def _fault(device: torch.device) -> str:
    """Why `device` runs no kernel, if it does not: torch lists cards that it has no code for."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return cause(error)
    return ""


def in_float32(function: Function) -> Function:
    """`function`, with autocast off and new tensors in float32, whatever the caller's own networks need."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        default, autocast = torch.get_default_dtype(), [*filter(torch.is_autocast_enabled, ("cpu", "cuda"))]
        try:
            if default != torch.float32:
                torch.set_default_dtype(torch.float32)
            for device in autocast:
                torch.set_autocast_enabled(device, False)
            return function(*arguments, **options)
        finally:
            if default != torch.float32:
                torch.set_default_dtype(default)
            for device in autocast:
                torch.set_autocast_enabled(device, True)

    return cast(Function, call)
