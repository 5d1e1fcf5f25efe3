"""Persistent contrastive divergence as a Lightning module, for either RBM.

A step's batch and noise depend only on the seed and the step's number. So a resumed run repeats an unbroken
one, and several processes, which each take a share of the batch, compute the update of one process.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from gazesim.appearance.rbm import RBM, FactoredRBM
from gazesim.errors import InputError

# These are the values of Ranzato, Krizhevsky and Hinton (2010), as their later code trains the model.
TARGET_REJECTION = 0.1
STEP_SIZE_FACTOR = 1.01
STEP_SIZE_RANGE = (0.001, 0.25)
POOLING_RATE_SHARE = 0.01


@dataclass(frozen=True)
class Recipe:
    """How to train. `Recipe.of(rbm)` has each machine's defaults."""

    steps: int
    batch_size: int
    rate: float
    momentum: float
    weight_decay: float

    @staticmethod
    def of(rbm: RBM, **changes: float | None) -> "Recipe":
        """The usual recipe for `rbm`, with the `changes` that are not None."""
        # The binary machine's are those of the gaze paper's code.
        usual = (4000, 128, 0.5, 0.0, 0.0) if isinstance(rbm, FactoredRBM) else (3000, 100, 0.1, 0.3, 1e-3)
        values: dict[str, Any] = vars(Recipe(*usual)) | {
            name: value for name, value in changes.items() if value is not None
        }
        for name, value in values.items():
            whole = name in ("steps", "batch_size")
            if not isinstance(value, int if whole else int | float) or not value >= whole:
                wanted = "a whole number above 0" if whole else "a number, 0 or more"
                raise InputError(f"{name} must be {wanted}, not {value!r}.")
        return Recipe(**values)


class ContrastiveDivergence(LightningModule):
    """Lowers the free energy of `inputs` [N, D] and raises that of persistent Markov chains.

    Its batches are step numbers. A resumed run needs its state dict and the optimiser's momentum.
    """

    chains: Tensor
    visible: Tensor
    steps_done: Tensor

    def __init__(self, rbm: RBM, inputs: Tensor, recipe: Recipe, seed: int = 0, log_every: int = 20) -> None:
        super().__init__()
        self.rbm, self.recipe, self.seed, self.log_every = rbm, recipe, seed, log_every
        self.register_buffer("visible", rbm.visible(inputs).detach(), persistent=False)
        self.register_buffer("chains", self.visible[self._draw_rows(self._generator(-1))])
        self.register_buffer("steps_done", torch.tensor(0))
        slow = ("pooling", "hidden_bias") if isinstance(rbm, FactoredRBM) else ()
        groups = [
            {
                "params": [value],
                "lr": recipe.rate * (POOLING_RATE_SHARE if name in slow else 1),
                "weight_decay": recipe.weight_decay * (value.ndim > 1),
            }
            for name, value in rbm.named_parameters()
        ]
        self.optimiser = torch.optim.SGD(groups, momentum=recipe.momentum)
        self._rates = [group["lr"] for group in self.optimiser.param_groups]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimiser

    def logs_at(self, step: int) -> bool:
        """Whether `step`, counted from 0, logs its metrics."""
        return (step + 1) % self.log_every == 0 or step + 1 == self.recipe.steps

    def training_step(self, step: int) -> Tensor:
        generator = self._generator(step)
        rows = self._draw_rows(generator).to(self.device)
        noise = self.rbm.noise(len(rows), generator).to(self.device)
        share = len(rows) // self.trainer.world_size
        own = slice(self.global_rank * share, (self.global_rank + 1) * share)
        with torch.no_grad():
            negatives = self.rbm.transition(self.chains[own], noise[own])
            if self.logs_at(step):
                self._log_metrics(step, self.visible[rows[own]], self.chains[own], negatives)
            self._keep_chains(self.all_gather(negatives).view_as(self.chains))  # type: ignore[union-attr]
        # The rate falls to zero over the second half, which settles the noise of the chains.
        for group, rate in zip(self.optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * min(1.0, 2 * (1 - step / self.recipe.steps))
        data, model = self.rbm.expected_energy(torch.stack([self.visible[rows[own]], negatives])).mean(-1)
        return data - model

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Pooling is learned only in the second half, once the filters have a shape.
        if isinstance(self.rbm, FactoredRBM) and self.rbm.pooling.grad is not None:
            self.rbm.pooling.grad.mul_(2 * self.steps_done >= self.recipe.steps)

    def optimizer_step(self, *arguments: object, **keywords: object) -> None:
        super().optimizer_step(*arguments, **keywords)  # type: ignore[arg-type]
        if isinstance(self.rbm, FactoredRBM):
            self.rbm.constrain()
        self.steps_done += 1

    def _log_metrics(self, step: int, data: Tensor, chains: Tensor, moved: Tensor) -> None:
        metrics = {
            "data_free_energy": self.rbm.free_energy(data).mean(),
            "chain_free_energy": self.rbm.free_energy(moved).mean(),
            "hidden_activity": self.rbm.hidden_input(data).sigmoid().mean(),
            "chain_movement": (moved - chains).square().mean().sqrt(),
            "step": data.new_tensor(step + 1),  # Lightning's own count restarts when a run resumes.
        }
        self.log_dict(metrics, batch_size=len(data), sync_dist=True, logger=bool(self.trainer.loggers))

    def _keep_chains(self, moved: Tensor) -> None:
        if isinstance(self.rbm, FactoredRBM):
            rejection = (moved == self.chains).all(-1).float().mean()
            factor = torch.where(rejection < TARGET_REJECTION, STEP_SIZE_FACTOR, 1 / STEP_SIZE_FACTOR)
            self.rbm.step_size.mul_(factor).clamp_(*STEP_SIZE_RANGE)
        self.chains.copy_(moved)

    def _generator(self, step: int) -> torch.Generator:
        # On the CPU whatever the device, so that every device sees the same numbers.
        entropy = np.random.SeedSequence([self.seed % 2**64, step + 1]).generate_state(1)
        return torch.Generator().manual_seed(int(entropy[0]))

    def _draw_rows(self, generator: torch.Generator) -> Tensor:
        return torch.randint(len(self.visible), (self.recipe.batch_size,), generator=generator)
