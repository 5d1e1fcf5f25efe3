"""Where the target ends, and whether the box is on it: a small network that reads maps around the box.

The maps say how far each cell looks and moves like the target, and never what it shows. So the network learns
nothing about kinds of objects, and a few dozen clips can train it.
"""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softshrink

from gazesim.files.store import SHIPPED_WEIGHTS, load_tensors
from gazesim.geometry import cell_centres, resample, upright_size
from gazesim.settings import Part, setting, weights

KIND = "extent"


class Reading(NamedTuple):
    """The network's answer. Edges are left, top, right and bottom, and move by shares of the box's size."""

    shift: Tensor  # [B, 4]
    log_spread: Tensor  # [B, 4]: the log of the shift's expected error
    overlap: Tensor  # [B]: the logit of the box's expected overlap with the target


class EdgeNetwork(nn.Module):
    """Convolutions, then one head that reads each of the four edges from the profile across it.

    It reads `maps` maps of `cells` x `cells`, over `reach` times the box.
    """

    def __init__(self, maps: int = 14, cells: int = 20, reach: float = 2.2, width: int = 16) -> None:
        super().__init__()
        self.cells, self.reach = cells, reach
        self.trunk = nn.Sequential(
            nn.Conv2d(maps, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU()
        )
        self.edge = nn.Sequential(nn.Linear(2 * width * cells, 2 * width), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(4 * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 3))
        self.outwards = nn.Buffer(torch.tensor([-1.0, -1, 1, 1]) / 3, persistent=False)

    def forward(self, maps: Tensor) -> Reading:
        features = self.trunk(maps)
        both = torch.stack([features, features.mT], 1)
        beside, within = self.cells // 6, self.cells // 4
        profiles = torch.cat([both[..., beside:-beside, :].amax(3), both[..., within:-within, :].mean(3)], 2)
        edges = self.edge(torch.cat([profiles.flip(-1), profiles], 1).flatten(2))
        answers = self.head(torch.cat([edges, edges.mean(1, keepdim=True).expand_as(edges)], -1))
        shift, log_spread, overlap = answers.unbind(-1)
        return Reading(shift * self.outwards, log_spread - 2, overlap.mean(1))


def log_scale(squares: Tensor) -> Tensor:
    """Squared differences of colour as a map for the network: from about -1 for none to 1 for large ones."""
    return (squares + 1e-4).log() / 4 + 1.5


class Extent(Part):
    """Moves the box's edges to the target's.

    The reported box takes most of the network's answer. The filter takes little, and only of a large one,
    since an error there would be learned, and the fovea is the more precise on a rigid target.
    """

    file: str | Path | None = weights(None, "Weights from `scripts.train_extent`; null for the shipped.")
    spread: float = setting(0.15, "An edge whose expected error is this moves half as far.", strict=True)
    reported: float = setting(0.8, "The share of the answer that the reported box takes.", 0, 1)
    slack: float = setting(0.06, "The filter ignores this much of it, in box sizes,")
    gain: float = setting(0.25, "and takes this share of the rest.", 0, 1)

    def setup(self) -> None:
        with torch.random.fork_rng([]):
            self.network = EdgeNetwork().requires_grad_(False)
        self.network.load_state_dict(
            load_tensors(self.file or SHIPPED_WEIGHTS / "extent.safetensors", KIND)[0]
        )
        self.line = nn.Buffer(cell_centres(self.network.cells), persistent=False)

    def window(self, poses: Tensor) -> Tensor:
        """The upright windows [B, 5] that the network reads around `poses` [B, 5]."""
        return pad(torch.cat([poses[:, :2], (upright_size(poses) * self.network.reach).log()], -1), (0, 1))

    def crop(self, maps: Tensor, region: Tensor, window: Tensor) -> Tensor:
        """`maps` [B, C, G, G] of `region`, on the network's cells of `window`."""
        return resample(maps, region, window, self.line)

    def in_frame(self, window: Tensor, frame_sizes: Tensor) -> Tensor:
        """The share [B, 1, G, G] of each cell of `window` that lies in a frame of `frame_sizes` [B, 2]."""
        size = window[:, 2:4, None].exp()
        places = window[:, :2, None].addcmul(size, self.line, value=0.5)
        depth = places.minimum(frame_sizes[..., None] - places) / size
        inside = (depth * len(self.line) + 0.5).clamp(0, 1)
        return inside[:, 1:, :, None] * inside[:, :1, None]

    def forward(self, reading: Reading, poses: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
        """What to add [B, 5] to `poses` in the filter, and what to add for the reported box."""
        shift = reading.shift / (1 + (reading.log_spread.exp() / self.spread).square())
        start, end = shift.split(2, -1)
        growth = (1 + end - start).clamp(0.5, 2).log()
        # The sides of a turned pose trade places.
        growth = growth.lerp(growth.flip(-1), poses[:, 4:].sin().square())
        change = torch.cat([start.lerp(end, 0.5), growth, torch.zeros_like(poses[:, 4:])], -1)
        units = pad(window[:, 2:4].exp() / self.network.reach, (0, 3), value=1)
        return softshrink(change, self.slack) * units * self.gain, change * units * self.reported
