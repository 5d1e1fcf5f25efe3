"""Runs CUDA code without a GPU, and fails on whatever a CUDA graph could not replay."""

from contextlib import contextmanager

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _StayOnDevice(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        name = str(func)
        if name.startswith("prim."):
            return result
        assert "_linalg_check_errors" not in name, "a linalg error check reads from the host"
        assert "lift_fresh" not in name, "a tensor made from Python numbers is an upload"
        assert torch.Tag.nondeterministic_seeded not in func.tags, f"{name} draws random numbers"
        for leaf in tree_leaves((args, kwargs, result)):
            if isinstance(leaf, torch.Tensor) and leaf.ndim:
                assert leaf.device.type == "cuda", f"{name} touches a tensor on {leaf.device}"
        return result


def on_fake_cuda(tensor):
    """A CUDA tensor of the same shape and type. Call it inside `fake_cuda`."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")


@contextmanager
def fake_cuda(*modules):
    """Fake tensors, with the parameters and buffers of `modules` moved to CUDA for good."""
    with FakeTensorMode(), torch.no_grad():
        try:
            torch.empty(2, 3, device="cuda").T.contiguous()
        except RuntimeError:
            pytest.skip("this torch needs a driver even for fake CUDA tensors")
        for part in {part for module in modules for part in module.modules()}:
            for tensors in (part._parameters, part._buffers):
                tensors.update({name: on_fake_cuda(t) for name, t in tensors.items() if t is not None})
        yield


def no_host_work():
    """Inside `fake_cuda`: fails on a host read, a CPU tensor, an upload or a random draw."""
    return _StayOnDevice()
