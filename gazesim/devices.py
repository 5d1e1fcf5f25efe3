"""Choosing the device that a user named."""

import torch

from gazesim.errors import InputError


def resolve_device(device: str | torch.device = "cpu") -> torch.device:
    """The named device, checked to exist. `"auto"` is CUDA where there is a GPU, otherwise the CPU."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {device!r}: use cpu, cuda, cuda:N or auto.")
    if chosen.type == "cuda" and (chosen.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"device={device} needs a GPU, and torch finds {count} here: use device=cpu.")
    return chosen
