"""Stand-ins for MNIST: digits in Pillow's own font, as tensors and as idx files."""

import gzip
import struct

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from gazesim.data.digits import Digits


def typed_digits(each=1):
    """`each` of every digit in a row, 0 first, at a few sizes."""
    images = []
    for number in range(10 * each):
        image, font = Image.new("L", (28, 28)), ImageFont.load_default(24 + number % 3)
        ImageDraw.Draw(image).text((14, 14), str(number // each), 255, font, "mm", stroke_width=0.4)
        images.append(np.array(image))
    return Digits(torch.from_numpy(np.stack(images)), torch.arange(10 * each) // each)


def write_idx(folder, digits, part="t10k", packed=True):
    """Write `digits` as MNIST ships them."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in (("images", digits.images), ("labels", digits.labels.byte())):
        content = (
            struct.pack(f">{values.ndim + 1}I", 0x800 + values.ndim, *values.shape) + values.numpy().tobytes()
        )
        path = folder / f"{part}-{name}-idx{values.ndim}-ubyte{'.gz' * packed}"
        path.write_bytes(gzip.compress(content) if packed else content)
    return folder
