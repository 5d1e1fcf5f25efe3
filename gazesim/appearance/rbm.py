"""Restricted Boltzmann machines: the binary one, and the factored 3-way one that models covariance.

Shapes: N samples, D inputs, K whitened components, F factors (filters), H hidden units. Sampling takes its
noise as an argument, so these modules never touch torch's global generator. `gazesim.training` fits them.
"""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from gazesim.errors import InputError
from gazesim.files.store import SHIPPED_WEIGHTS, load_tensors, save_tensors
from gazesim.lowlevel import wide_linear

PATCH_RBM = SHIPPED_WEIGHTS / "patch_rbm.safetensors"

# These four are the values of Ranzato, Krizhevsky and Hinton (2010), as their later code trains the model.
CONTRAST_FLOOR = 0.5
LEAPFROG_STEPS = 20
INITIAL_HIDDEN_BIAS = 2.0
LENGTH_MEMORY = 0.95
# Hinton's "A practical guide to training RBMs", section 8.
INITIAL_WEIGHT_DEVIATION = 0.01
# A component with less than this share of the largest one's variance is rounding error.
SMALLEST_VARIANCE_SHARE = 1e-8


class RBM(nn.Module, ABC):
    """What both machines share. `sizes` holds the constructor's arguments."""

    sizes: dict[str, int]

    def visible(self, inputs: Tensor) -> Tensor:
        """The visible units that stand for `inputs` [..., D]."""
        return inputs

    @abstractmethod
    def hidden_input(self, visible: Tensor) -> Tensor:
        """The total input a [..., H] to the hidden units, with p(h_k = 1 | v) = sigmoid(a_k)."""

    def hidden(self, inputs: Tensor) -> Tensor:
        """The probabilities [..., H] that the hidden units are on, given `inputs` [..., D]."""
        return self.hidden_input(self.visible(inputs)).sigmoid()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.hidden(inputs)

    @abstractmethod
    def visible_energy(self, visible: Tensor) -> Tensor:
        """The part [...] of the energy that involves no hidden unit."""

    def free_energy(self, visible: Tensor) -> Tensor:
        """F(v) [...], where p(v) is proportional to exp(-F(v))."""
        return self.visible_energy(visible) - softplus(self.hidden_input(visible)).sum(-1)

    def expected_energy(self, visible: Tensor) -> Tensor:
        """E(v, h) [...] averaged over p(h | v), held fixed. It has F's gradient, and no slow softplus."""
        total = self.hidden_input(visible)
        return self.visible_energy(visible) - (total * total.detach().sigmoid()).sum(-1)

    @abstractmethod
    def noise(self, count: int, generator: torch.Generator) -> Tensor:
        """The noise, one row a chain, that one `transition` of `count` chains consumes."""

    @abstractmethod
    def transition(self, visible: Tensor, noise: Tensor) -> Tensor:
        """One Markov move of `visible` [N, ...] that leaves p(v) unchanged."""

    @abstractmethod
    def pixel_filters(self) -> Tensor:
        """The linear filters, one a row, in the coordinates of the D inputs."""

    def save(self, path: str | Path) -> None:
        """Store the machine with its sizes."""
        save_tensors(path, "RBM", self.state_dict(), {"model": type(self).__name__, "sizes": self.sizes})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """The stored machine, on the CPU. `RBM.load` opens either kind."""
        tensors, settings = load_tensors(path, "RBM")
        model = {"BinaryRBM": BinaryRBM, "FactoredRBM": FactoredRBM}[settings["model"]]
        if not issubclass(model, cls):
            raise InputError(f"{path} holds a {model.__name__}, but a {cls.__name__} is needed here.")
        machine = model(**settings["sizes"])
        machine.load_state_dict(tensors)
        return machine


