"""GP-UCB over a continuous gaze, at a fixed cost per frame.

Every few frames BoTorch finds the acquisition's peak in each region of the box. Those peaks are a shortlist,
and each frame takes the one whose bound is then highest. A reward at a shortlisted gaze updates their
joint posterior exactly, as a Kalman filter would, so the frames between searches need no kernel and no solve.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from gazesim.gaze.acquisition import maximise, region_probes
from gazesim.gaze.base import GazePolicy, gaze_grid, nearest
from gazesim.gaze.memory import Memory
from gazesim.gaze.process import LENGTH_RANGE, Posterior, RewardProcess
from gazesim.lowlevel import upkeep_device
from gazesim.records import map_tensors, to_device
from gazesim.settings import Part, revise, setting

DELTA = 0.001  # In the paper's schedule for beta.
DIGIT_HALF_WIDTH = 10  # The paper gives lengths in pixels, and a digit's box is 20 across.


class Shortlist(NamedTuple):
    """The Q gazes that BoTorch last found, and the posterior of their rewards at the coming frame."""

    gazes: Tensor  # [B, Q, 2]
    lift: Tensor  # [B, Q], the mean less the level
    covariance: Tensor  # [B, Q, Q]
    prior: Tensor  # [B, Q, Q], the covariance that drift returns to
    level: Tensor  # [B, 1]
    noise: Tensor  # [B, 1], sigma_n^2


class BayesOptState(NamedTuple):
    memory: Memory
    hyperparameters: Tensor  # [B, 4]
    shortlist: Shortlist


class BayesOpt(Part, GazePolicy[BayesOptState]):
    """Looks where m(a) + sqrt(beta) confidence^caution s(a) is highest: the paper's Eq. 4, mended.

    The defaults suit real video. Lengths are in half-boxes, the unit of a gaze.
    """

    kernel: Literal["squared_exponential", "matern52", "matern32"] = setting(
        "squared_exponential", "Or `matern52`, `matern32`."
    )
    length_scale: float = setting(0.7, "The centre of each length scale's Student-t prior.", *LENGTH_RANGE)
    prior_scale: float = setting(0.2, "That prior's scale.", strict=True)
    prior_freedom: float = setting(3.0, "Its degrees of freedom.", strict=True)
    beta: float | None = setting(2.0, "The weight of exploration; null for the paper's schedule.")
    drift: float = setting(0.1, "The share of the surface's variance that each frame renews.", 0, 0.999)
    caution: float = setting(1.0, "Exploration is multiplied by the track's confidence to this power.")
    learn_level: bool = setting(True, "Estimate a constant prior mean, which the paper fixes at 0.")
    extent: float = setting(1.0, "How far from the centre a gaze may go, on each axis.", 0.01, 1)
    memory: int = setting(32, "Rewards kept apart. Later ones replace the oldest, or are pooled.", 1, 1024)
    regions: int = setting(3, "The box is searched in this many regions along each side.", 1, 16)
    warm_up: int = setting(10, "Rewards collected before the first fit, as in the paper's Section 3.3.")
    search_every: int = setting(60, "Frames between BoTorch's searches.", 1)
    search_steps: int = setting(2, "Gradient steps in each.", 1)
    fit_every: int = setting(180, "Frames between MAP fits of the hyperparameters.", 1)
    fit_steps: int = setting(3, "Gradient steps in each.", 1)
    fit_rows: int = setting(48, "A fit, whose cost is cubic, reads this many of the latest rewards.", 1)

    def setup(self) -> None:
        prior = self.length_scale, self.prior_scale, self.prior_freedom
        self.process = RewardProcess(self.kernel, *prior, self.drift, self.learn_level)
        self.probes = nn.Buffer(region_probes(self.regions), persistent=False)
        # The first shortlist is kept as buffers, so that `init` calls no kernel and reads nothing back.
        posterior = Posterior(self.process, Memory.empty(1, 1, self.probes.device), self.process.first[None])
        gazes = torch.cat([gaze_grid(1), gaze_grid(self.regions)]) * self.extent
        for name, tensor in _shortlist(posterior, gazes[None])._asdict().items():
            self.register_buffer(f"first_{name}", tensor, persistent=False)

    @classmethod
    def preset(cls, name: str, **options: Any) -> "BayesOpt":
        """The policy of the tracker preset `name`. Those without settings of their own get the defaults."""
        return revise(PRESETS.get(name, cls)(), options)

    def init(self, batch: int, device: torch.device) -> BayesOptState:
        first = Shortlist(*(self.get_buffer(f"first_{name}") for name in Shortlist._fields))
        shortlist = map_tensors(lambda tensor: tensor.to(device).repeat_interleave(batch, 0), first)
        hyperparameters = self.process.first.to(device).repeat(batch, 1)
        return BayesOptState(Memory.empty(batch, self.memory, device), hyperparameters, shortlist)

    def select(self, state: BayesOptState, noise: Tensor, confidence: Tensor) -> Tensor:
        shortlist = state.shortlist
        bonus = (shortlist.covariance.diagonal(dim1=1, dim2=2).relu() * self._beta(state.memory)).sqrt()
        if self.caution:
            bonus = bonus * confidence.pow(self.caution).unsqueeze(1)
        best = (shortlist.lift + bonus).argmax(1)
        return shortlist.gazes.gather(1, best.view(-1, 1, 1).expand(-1, 1, 2))

    def observe(self, state: BayesOptState, gazes: Tensor, rewards: Tensor) -> BayesOptState:
        add = state.memory.replace_oldest if self.drift else state.memory.pool_nearest
        shortlist = self._condition(state.shortlist, nearest(gazes, state.shortlist.gazes), rewards)
        return BayesOptState(add(gazes, rewards), state.hyperparameters, shortlist)

    def maintain(self, state: BayesOptState, frame: int) -> BayesOptState:
        # The schedule follows the video's frames, so that targets of different ages share a call.
        phase = frame - 1 - self.warm_up
        fit = phase >= 0 and phase % self.fit_every == 0
        if not fit and phase % self.search_every:
            return state
        device = state.hyperparameters.device
        if (place := upkeep_device(len(state.hyperparameters), device)) != device:
            return to_device(self._on_cpu.maintain(to_device(state, place), frame), device)
        with torch.inference_mode(False), torch.no_grad():
            memory, hyperparameters = state.memory, state.hyperparameters
            if fit:
                # Autograd refuses inference tensors.
                rows = map_tensors(torch.clone, memory.latest(self.fit_rows))
                fitted = self.process.fit(rows, hyperparameters, self.fit_steps)
                hyperparameters = torch.where(memory.total >= self.warm_up, fitted, hyperparameters)
            posterior = Posterior(self.process, memory.latest(self.memory), hyperparameters)
            beta = torch.ones_like(posterior.level[:, 0]) * self._beta(memory)
            gazes = maximise(posterior, beta, self.probes, self.extent, self.search_steps)
            return BayesOptState(memory, hyperparameters, _shortlist(posterior, gazes))

    def posterior(self, state: BayesOptState, gazes: Tensor) -> tuple[Tensor, Tensor]:
        """The mean m and deviation s, each [B, M], of the reward at `gazes` [M, 2] on the coming frame."""
        posterior = Posterior(self.process, state.memory.latest(self.memory), state.hyperparameters)
        mean, variance = posterior.marginal(gazes)
        return mean.float(), variance.sqrt().float()

    def surface(self, state: BayesOptState, gazes: Tensor) -> Tensor:
        return self.posterior(state, gazes)[0]

    @cached_property
    @torch.inference_mode(False)
    def _on_cpu(self) -> "BayesOpt":
        return deepcopy(self).cpu()

    def _beta(self, memory: Memory) -> Tensor | float:
        if self.beta is not None:
            return self.beta
        return (6 * (memory.total + 1).double().log() + 2 * math.log(math.pi**2 / (3 * DELTA))).float()

    def _condition(self, shortlist: Shortlist, seen: Tensor, reward: Tensor) -> Shortlist:
        """The shortlist one frame on, after its gaze number `seen` [B, 1] earned `reward` [B, 1]."""
        gazes, lift, covariance, prior, level, noise = shortlist
        shared = covariance.gather(1, seen.unsqueeze(2).expand(-1, 1, lift.shape[1]))
        row = shared.squeeze(1)
        gain = row / (row.gather(1, seen) + noise)
        lift = lift + gain * (reward - level - lift.gather(1, seen))
        covariance = covariance - gain.unsqueeze(2) * shared
        if self.drift:
            lift = lift * math.sqrt(1 - self.drift)
            covariance = covariance + (prior - covariance) * self.drift
        return Shortlist(gazes, lift, covariance, prior, level, noise)


PRESETS: dict[str, Callable[[], BayesOpt]] = {
    # Section 4's choice: the squared exponential, and the weak prior at 8 px.
    "paper": lambda: BayesOpt(
        length_scale=8 / DIGIT_HALF_WIDTH,
        prior_scale=10 / DIGIT_HALF_WIDTH,
        prior_freedom=1,
        beta=None,
        drift=0,
        caution=0,
        learn_level=False,
        extent=2 / 3,  # The square that the nine gazes of Hedge and EXP3 span.
        memory=192,
        regions=4,
        search_every=10,
        search_steps=4,
        fit_every=30,
        fit_steps=6,
    ),
    # A window's worth changes slowly, and every look that explores is a frame's only look.
    "deep": lambda: BayesOpt(beta=0.5, drift=0.02, regions=3, extent=0.9, search_every=15, fit_every=45),
    # Chosen on hard videos of training digits. A glimpse from near the centre sees the whole digit.
    "best": lambda: BayesOpt(
        length_scale=0.3, prior_scale=0.1, beta=9, drift=0.02, extent=0.2, search_every=20, fit_every=60
    ),
}


def _shortlist(posterior: Posterior, gazes: Tensor) -> Shortlist:
    mean, covariance, prior = posterior.joint(gazes)
    level, noise = posterior.level.squeeze(2), posterior.noise.squeeze(2).square()
    return map_tensors(Tensor.float, Shortlist(gazes, mean - level, covariance, prior, level, noise))
