"""Descriptors: any network that turns face crops into vectors, with what it takes to compare its output."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gazesim.devices import in_float32
from gazesim.errors import InputError
from gazesim.faces import lbp
from gazesim.faces.reading.resnet import FaceResNet

# Crops in one pass of the network. On a CPU, larger batches leave the cache and run slower.
CHUNK = {"cpu": 12, "cuda": 512}
# The share of wrong pairs that a descriptor's own threshold accepts on Pointing'04.
FALSE_ACCEPT_RATE = 0.005
# Signatures of one descriptor differ by less than this share between devices, precisions and releases.
SIGNATURE_TOLERANCE = 0.05
# Within a clip, faces are taken for one person up to this multiple of the verdict's distance.
REACH_RATIO = 1.25
# `benchmarks.face_verdicts` measures the thresholds on Pointing'04 (Gourier, Hall and Crowley 2004). dlib's
# reach is under the 0.6 at which its maker separates two photographs. Texture changes more with pose than
# with the person.
_TEXTURE: dict[str, Any] = {"size": 100, "reach": math.inf, "aligned": False}
PRESETS: dict[str, tuple[type[nn.Module], dict[str, Any]]] = {
    "dlib": (FaceResNet, {"size": 150, "reach": 0.54, "mirror": True}),
    "lbp": (lbp.LBP, {"threshold": -1.31, **_TEXTURE}),
    "cslbp": (lbp.CSLBP, {"threshold": -1.03, **_TEXTURE}),
    "fplbp": (lbp.FPLBP, {"threshold": -1.62, **_TEXTURE}),
}


class Signature(NamedTuple):
    """A descriptor's name and its `response` [D] to a fixed picture, by which stored files recognise it."""

    name: str
    response: Tensor

    def matches(self, other: "Signature") -> bool:
        """Whether both are of one descriptor."""
        own, given = self.response.cpu(), other.response.cpu()
        return own.shape == given.shape and bool((own - given).norm() <= SIGNATURE_TOLERANCE * own.norm())

    def require(self, other: "Signature", owner: object) -> None:
        """Refuse to mix `owner`, which this descriptor made, with the output of `other`."""
        if not self.matches(other):
            difference = f"descriptor={self.name}" if self.name != other.name else "other weights or settings"
            raise InputError(
                f"{owner} was made with {difference}, and cannot be mixed with this descriptor "
                f"({other.name}): use the one that made it, or make it again."
            )


class Descriptor(nn.Module):
    """Face crops [N, 3, H, W], RGB in 0..1, to vectors [N, D], through any `network`.

    Args:
        size, mean, std: crops are resized to `size` and standardised with one value or three.
        unit_length: whether to scale the network's output to length 1.
        threshold: the lowest score, which is minus the distance between two clips' mean vectors, that counts
            as one person. Without it, verdicts need a calibration or the background shipped for dlib.
        reach: the distance beyond which a face in a clip is taken for somebody else's. By default it is
            `REACH_RATIO` times the threshold's.
        aligned: false to give the network a data set's crops as they come.
        mirror: whether a photograph is also described in the mirror, which makes up for having one view.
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
        reach: float | None = None,
        aligned: bool = True,
        mirror: bool = False,
    ) -> None:
        super().__init__()
        if threshold is not None and not threshold < 0:
            raise InputError(f"A score is minus a distance, so a threshold is below 0, not {threshold}.")
        self.network, self.size, self.name = network.eval(), size, name
        self.unit_length, self.threshold, self.aligned = unit_length, threshold, aligned
        self.mirror = mirror
        self.reach = reach or (math.inf if threshold is None else -REACH_RATIO * threshold)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    @classmethod
    @in_float32
    def preset(cls, name: str = "dlib", threshold: float | None = None) -> "Descriptor":
        """The descriptor `dlib`, `lbp`, `cslbp` or `fplbp`, with a `threshold` on plain distance if given."""
        if name not in PRESETS:
            raise InputError(f"Unknown descriptor {name!r}. Choose from: {', '.join(PRESETS)}.")
        network, options = PRESETS[name]
        options = options if threshold is None else {**options, "threshold": threshold}
        return cls(network(), name=name, **options)

    @property
    def device(self) -> torch.device:
        """Where the descriptor computes."""
        return self.mean.device

    def forward(self, crops: Tensor, photographs: bool = False) -> Tensor:
        if photographs and self.mirror:
            return self(torch.cat([crops, crops.flip(-1)])).unflatten(0, (2, -1)).mean(0)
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
