"""Maximising GP-UCB with BoTorch, for B targets and several starting points in one call."""

from typing import Any

import torch
from botorch.acquisition import UpperConfidenceBound
from botorch.generation.gen import gen_candidates_torch
from botorch.models.model import Model
from botorch.posteriors.torch import TorchPosterior
from torch import Tensor
from torch.distributions import Normal
from torch.nn.functional import pad

from gazesim.gaze.base import gaze_grid
from gazesim.gaze.process import Posterior
from gazesim.gaze.rprop import Rprop

PROBES = 2  # Starting points tried along each side of a region: fewer miss peaks, more only cost time.


class _RewardModel(Model):
    """A posterior as BoTorch sees it. Its t-batch is [B, Q]: Q single gazes for each of B targets."""

    num_outputs = 1

    def __init__(self, rewards: Posterior) -> None:
        super().__init__()
        self.rewards = rewards

    def posterior(self, X: Tensor, *arguments: Any, **options: Any) -> TorchPosterior:
        mean, variance = (moment[..., None, None] for moment in self.rewards.marginal(X.squeeze(2)))
        return TorchPosterior(Normal(mean, variance.sqrt(), validate_args=False))


def region_probes(side: int) -> Tensor:
    """Evenly spread gazes [side^2, PROBES^2, 2] in each of the `side` x `side` regions of the box."""
    return gaze_grid(side).unsqueeze(1) + gaze_grid(PROBES) / side


def maximise(posterior: Posterior, beta: Tensor, probes: Tensor, extent: float, steps: int) -> Tensor:
    """The peak of the mean, then the peak of m + sqrt(beta) s in each region: gazes [B, 1 + R, 2].

    `beta` is [B, 1]. Each search starts at the best of its region's `probes` [R, P, 2], scaled to lie within
    +-`extent`, and stays in the region: when the surface shifts, a gaze is ready wherever the new peak is.
    The number of `steps` is fixed, since BoTorch's test of convergence sums over the batch and would couple
    the targets.
    """
    regions, each = probes.shape[:2]
    probes = probes.double() * extent
    centres = pad(probes.mean(1, keepdim=True), (0, 0, 0, 0, 1, 0))
    reach = pad(torch.full_like(probes[:, :1], extent / regions**0.5), (0, 0, 0, 0, 1, 0), value=extent)
    probes = probes.flatten(0, 1)
    mean, variance = posterior.marginal(probes)
    bound = (mean + (beta * variance).sqrt()).float().unflatten(1, (regions, each))
    best_in_region = bound.argmax(2) + torch.arange(0, len(probes), each, device=probes.device)
    starts = probes[torch.cat([mean.float().argmax(1, keepdim=True), best_in_region], 1)].unsqueeze(2)
    betas = pad(beta.expand(-1, regions), (1, 0)).unsqueeze(2)
    options: dict[str, Any] = {
        # The peak lies within half the probes' spacing, which two such steps cover.
        "optimizer_options": {"lr": extent * len(probes) ** -0.5 / 2},
        "stopping_criterion_options": {"maxiter": steps, "n_window": steps},
    }
    acquisition = UpperConfidenceBound(_RewardModel(posterior), betas)
    with torch.enable_grad():
        gazes, _ = gen_candidates_torch(starts, acquisition, centres - reach, centres + reach, Rprop, options)  # type: ignore[arg-type]
    return gazes.detach().squeeze(2).float().clamp(-extent, extent)
