"""A Gaussian process over the reward of a gaze: its prior, exact posterior and MAP hyperparameters.

Hyperparameters are logarithms [B, 4] of the two length scales, the magnitude sigma_m and the noise sigma_n.
The algebra is in float64 and its callers round to float32, which hides the batch size's effect on rounding.
"""

import math
from functools import partial

import torch
from gpytorch.kernels import MaternKernel, RBFKernel
from torch import Tensor, nn
from torch.distributions import StudentT

from gazesim.gaze.memory import Memory
from gazesim.gaze.rprop import Rprop

KERNELS = {
    "squared_exponential": RBFKernel,
    "matern52": partial(MaternKernel, nu=2.5),
    "matern32": partial(MaternKernel, nu=1.5),
}
# Before the first fit: rewards lie between 0 and 1, and vary more between gazes than between frames.
FIRST_MAGNITUDE, FIRST_NOISE = 0.2, 0.1
# The ends of the uniform priors. The floors keep a spell of equal rewards from ending all exploration.
MAGNITUDE_RANGE, NOISE_RANGE = (0.05, 1.0), (0.02, 0.5)
LENGTH_RANGE = (0.05, 10.0)  # From a fortieth of the box to flat across it.
LEVEL_MEAN, LEVEL_PRECISION = 0.5, 4.0  # The prior of a learned level: 0.5 +- 0.5 covers every reward.
FIT_STEP = 0.3  # The first step of a fit, in log units: a few such steps can double or halve a value.


class RewardProcess(nn.Module):
    """The prior r ~ GP(level, sigma_m^2 k(a, a') (1 - drift)^(|t - t'| / 2)), with k the paper's Eq. 5 or 6.

    Each length scale has a Student-t prior at `length_scale`, of scale `prior_scale` and `prior_freedom`
    degrees of freedom. The level is 0, as in the paper, or with `learn_level` the estimated average reward
    less sigma_m.
    """

    first: Tensor
    bounds: Tensor

    @torch.inference_mode(False)  # The prior and the kernel take part in autograd, wherever they were built.
    def __init__(
        self,
        kernel: str,
        length_scale: float,
        prior_scale: float,
        prior_freedom: float,
        drift: float,
        learn_level: bool,
    ) -> None:
        super().__init__()
        self.drift, self.learn_level = drift, learn_level
        self.length_prior = StudentT(prior_freedom, length_scale, prior_scale, validate_args=False)
        # One kernel of unit length serves every target, whose inputs are divided by its own length scales.
        self.kernel = KERNELS[kernel](ard_num_dims=2).double().requires_grad_(False)
        self.kernel.lengthscale = 1.0
        first = (length_scale, length_scale, FIRST_MAGNITUDE, FIRST_NOISE)
        self.register_buffer("first", torch.tensor(first).log(), persistent=False)
        bounds = (LENGTH_RANGE, LENGTH_RANGE, MAGNITUDE_RANGE, NOISE_RANGE)
        self.register_buffer("bounds", torch.tensor(bounds).log().T.contiguous(), persistent=False)

    def fit(self, memory: Memory, hyperparameters: Tensor, steps: int) -> Tensor:
        """The most probable hyperparameters met in `steps` steps of ascent, the given ones included."""
        point = hyperparameters.double().requires_grad_()
        optimiser = Rprop([point], FIT_STEP)
        best, highest = hyperparameters, torch.full_like(hyperparameters[:, :1], -math.inf)
        for step in range(steps + 1):
            with torch.set_grad_enabled(step < steps):
                density = Posterior(self, memory, point).log_density()
                total = density.sum()
            value = density.detach().float().unsqueeze(1)
            best, highest = torch.where(value > highest, point.detach().float(), best), value.fmax(highest)
            if step < steps:
                optimiser.descend(-torch.autograd.grad(total, point)[0])
                point.detach().clamp_(*self.bounds)
        return best


class Posterior:
    """The paper's Eq. 3 at the coming frame, given a memory and hyperparameters.

    It factors I + S K S, where S holds each row's inverse noise deviation. That matrix is well conditioned
    however often a gaze repeats, and an empty row, whose S is 0, drops out.
    """

    def __init__(self, process: RewardProcess, memory: Memory, hyperparameters: Tensor) -> None:
        self.process, self.filled = process, memory.counts > 0
        self.lengths, magnitude, self.noise = hyperparameters.double().exp().unsqueeze(1).split([2, 1, 1], 2)
        self.variance = magnitude.square()  # [B, 1, 1]
        self.sites = memory.gazes / self.lengths
        sharpness = memory.counts.double().sqrt().unsqueeze(2) / self.noise  # S, [B, W, 1]
        scale = sharpness * self.variance
        system = process.kernel.forward(self.sites, self.sites) * scale * sharpness.mT
        if process.drift:
            ages = (memory.total - memory.times).double().unsqueeze(2)
            decay = math.log(1 - process.drift) / 2
            system = system * ((ages - ages.mT).abs() * decay).exp()
            scale = scale * (ages * decay).exp()
        self.scale = scale
        identity = torch.eye(system.shape[1], dtype=system.dtype, device=system.device)
        self.factor = torch.linalg.cholesky_ex(system + identity).L
        columns = torch.cat([sharpness * memory.rewards.unsqueeze(2), sharpness], 2)
        rewards, ones = self._whiten(columns).split(1, 2)
        self.level, self.residuals, self.misfit = (
            torch.zeros_like(self.variance),
            rewards,
            rewards.mT @ rewards,
        )
        if process.learn_level:
            evidence = ones.mT @ rewards + LEVEL_MEAN * LEVEL_PRECISION
            average = evidence / (ones.mT @ ones + LEVEL_PRECISION)
            self.misfit = self.misfit - average * evidence
            # A policy remembers mostly its best gazes. At their average, every place not seen lately would
            # look as good as the best, and the policy would leave a peak that it had found.
            self.level = average - magnitude
            self.residuals = rewards - ones * self.level

    def marginal(self, gazes: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance, each [B, M], of the noise-free reward at `gazes` [B, M, 2] or [M, 2]."""
        mean, explained = self._project(gazes / self.lengths)
        return mean, self.variance.squeeze(2) - explained.square().sum(1)

    def joint(self, gazes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean [B, M] at `gazes` [B, M, 2], and the posterior and prior covariance [B, M, M]."""
        points = gazes / self.lengths
        mean, explained = self._project(points)
        prior = self.variance * self.process.kernel.forward(points, points)
        return mean, prior - explained.mT @ explained, prior

    def log_density(self) -> Tensor:
        """The log marginal likelihood plus the log prior [B], up to a constant."""
        volume = self.factor.diagonal(dim1=1, dim2=2).log().sum(1)
        volume = volume + self.filled.sum(1) * self.noise.flatten().log()
        return (
            self.process.length_prior.log_prob(self.lengths).sum((1, 2)) - self.misfit.flatten() / 2 - volume
        )

    def _whiten(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor, columns, upper=False)

    def _project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        explained = self._whiten(self.scale * self.process.kernel.forward(self.sites, points))
        return torch.baddbmm(self.level, self.residuals.mT, explained).squeeze(1), explained
