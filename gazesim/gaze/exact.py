"""Bayesian optimisation as its libraries ship it: a stock GP, and any of BoTorch's acquisition functions.

It is for trying acquisition functions. Each search fits and optimises afresh for one target at a time, since
`optimize_acqf` takes no batch of models, so it costs far more than `BayesOpt`.
"""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import field
from inspect import signature
from typing import Any, NamedTuple

import botorch.acquisition
import torch
from botorch.acquisition import AcquisitionFunction
from botorch.exceptions import ModelFittingError
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

from gazesim.errors import InputError
from gazesim.gaze.base import GazePolicy, gaze_grid
from gazesim.gaze.memory import Memory
from gazesim.records import take_rows
from gazesim.settings import Part, setting

BOX = ((-1.0, -1.0), (1.0, 1.0))


class ExactState(NamedTuple):
    memory: Memory
    gaze: Tensor  # [B, 1, 2]: where the last search said to look
    searched: Tensor  # [B, 1, 1], bool: whether there has been one


class ExactBayesOpt(Part, GazePolicy[ExactState]):
    """Looks where `acquisition` is highest under BoTorch's `SingleTaskGP`, which is a GPyTorch `ExactGP`.

    An acquisition function that takes `best_f`, `X_baseline`, `X_observed`, `candidate_set` or `beta` is
    given them, unless `options` does.
    """

    acquisition: str | Callable[..., AcquisitionFunction] = setting(
        "UpperConfidenceBound", "A class of `botorch.acquisition` by name, or any function of `model`."
    )
    options: Mapping[str, Any] = field(default_factory=dict, metadata={"doc": "Its keyword arguments."})
    memory: int = setting(64, "The latest rewards that the GP is fitted to.", 2, 1024)
    warm_up: int = setting(5, "Random gazes before the first search.", 2)
    search_every: int = setting(3, "Frames between searches.", 1)
    restarts: int = setting(4, "Starting points of each search.", 1, 64)

    def setup(self) -> None:
        named = isinstance(self.acquisition, str)
        make = getattr(botorch.acquisition, str(self.acquisition), None) if named else self.acquisition
        if not callable(make):
            raise InputError(f"botorch.acquisition has no {self.acquisition}: try LogExpectedImprovement.")
        self._make = make
        gazes = gaze_grid(2).double()
        try:
            with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
                self._acquisition(SingleTaskGP(gazes, gazes[:, :1]), gazes)
        except TypeError as error:
            raise InputError(f"Cannot build the acquisition function with these options: {error}") from error

    def init(self, batch: int, device: torch.device) -> ExactState:
        gaze = torch.zeros(batch, 1, 2, device=device)
        return ExactState(Memory.empty(batch, self.memory, device), gaze, gaze[..., :1].bool())

    def select(self, state: ExactState, noise: Tensor, confidence: Tensor) -> Tensor:
        return torch.where(state.searched, state.gaze, 2 * noise.unsqueeze(1) - 1)

    def observe(self, state: ExactState, gazes: Tensor, rewards: Tensor) -> ExactState:
        return state._replace(memory=state.memory.replace_oldest(gazes, rewards))

    def maintain(self, state: ExactState, frame: int) -> ExactState:
        if frame % self.search_every:
            return state
        gaze, ready = state.gaze.clone(), state.memory.total >= self.warm_up
        for row in ready.nonzero()[:, 0].tolist():
            gaze[row] = self._with_model(state, row, frame, self._search)
        return ExactState(state.memory, gaze, ready.unsqueeze(2))

    def surface(self, state: ExactState, gazes: Tensor) -> Tensor:
        def mean(model: SingleTaskGP, _: Tensor) -> Tensor:
            return model.posterior(gazes.cpu().double()[:, None]).mean.flatten()

        values = gazes.new_zeros(len(state.gaze), len(gazes))
        for row in state.memory.total.nonzero()[:, 0].tolist():
            values[row] = self._with_model(state, row, 0, mean)
        return values

    def _with_model(
        self, state: ExactState, row: int, seed: int, use: Callable[[SingleTaskGP, Tensor], Tensor]
    ) -> Tensor:
        """`use` of one target's fitted GP and its gazes so far, on the CPU, which suits so small a GP."""
        memory = take_rows(state.memory, slice(row, row + 1)).latest(self.memory)
        # BoTorch draws from the global generator, and warns whenever a gaze repeats.
        with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            gazes, rewards = memory.gazes[0].cpu().double(), memory.rewards.T.cpu().double()
            with warnings.catch_warnings(action="ignore"):
                model = SingleTaskGP(
                    gazes, rewards, input_transform=Normalize(2, bounds=gazes.new_tensor(BOX))
                )
                with suppress(ModelFittingError):  # The priors' own hyperparameters then stand.
                    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
                return use(model, gazes).detach()

    def _search(self, model: SingleTaskGP, gazes: Tensor) -> Tensor:
        acquisition, box = self._acquisition(model, gazes), gazes.new_tensor(BOX)
        return optimize_acqf(acquisition, box, 1, self.restarts, 16 * self.restarts)[0]

    def _acquisition(self, model: SingleTaskGP, gazes: Tensor) -> AcquisitionFunction:
        usual = {
            "best_f": model.posterior(gazes).mean.max().detach(),
            "X_baseline": gazes,
            "X_observed": gazes,
            "candidate_set": gaze_grid(16).double(),
            "beta": 2.0,
        }
        wanted = signature(self._make).parameters
        needed = {
            name: usual[name]
            for name in usual
            if name in wanted and wanted[name].default is wanted[name].empty
        }
        return self._make(model=model, **(needed | dict(self.options)))
