"""A small network that tells a bare, upright face from a covered one, and from everything else.

The detector also finds faces in hands and in heads that are upside down. The descriptors of such crops, and
of masked faces, lie close together whoever they show, so strangers would match.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from gazesim.files.store import SHIPPED_WEIGHTS, load_tensors

KIND = "face screen"
FILE = SHIPPED_WEIGHTS / "face_screen.safetensors"
BARE, COVERED, OTHER = range(3)


class Screen(nn.Module):
    """Aligned crops [N, 3, side, side] to the logits [N, 3] of `BARE`, `COVERED` and `OTHER`."""

    side = 32

    def __init__(self, widths: tuple[int, ...] = (3, 16, 32, 48)) -> None:
        super().__init__()
        stages = [
            nn.Sequential(nn.Conv2d(*pair, 3, padding=1), nn.MaxPool2d(2), nn.ReLU())
            for pair in pairwise(widths)
        ]
        cells = (self.side >> len(stages)) ** 2
        self.layers = nn.Sequential(
            *stages, nn.Flatten(), nn.Linear(cells * widths[-1], 48), nn.ReLU(), nn.Linear(48, 3)
        )

    @classmethod
    def load(cls) -> "Screen":
        """The network that `scripts.train_screen` stored."""
        with torch.device("meta"):
            screen = cls()
        screen.load_state_dict(load_tensors(FILE, KIND)[0], assign=True)
        return screen.requires_grad_(False)

    def forward(self, crops: Tensor) -> Tensor:
        centred = crops - crops.mean((2, 3), keepdim=True)
        return self.layers(centred * (centred.square().mean((1, 2, 3), keepdim=True) + 1e-4).rsqrt())
