"""GP-UCB over a continuous gaze, at a fixed cost per frame.

Every few frames BoTorch finds the acquisition's peak in each region of the box. Those peaks are a shortlist,
and each frame takes the one whose bound is then highest. A reward at a shortlisted gaze updates their
joint posterior exactly, as a Kalman filter would, so the frames between searches need no kernel and no solve.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gazesim.errors import InputError
from gazesim.gaze.acquisition import maximise, region_probes
from gazesim.gaze.base import GazePolicy, gaze_grid, nearest
from gazesim.gaze.memory import Memory
from gazesim.gaze.process import Posterior, RewardProcess
from gazesim.records import map_tensors

WARM_UP = 10  # Rewards collected before the hyperparameters move: the paper's Section 3.3.
DELTA = 0.001  # In the paper's schedule for beta.
MOST = {"memory": 1024, "regions": 16}  # Beyond these a search takes seconds a target.
FIT_ROWS = 48  # A fit reads only the latest rows: its cost is cubic, and four values need few.
DIGIT_HALF_WIDTH = 10  # The paper gives lengths in pixels, and a digit's box is 20 across.

PRESETS: dict[str, dict[str, Any]] = {
    # Section 4's choice: the squared exponential, and the weak prior at 8 px.
    "paper": {
        "length_scale": 8 / DIGIT_HALF_WIDTH,
        "prior_scale": 10 / DIGIT_HALF_WIDTH,
        "prior_freedom": 1,
        "beta": None,
        "drift": 0.0,
        "caution": 0.0,
        "learn_level": False,
        "extent": 2 / 3,  # The square that the nine gazes of Hedge and EXP3 span.
        "memory": 192,
        "regions": 4,
        "search_every": 10,
        "search_steps": 4,
        "fit_every": 30,
        "fit_steps": 6,
    },
    # Half as many rewards arrive, since that tracker fixates on every other frame.
    "fast": {"search_every": 60, "fit_every": 180},
    # Chosen on hard videos of training digits. A glimpse from near the centre sees the whole digit.
    "best": {"length_scale": 0.3, "prior_scale": 0.1, "beta": 9.0, "drift": 0.02, "extent": 0.2},
}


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


class BayesOpt(GazePolicy[BayesOptState]):
    """Looks where m(a) + sqrt(beta) confidence^caution s(a) is highest: the paper's Eq. 4, mended.

    The defaults suit real video. Lengths are in half-boxes, the unit of a gaze.

    Args:
        kernel: "squared_exponential", "matern52" or "matern32".
        length_scale, prior_scale, prior_freedom: the Student-t prior of each axis's length scale.
        beta: the weight of exploration; None for the paper's 2 log(t^3 pi^2 / (3 delta)).
        drift: the share of the surface's variance that each frame renews; 0 for a static surface.
        caution: how fast exploration backs off as the track's confidence falls; 0 for not at all.
        learn_level: estimate a constant prior mean, where the paper fixes it at 0.
        extent: gazes stay this close to the centre on each axis; 1 is the whole box.
        memory: rewards kept apart. Past that, a drifting surface forgets the oldest, and a static one
            averages each new reward with its nearest neighbour.
        regions: the box is searched in `regions` x `regions` parts.
        search_every, search_steps: frames between BoTorch's searches, and the gradient steps of each.
        fit_every, fit_steps: the same for the MAP fit of the hyperparameters.
    """

    probes: Tensor

    def __init__(
        self,
        kernel: str = "squared_exponential",
        length_scale: float = 0.7,
        prior_scale: float = 0.2,
        prior_freedom: float = 3,
        beta: float | None = 2.0,
        drift: float = 0.1,
        caution: float = 1.0,
        learn_level: bool = True,
        extent: float = 1.0,
        memory: int = 32,
        regions: int = 3,
        search_every: int = 20,
        search_steps: int = 2,
        fit_every: int = 60,
        fit_steps: int = 3,
    ) -> None:
        super().__init__()
        counts = {"memory": memory, "regions": regions, "search_every": search_every}
        counts |= {"search_steps": search_steps, "fit_every": fit_every, "fit_steps": fit_steps}
        for name, count in counts.items():
            if not isinstance(count, int) or count < 1:
                raise InputError(f"{name} must be a whole number of at least 1; got {count}.")
            if count > MOST.get(name, count):
                raise InputError(f"{name} can be at most {MOST[name]}; got {count}.")
        if not (0 <= caution < math.inf and 0 <= (beta or 0) < math.inf):
            raise InputError(f"beta and caution must be finite and not negative; got {beta} and {caution}.")
        if not 0 < extent <= 1:
            raise InputError(f"extent must be above 0 and at most 1; got {extent}.")
        self.extent = extent
        self.process = RewardProcess(kernel, length_scale, prior_scale, prior_freedom, drift, learn_level)
        self.beta, self.drift, self.caution, self.memory = beta, drift, caution, memory
        self.search_every, self.search_steps = search_every, search_steps
        self.fit_every, self.fit_steps = fit_every, fit_steps
        self.register_buffer("probes", region_probes(regions))
        # The first shortlist is kept as buffers, so that `init` calls no kernel and reads nothing back.
        posterior = Posterior(self.process, Memory.empty(1, 1, self.probes.device), self.process.first[None])
        gazes = torch.cat([gaze_grid(1), gaze_grid(regions)]) * extent
        for name, tensor in _shortlist(posterior, gazes[None])._asdict().items():
            self.register_buffer(f"first_{name}", tensor, persistent=False)

    @classmethod
    def preset(cls, name: str, **options: Any) -> "BayesOpt":
        """The policy for the tracker preset `name`. Those without settings of their own get the defaults."""
        return cls(**(PRESETS.get(name, {}) | options))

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
        phase = frame - 1 - WARM_UP
        fit = phase >= 0 and phase % self.fit_every == 0
        if not fit and phase % self.search_every:
            return state
        with torch.inference_mode(False), torch.no_grad():
            memory, hyperparameters = state.memory, state.hyperparameters
            if fit:
                rows = map_tensors(
                    torch.clone, memory.latest(FIT_ROWS)
                )  # Autograd refuses inference tensors.
                fitted = self.process.fit(rows, hyperparameters, self.fit_steps)
                hyperparameters = torch.where(memory.total >= WARM_UP, fitted, hyperparameters)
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


def _shortlist(posterior: Posterior, gazes: Tensor) -> Shortlist:
    mean, covariance, prior = posterior.joint(gazes)
    level, noise = posterior.level.squeeze(2), posterior.noise.squeeze(2).square()
    return map_tensors(Tensor.float, Shortlist(gazes, mean - level, covariance, prior, level, noise))
