"""Descriptors: any network that turns face crops into vectors, with what it takes to compare its output."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gazesim.errors import InputError
from gazesim.faces import lbp
from gazesim.faces.resnet import FaceResNet

# Crops in one pass of the network. On a CPU, larger batches leave the cache and run slower.
CHUNK = {"cpu": 12, "cuda": 512}
# The share of wrong pairs that a descriptor's own threshold accepts on Pointing'04.
FALSE_ACCEPT_RATE = 0.005
# Signatures of one descriptor differ by less than this share between devices, precisions and releases.
SIGNATURE_TOLERANCE = 0.05
# Network, crop side, threshold, and whether it needs landmark alignment. `benchmarks.face_verification` measures
# the thresholds on Pointing'04 (Gourier, Hall and Crowley 2004).
PRESETS = {
    "dlib": (FaceResNet, 150, -0.43, True),
    "lbp": (lbp.LBP, 100, -1.0, False),
    "cslbp": (lbp.CSLBP, 100, -1.0, False),
    "fplbp": (lbp.FPLBP, 100, -1.0, False),
}


class Signature(NamedTuple):
    """A descriptor's name and its `response` [D] to a fixed picture, by which stored files recognise it."""

    name: str
    response: Tensor

    def require(self, other: "Signature", owner: object) -> None:
        """Refuse to mix `owner`, which this descriptor made, with the output of `other`."""
        own, given = self.response.cpu(), other.response.cpu()
        if own.shape != given.shape or (own - given).norm() > SIGNATURE_TOLERANCE * own.norm():
            difference = f"descriptor={self.name}" if self.name != other.name else "other weights or settings"
            raise InputError(
                f"{owner} was made with {difference}, and cannot be mixed with this descriptor ({other.name}): "
                "use the one that made it, or make it again."
            )


class Descriptor(nn.Module):
    """Face crops [N, 3, H, W], RGB in 0..1, to vectors [N, D], through any `network`.

    Crops are resized to `size` and standardised with `mean` and `std`, one value or three. Two clips' plain score
    is minus the distance between their mean vectors, and from `threshold` up they show one person. Without a
    threshold, verdicts need a calibration. `aligned=False` gives the network a data set's crops as they come.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: nn.Module,
        size: int,
        *,
        name: str = "custom",
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        unit_length: bool = False,
        threshold: float | None = None,
        aligned: bool = True,
    ) -> None:
        super().__init__()
        if threshold is not None and not threshold < 0:
            raise InputError(f"A score is minus a distance, so a threshold is below 0, not {threshold}.")
        self.network, self.size, self.name = network.eval(), size, name
        self.unit_length, self.threshold, self.aligned = unit_length, threshold, aligned
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    @classmethod
    def preset(cls, name: str = "dlib", threshold: float | None = None) -> "Descriptor":
        """The descriptor `dlib`, `lbp`, `cslbp` or `fplbp`, with its own threshold unless one is given."""
        if name not in PRESETS:
            raise InputError(f"Unknown descriptor {name!r}. Choose from: {', '.join(PRESETS)}.")
        network, size, own, aligned = PRESETS[name]
        return cls(
            network(), size, name=name, threshold=own if threshold is None else threshold, aligned=aligned
        )

    @property
    def device(self) -> torch.device:
        """Where the descriptor computes."""
        return self.mean.device

    def forward(self, crops: Tensor) -> Tensor:
        return torch.cat([self._describe(part) for part in crops.split(CHUNK[self.device.type])])

    def signature(self) -> Signature:
        """What tells this descriptor from one with other weights or settings."""
        steps = torch.arange(self.size, device=self.device)
        channels = torch.arange(1, 4, device=self.device).view(3, 1, 1)
        picture = (
            (steps[:, None] ** 2 // 7 + steps**2 // 11 * channels + steps[:, None] * steps // 5) % 251 / 250
        )
        with torch.no_grad():
            return Signature(self.name, self(picture[None])[0].cpu())

    def _describe(self, crops: Tensor) -> Tensor:
        if crops.shape[2:] != (self.size, self.size):
            crops = functional.interpolate(crops, (self.size, self.size), mode="bilinear", antialias=True)
        vectors = self.network((crops - self.mean) / self.std).flatten(1)
        return functional.normalize(vectors) if self.unit_length else vectors
