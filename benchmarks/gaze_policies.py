"""The gaze policies' cost per target and frame, and their regret, beside the stock BoTorch loop.

The reward is a noisy bump at a random place. The stock loop refits a `SingleTaskGP` to every reward so far
and calls `optimize_acqf`, on each frame, so its cost grows with the video's length.
"""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import torch
from botorch.acquisition import UpperConfidenceBound
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

from benchmarks.harness import Row, main, rate
from gazesim.gaze import EXP3, BayesOpt, ExactBayesOpt, GazePolicy, Hedge

POLICIES: dict[str, Callable[[], GazePolicy]] = {
    "bayesopt": BayesOpt,
    "bayesopt, static": partial(BayesOpt, drift=0),
    "bayesopt, paper": partial(BayesOpt.preset, "paper"),
    "hedge": Hedge,
    "exp3": EXP3,
}
UNIT = "target-frames/s"
BUMP_HEIGHT, BUMP_WIDTH, NOISE = 0.4, 0.6, 0.05


class Bumps:
    """B reward surfaces. The first is the same whatever B is."""

    def __init__(self, batch: int, frames: int, device: torch.device) -> None:
        self.peaks = (1.2 * torch.rand(batch, 1, 2, generator=torch.Generator().manual_seed(0)) - 0.6).to(
            device
        )
        self.draws = torch.rand(frames, batch, 3, generator=torch.Generator().manual_seed(1)).to(device)
        self.errors = NOISE * torch.special.ndtri(self.draws[..., 2:].clamp(min=1e-6))
        self.fixations: list[Tensor] = []

    def worth(self, gazes: Tensor) -> Tensor:
        return BUMP_HEIGHT * ((gazes - self.peaks).square().sum(2) / (-2 * BUMP_WIDTH**2)).exp()

    def reward(self, gazes: Tensor, frame: int) -> Tensor:
        self.fixations[frame:] = [gazes[:, 0]]
        return 0.3 + self.worth(gazes) + self.errors[frame]

    def regret(self) -> float:
        """The reward missed on an average frame of the last run."""
        return BUMP_HEIGHT - self.worth(torch.stack(self.fixations, 1)).mean().item()


def play(policy: GazePolicy, bumps: Bumps) -> None:
    state, sure = policy.init(len(bumps.peaks), bumps.peaks.device), torch.ones_like(bumps.peaks[:, 0, 0])
    for frame, noise in enumerate(bumps.draws[..., :2]):
        state = policy.maintain(state, frame + 1)
        gazes = policy.select(state, noise, sure)
        state = policy.observe(state, gazes, bumps.reward(gazes, frame))


def play_stock(bumps: Bumps) -> None:
    bounds = torch.tensor([[-1, -1], [1, 1]], dtype=torch.float64, device=bumps.peaks.device)
    gazes, rewards = torch.zeros_like(bounds[:1]), bounds.new_zeros(0, 1)
    with torch.random.fork_rng(), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(0)
        for frame in range(len(bumps.draws)):
            if frame:
                model = SingleTaskGP(gazes, rewards, input_transform=Normalize(2, bounds=bounds))
                fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
                # The sizes in BoTorch's introductory example, and our default beta.
                gaze, _ = optimize_acqf(UpperConfidenceBound(model, 2.0), bounds, 1, 5, 20)
                gazes = torch.cat([gazes, gaze])
            rewards = torch.cat([rewards, bumps.reward(gazes[None, -1:], frame)])


def measure(options: Namespace) -> Iterator[Row]:
    device, short = options.device, 20 if options.quick else 120
    cases = [(1, short), (16, short)] + [(256, short), (1, 1200), (1, 12_000)] * (not options.quick)
    play_stock(Bumps(1, 3, device))  # Its first call imports more of torch.
    for batch, frames in cases:
        case, bumps = f"{batch} x {frames} frames", Bumps(batch, frames, device)
        runs = {name: partial(play, make().to(device), bumps) for name, make in POLICIES.items()}
        if batch == 1:
            runs["botorch"] = partial(play, ExactBayesOpt(), bumps)
        if frames > short:
            runs = {"bayesopt": runs["bayesopt"]}
        elif batch == 1:
            runs["stock BoTorch loop"] = partial(play_stock, bumps)
        for name, work in runs.items():
            peer = name.startswith("stock")
            row = rate(
                case, name, work, batch * frames, UNIT, device, 1 if peer or frames > 1200 else 3, peer
            )
            row.notes = {"ms a frame": 1000 * batch / row.value, "regret": bumps.regret()}
            yield row


if __name__ == "__main__":
    main(measure)