class BinaryRBM(RBM):
    """E(v, h) = -d.v - b.h - h.W v, for inputs from 0 to 1. Its features are sigmoid(W v + b)."""

    def __init__(self, inputs: int, hidden: int = 500, seed: int = 0) -> None:
        super().__init__()
        self.sizes = _checked(inputs=inputs, hidden=hidden)
        self.weight = nn.Parameter(INITIAL_WEIGHT_DEVIATION * _normal(hidden, inputs, seed))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.visible_bias = nn.Parameter(torch.zeros(inputs))

    def hidden_input(self, visible: Tensor) -> Tensor:
        return wide_linear(visible, self.weight, self.hidden_bias)

    def visible_energy(self, visible: Tensor) -> Tensor:
        return -(visible @ self.visible_bias)

    def noise(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.rand(count, sum(self.weight.shape), generator=generator, device=generator.device)

    def transition(self, visible: Tensor, noise: Tensor) -> Tensor:
        """One Gibbs sweep: the hidden units, then the visible ones."""
        for_hidden, for_visible = noise.split(list(self.weight.shape), -1)
        hidden = (for_hidden < self.hidden(visible)).to(visible.dtype)
        return (for_visible < wide_linear(hidden, self.weight.T, self.visible_bias).sigmoid()).to(
            visible.dtype
        )

    def pixel_filters(self) -> Tensor:
        return self.weight.detach()


class FactoredRBM(RBM):
    """The factored 3-way RBM of Ranzato, Krizhevsky and Hinton (2010), on PCA-whitened inputs.

    With v = (x - `mean`) `whitening`, u = v / sqrt(mean(v^2) + 0.5), `filters` C [K, F], `pooling`
    P [F, H] <= 0 and `hidden_bias` b:

        a_k = b_k + 1/2 sum_f P_fk (C_f . u)^2        F(v) = 1/2 |v|^2 - sum_k softplus(a_k)

    A hidden unit is on where its filters are quiet, and cannot tell v from -v.
    """

    mean: Tensor
    whitening: Tensor
    step_size: Tensor
    filter_length: Tensor

    def __init__(
        self, inputs: int, components: int, factors: int, hidden: int | None = None, seed: int = 0
    ) -> None:
        super().__init__()
        hidden = factors if hidden is None else hidden
        self.sizes = _checked(inputs=inputs, components=components, factors=factors, hidden=hidden)
        if components > inputs or hidden > factors:
            raise InputError(f"An RBM needs components <= inputs and hidden <= factors, not {self.sizes}.")
        self.filters = nn.Parameter(normalize(_normal(components, factors, seed), dim=0))
        # Factor f starts in hidden unit f mod H, which is P = -I when there are as many of each.
        members = torch.eye(hidden)[torch.arange(factors) % hidden]
        self.pooling = nn.Parameter(-members / members.sum(0))
        self.hidden_bias = nn.Parameter(torch.full((hidden,), INITIAL_HIDDEN_BIAS))
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("whitening", torch.eye(inputs, components))
        self.register_buffer("step_size", torch.tensor(0.1))
        self.register_buffer("filter_length", torch.tensor(1.0))

    @torch.no_grad()
    def fit_whitening(self, inputs: Tensor) -> None:
        """Whiten with the K leading principal components of `inputs` [N, D]."""
        count = self.sizes["components"]
        variances, axes = torch.linalg.eigh(inputs.double().T.cov().reshape(len(self.mean), -1).cpu())
        variances, axes = variances.flip(0)[:count], axes.flip(1)[:, :count]
        if not variances[-1] > SMALLEST_VARIANCE_SHARE * variances[0]:
            raise InputError(f"The inputs vary in fewer than {count} directions: ask for fewer components.")
        # An eigenvector's sign is arbitrary, and differs between builds of LAPACK.
        axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
        self.mean.copy_(inputs.mean(0))
        self.whitening.copy_(axes / variances.sqrt())

    def visible(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) @ self.whitening

    def pixel_filters(self) -> Tensor:
        """[F, D], with C_f . v = `pixel_filters()[f]` . (x - `mean`)."""
        return (self.whitening @ self.filters).T.detach()

    def hidden_input(self, visible: Tensor) -> Tensor:
        return self._pool(visible * self._gain(visible) @ self.filters)

    def visible_energy(self, visible: Tensor) -> Tensor:
        return 0.5 * visible.square().sum(-1)

    def energy_gradient(self, visible: Tensor) -> Tensor:
        """dF/dv [N, K], written out because each HMC move needs it 21 times."""
        gain = self._gain(visible)
        unit = visible * gain
        responses = unit @ self.filters
        pull = (self._pool(responses).sigmoid() @ self.pooling.T * responses) @ self.filters.T
        return visible - gain * (pull - unit * (pull * unit).mean(-1, keepdim=True))

    def noise(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.randn(count, len(self.filters) + 1, generator=generator, device=generator.device)

    def transition(self, visible: Tensor, noise: Tensor) -> Tensor:
        """One move of hybrid Monte Carlo. A rejected chain stays exactly where it was."""
        momentum, uniform = noise[:, :-1], torch.special.ndtr(noise[:, -1])
        before = self.free_energy(visible) + 0.5 * momentum.square().sum(-1)
        position = visible
        momentum = momentum - 0.5 * self.step_size * self.energy_gradient(position)
        for remaining in reversed(range(LEAPFROG_STEPS)):
            position = torch.addcmul(position, momentum, self.step_size)
            share = 1.0 if remaining else 0.5
            momentum = torch.addcmul(momentum, self.energy_gradient(position), self.step_size, value=-share)
        after = self.free_energy(position) + 0.5 * momentum.square().sum(-1)
        return torch.where((uniform.log() < before - after)[:, None], position, visible)

    @torch.no_grad()
    def constrain(self) -> None:
        """Give the filters one shared length, and make each column of P non-positive with a sum of -1."""
        self.filter_length.lerp_(self.filters.norm(dim=0).mean(), 1 - LENGTH_MEMORY)
        self.filters.copy_(normalize(self.filters, dim=0) * self.filter_length)
        self.pooling.copy_(normalize(self.pooling.clamp(max=0), p=1, dim=0))

    def _gain(self, visible: Tensor) -> Tensor:
        return (visible.square().mean(-1, keepdim=True) + CONTRAST_FLOOR).rsqrt()

    def _pool(self, responses: Tensor) -> Tensor:
        return torch.add(self.hidden_bias, responses.square() @ self.pooling, alpha=0.5)


def _normal(rows: int, columns: int, seed: int) -> Tensor:
    return torch.randn(rows, columns, generator=torch.Generator().manual_seed(seed))


def _checked(**sizes: int) -> dict[str, int]:
    if not all(isinstance(size, int) and size > 0 for size in sizes.values()):
        raise InputError(f"An RBM's sizes must be whole numbers above 0, not {sizes}.")
    return sizes
