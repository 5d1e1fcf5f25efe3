"""A picture of an RBM's filters."""

import math
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad

from gazesim.files.store import replacing

PICTURE_WIDTH = 900


def save_filters(filters: Tensor, path: Path) -> None:
    """Draw `filters` [F, h, w] side by side, each at full contrast with zero as mid grey."""
    tiles = filters / filters.abs().amax((1, 2), keepdim=True).clamp(min=torch.finfo(filters.dtype).tiny)
    columns = math.ceil(math.sqrt(2 * len(tiles)))
    tiles = pad(tiles, (1, 0, 1, 0, 0, -len(tiles) % columns), value=1)
    sheet = pad(
        tiles.unflatten(0, (-1, columns)).transpose(1, 2).flatten(2).flatten(0, 1), (0, 1, 0, 1), value=1
    )
    picture = Image.fromarray((127.5 * (sheet + 1)).round().byte().numpy())
    zoom = max(1, PICTURE_WIDTH // picture.width)
    with replacing(path) as temporary:
        picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST).save(
            temporary
        )
