"""A pure function of an engine, compiled ahead of time by torch's AOTInductor and kept on disk.

The number of targets and of pixels stay open, so one build serves every video. It is found again by a digest
of all that went into it: settings, weights, source code, torch's version and the processor.
"""

import hashlib
import inspect
import logging
import os
import platform
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gazesim.data.frames import Frames
from gazesim.files.store import replacing
from gazesim.records import leaves, map_tensors, take_rows, with_leaves
from gazesim.settings import describe

# Tracing changes torch's global state, so threads take turns.
_tracing = Lock()
aten, _library = torch.ops.aten, torch.library.Library("gazesim", "FRAGMENT")


def _opaque(operator: Any) -> Any:
    """The same operator under a name that the compiler does not know, and so calls as it is."""
    name, schema = operator.name().removeprefix("aten::"), str(operator._schema).removeprefix("aten::")
    _library.define(schema)
    for key in ("CPU", "Meta"):
        _library.impl(name, operator, key)
    return getattr(torch.ops.gazesim, name).default


# For a CPU the compiler writes scalar loops for these, which take 2 to 70 times as long as torch's own.
KEPT = {own.default: _opaque(own.default) for own in (aten.grid_sampler, aten.erfinv, aten.index_select)}


class Compiled:
    """Stands in for the method `name` of `engine`, whose arguments are records like those of `example`.

    The second is `Frames`. Every tensor but their pixels, and every tensor returned, has a row a target.
    """

    def __init__(self, engine: nn.Module, name: str, example: tuple[Any, ...]) -> None:
        flat = Flat(engine, name, example)
        path = cache_folder() / f"{name}-{digest(flat)}.pt2"
        with _tracing:
            if not path.exists():
                _build(flat, path)
        # `torch._inductor.aoti_load_package` wraps this, but imports the whole compiler, which takes seconds.
        device = flat.inputs[0].device
        index = -1 if device.index is None else device.index
        self._package = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, index)
        self._like, self._sources = map_tensors(lambda _: torch.empty(0), flat.output), flat.sources

    def __call__(self, *arguments: Any) -> Any:
        inputs = leaves(arguments)
        fresh = iter(self._package.run([*map(_aligned, inputs)]))
        return with_leaves(self._like, [next(fresh) if at is None else inputs[at] for at in self._sources])


def _aligned(tensor: Tensor) -> Tensor:
    """Contiguous and, as a build for CUDA expects, at an address that 16 divides."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.is_cuda and tensor.data_ptr() % 16 else tensor


class Flat(nn.Module):
    """The method as a function of plain tensors, which leaves out those that it would return unchanged."""

    def __init__(self, engine: nn.Module, name: str, example: tuple[Any, ...]) -> None:
        super().__init__()
        self.engine, self.name = engine, name
        # Tracing takes a size of 1 for a constant, and a tensor that occurs twice for one.
        rows = torch.zeros_like(example[1].start[:1]).repeat(7)
        parts = [own.take(rows) if isinstance(own, Frames) else take_rows(own, rows) for own in example]
        self.example = map_tensors(lambda own: own.clone(memory_format=torch.contiguous_format), tuple(parts))
        self.inputs = leaves(self.example)
        self.output = getattr(engine, name)(*self.example)
        places = {id(tensor): at for at, tensor in enumerate(self.inputs)}
        self.sources = [places.get(id(tensor)) for tensor in leaves(self.output)]

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        outputs = leaves(getattr(self.engine, self.name)(*with_leaves(self.example, inputs)))
        return [own.contiguous() for own, at in zip(outputs, self.sources, strict=True) if at is None]

    def export(self) -> "torch.export.ExportedProgram":
        """The graph, for any number of targets and of pixels."""
        targets, pixels = torch.export.Dim("targets", min=1), torch.export.Dim("pixels", min=1)
        shapes = [{0: pixels if own is self.example[1].pixels else targets} for own in self.inputs]
        program = torch.export.export(self, (self.inputs,), dynamic_shapes=(shapes,), strict=False)
        for node in program.graph.nodes if self.inputs[0].is_cpu else ():
            node.target = KEPT.get(node.target, node.target)
        program.graph_module.recompile()
        return program


def cache_folder() -> Path:
    """Where builds are kept. Any of them may be deleted."""
    return Path(torch.hub.get_dir(), "gazesim", "compiled")


def _build(flat: Flat, path: Path) -> None:
    if not any(map(shutil.which, [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++", "cl"])):
        raise RuntimeError("there is no C++ compiler: install g++, or name one in CXX")
    from torch._inductor import aoti_compile_and_package

    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"memory_planning": True}
    with replacing(path) as temporary, _quietly(), torch.random.fork_rng([]):
        aoti_compile_and_package(flat.export(), package_path=str(temporary), inductor_configs=options)


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the compiler's remarks, on which users cannot act."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def digest(flat: Flat) -> str:
    """A name for the build of `flat` on this machine."""
    device, package = flat.inputs[0].device, Path(__file__).parent.parent
    machine = (
        torch.cuda.get_device_capability(device)
        if device.type == "cuda"
        else (np.show_config(mode="dicts").get("SIMD Extensions"), torch.get_num_threads())
    )
    layout = [(own.shape[1:], own.dtype) for own in flat.inputs]
    facts = (
        torch.__version__,
        platform.system(),
        platform.machine(),
        machine,
        layout,
        describe(flat.engine, sources=False),
    )
    summary = hashlib.sha256(repr(facts).encode())
    for tensor in (*flat.parameters(), *flat.buffers()):
        summary.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
    for path in sorted(package.rglob("*.py")):
        summary.update(path.read_bytes())
    for part in flat.modules():
        if not type(part).__module__.startswith(("gazesim.", "torch.", "gpytorch.")):
            summary.update(inspect.getsource(inspect.getmodule(type(part)) or type(part)).encode())
    return summary.hexdigest()[:24]
