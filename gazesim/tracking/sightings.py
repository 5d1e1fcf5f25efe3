"""What a detector last showed of each target, by which it is known again after it was hidden."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gazesim.data.frames import Frames
from gazesim.data.windows import sample_windows
from gazesim.geometry import centres, to_poses


class Sighting(NamedTuple):
    """Plain numbers, which a saved state keeps among its notes."""

    frame: int
    box: list[float]
    velocity: list[float]  # of the centre, in pixels a frame
    colours: list[float]  # as `colours` gives them

    def expected(self, frame: int) -> list[float]:
        """The box on a later `frame`, had it gone straight on."""
        (x, y, w, h), (across, down), time = self.box, self.velocity, frame - self.frame
        return [x + across * time, y + down * time, w, h]

    def then(self, later: "Sighting", memory: float) -> "Sighting":
        """After a `later` one. Velocity and colours are means over about `memory` frames."""
        time = later.frame - self.frame
        share, old, new = time / (time + memory), torch.tensor(self.box), torch.tensor(later.box)
        moved = centres(new - old) / time
        mixed = torch.tensor(self.colours).lerp(torch.tensor(later.colours), min(share, 0.3))
        return later._replace(
            velocity=torch.tensor(self.velocity).lerp(moved, share).tolist(),
            colours=normalize(mixed, dim=0).tolist(),
        )


def colours(frames: Frames, boxes: Tensor, bands: int = 3, levels: int = 5) -> Tensor:
    """Root histograms [N, D] of `bands` down each box. Their dot product is Bhattacharyya's coefficient."""
    if not len(boxes):
        return torch.zeros(0, bands * levels**3)
    middles = to_poses(boxes) + boxes.new_tensor([0, 0, -0.5, -0.1, 0])
    pixels = (
        sample_windows(frames, middles, 8 * bands, 16 * bands).flatten(2).unflatten(2, (bands, -1)).cpu()
        / 255
    )
    # A pixel is shared between the two nearest levels, so that a small change of light changes little.
    shares = (1 - (pixels[..., None] * (levels - 1) - torch.arange(levels)).abs()).clamp(min=0)
    counts = torch.einsum("nspr,nspg,nspb->nsrgb", *shares.unbind(1))
    return normalize(counts.flatten(1).sqrt(), dim=-1)
