"""The step's noise, as a function of (seed, target, frame) alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gazesim.filtering import ParticleFilter

BLOCK_FRAMES = 64
# Row orders to choose from, so that a particle's noise on one frame says nothing about the next.
ORDERS = 64
# Up to this many particles in all, the noise of a whole block is made at once.
FEW_PARTICLES = 1024


class Noise(NamedTuple):
    """Uniform numbers on [0, 1) for one step."""

    motion: Tensor  # [B, N, noise_size]
    resample: Tensor  # [B]
    gaze: Tensor  # [B, 2]


class NoiseSource:
    """Randomised quasi-Monte Carlo noise: one Sobol set, reordered and shifted per target and frame.

    Each particle's noise is uniform, but together they cover the cube evenly, which steadies the estimate.
    Only the few shifts are drawn, on the host and in blocks, so the CPU and CUDA get the same numbers.
    """

    def __init__(self, seed: int, filter: ParticleFilter, device: torch.device) -> None:
        self.seed = seed % 2**64
        self.device = device
        self.points = torch.quasirandom.SobolEngine(filter.motion.noise_size).draw(filter.count).to(device)
        orders = np.random.default_rng(self.seed).permuted(
            np.tile(np.arange(filter.count), (ORDERS, 1)), axis=1
        )
        self.orders = torch.from_numpy(orders).to(device)
        self._key: tuple[int, ...] = ()
        self._block = torch.empty(0)
        self._ahead: Noise | None = None

    def draw(self, targets: Sequence[int], frame: int) -> Noise:
        """The noise of the numbered `targets` on `frame`."""
        block, row = divmod(frame, BLOCK_FRAMES)
        size = self.points.shape[1]
        if self._key != (key := (block, *targets)):
            generators = (np.random.default_rng([self.seed, target, block]) for target in targets)
            draws = [generator.random((BLOCK_FRAMES, size + 4), np.float32) for generator in generators]
            self._key, self._block = key, torch.from_numpy(np.stack(draws, 1)).to(self.device)
            few = len(targets) * len(self.points) <= FEW_PARTICLES
            self._ahead = self._noise(self._block) if few else None
        return Noise(*(own[row] for own in self._ahead)) if self._ahead else self._noise(self._block[row])

    def _noise(self, draws: Tensor) -> Noise:
        shift, order, resample, gaze = draws.split([self.points.shape[1], 1, 1, 2], -1)
        points = self.points[self.orders[(order[..., 0] * ORDERS).long()]]
        return Noise((points + shift[..., None, :]).frac_(), resample[..., 0].contiguous(), gaze.contiguous())
