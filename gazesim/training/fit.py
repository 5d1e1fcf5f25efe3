"""Runs Lightning on an RBM, on one device or several, with checkpoints."""

import logging
import os
import signal
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor

from gazesim.appearance.rbm import RBM, FactoredRBM
from gazesim.devices import resolve_device
from gazesim.errors import InputError
from gazesim.files.store import load_tensors, save_tensors
from gazesim.training.history import History
from gazesim.training.module import ContrastiveDivergence, Recipe

Machine = TypeVar("Machine", bound=RBM)
KIND = "training checkpoint"


def fit_rbm(
    rbm: Machine,
    inputs: Tensor,
    *,
    seed: int = 0,
    device: str | torch.device = "cpu",
    checkpoint: Path | None = None,
    checkpoint_every: int = 500,
    resume: bool = False,
    progress: Callable[[range], Iterable[int]] = iter,
    history: History | None = None,
    logger: Logger | None = None,
    **recipe: float | None,
) -> Machine:
    """Train `rbm` in place on `inputs` [N, D], whitening included, and return it on the CPU.

    `recipe` changes fields of `Recipe`: steps, batch_size, rate, momentum, weight_decay. `checkpoint` names a
    file to keep up to date, which `resume` continues from. Under torchrun the processes share each batch.
    The metrics go to `history`, and to any Lightning `logger`.
    """
    inputs = _checked(inputs, rbm)
    if isinstance(rbm, FactoredRBM):
        rbm.fit_whitening(inputs)
    module = ContrastiveDivergence(rbm.cpu().requires_grad_(), inputs, Recipe.of(rbm, **recipe), seed)
    history = history or History()
    callbacks: list[Callback] = [history]
    if checkpoint is not None:
        callbacks.append(keeper := _Checkpoints(checkpoint, checkpoint_every, module, inputs, history))
        if resume:
            keeper.restore()
    steps = range(int(module.steps_done), module.recipe.steps)
    if steps:
        with _quiet_lightning(), torch.enable_grad():
            trainer = _trainer(resolve_device(device), callbacks, logger, module.log_every)
            if module.recipe.batch_size % trainer.world_size:
                raise InputError(f"The batch size must be a multiple of the {trainer.world_size} processes.")
            trainer.fit(module, _Steps(steps, progress))
    if not all(value.isfinite().all() for value in rbm.parameters()):
        raise InputError(f"Training diverged at rate={module.recipe.rate}: try a lower rate.")
    return rbm.cpu()


class _Steps:
    """The step numbers as Lightning's data loader."""

    def __init__(self, steps: range, progress: Callable[[range], Iterable[int]]) -> None:
        self.steps, self.progress = steps, progress

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[int]:
        yield from self.progress(self.steps)


class _Checkpoints(Callback):
    """Keeps one checkpoint up to date. Lightning's own are pickles, which can run code when opened."""

    def __init__(
        self, path: Path, every: int, module: ContrastiveDivergence, inputs: Tensor, history: History
    ) -> None:
        self.path, self.every, self.module, self.history = path, max(every, 1), module, history
        fingerprint = zlib.crc32(inputs.contiguous().numpy().data)
        self.settings = module.rbm.sizes | vars(module.recipe) | {"seed": module.seed, "data": fingerprint}

    def on_train_batch_end(self, trainer: Trainer, _: Any, loss: Any, step: int, index: int) -> None:
        due = (step + 1) % self.every == 0 or step + 1 == self.module.recipe.steps
        if due and trainer.is_global_zero:
            optimiser = self.module.optimiser.state_dict()["state"]
            momenta = {f"momentum.{number}": state["momentum_buffer"] for number, state in optimiser.items()}
            save_tensors(
                self.path,
                KIND,
                self.module.state_dict() | momenta,
                self.settings | {"history": self.history.rows},
            )

    def restore(self) -> None:
        tensors, settings = load_tensors(self.path, KIND)
        # More steps may be asked for, to carry on from a finished run.
        changed = [
            name for name in self.settings if name != "steps" and settings.get(name) != self.settings[name]
        ]
        if changed:
            raise InputError(f"Cannot resume: {self.path} was made with other {', '.join(changed)}.")
        for number, value in enumerate(self.module.rbm.parameters()):
            if (momentum := tensors.pop(f"momentum.{number}", None)) is not None:
                self.module.optimiser.state[value]["momentum_buffer"] = momentum
        self.module.load_state_dict(tensors)
        self.history.rows = settings.get("history", [])


def _trainer(
    device: torch.device, callbacks: list[Callback], logger: Logger | None, log_every: int
) -> Trainer:
    placement: dict[str, Any] = {"devices": [device.index or 0] if device.type == "cuda" else 1}
    # Lightning would otherwise take a Slurm job's other tasks for processes of this run.
    placement["plugins"] = [LightningEnvironment()]
    if (processes := int(os.environ.get("WORLD_SIZE", 1))) > 1:
        local = int(os.environ.get("LOCAL_WORLD_SIZE", processes))
        # Every process holds the same buffers already, and one of them is the whole data set.
        strategy = DDPStrategy(broadcast_buffers=False)
        placement = {"devices": local, "num_nodes": processes // local, "strategy": strategy}
    return Trainer(
        accelerator=device.type,
        max_epochs=1,
        callbacks=callbacks,
        logger=logger or False,
        log_every_n_steps=log_every,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
        **placement,
    )


def _checked(inputs: Tensor, rbm: RBM) -> Tensor:
    size = rbm.sizes["inputs"]
    if inputs.ndim != 2 or inputs.shape[1] != size or len(inputs) < 2:
        raise InputError(
            f"This RBM trains on inputs of shape [N, {size}] with N > 1, not {list(inputs.shape)}."
        )
    if not inputs.isfinite().all():
        raise InputError("The training inputs hold NaN or infinite values.")
    if not isinstance(rbm, FactoredRBM) and not (inputs.min() >= 0 and inputs.max() <= 1):
        raise InputError("A binary RBM trains on inputs from 0 to 1.")
    return inputs.detach().cpu().float()


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Without Lightning's banner and tips, and with Ctrl-C as the `KeyboardInterrupt` that it was."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels, on_interrupt = [logger.level for logger in loggers], signal.getsignal(signal.SIGINT)
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            # Lightning means to exit, and has switched Ctrl-C off.
            signal.signal(signal.SIGINT, on_interrupt)
            raise error.__context__ from None
        # After SIGTERM it exits without a code, which would pass for success.
        raise SystemExit(error.code or 128 + signal.SIGTERM) from error
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
