"""The LBP family on 100 x 100 faces, beside scikit-image's LBP with NumPy histograms."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from skimage.feature import local_binary_pattern

from benchmarks.harness import Row, main, rate
from gazesim.faces.lbp import CSLBP, FPLBP, LBP

CELL = ((np.arange(100) * 6 // 100)[:, None] * 5 + np.arange(100) * 5 // 100) * 59


def scikit_image_lbp(faces: np.ndarray) -> np.ndarray:
    """The same 6 x 5 cells of 59 bins."""
    codes = (local_binary_pattern(face, 8, 1, "nri_uniform").astype(int) for face in faces)
    counts = np.stack([np.bincount((own + CELL).ravel(), minlength=1770) for own in codes]).reshape(
        -1, 30, 59
    )
    return np.sqrt(counts / counts.sum(2, keepdims=True)).reshape(len(faces), -1)


def measure(options: Namespace) -> Iterator[Row]:
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(256 if options.quick else 2048, 1, 25, 25, generator=generator)
    faces = (255 * torch.nn.functional.interpolate(coarse, (100, 100), mode="bilinear")).byte()[:, 0]
    peer = partial(scikit_image_lbp, faces[:256].numpy())
    yield rate("LBP", "scikit-image", peer, 256, "faces/s", torch.device("cpu"), peer=True)
    for kind in (LBP, CSLBP, FPLBP):
        work = partial(kind().to(options.device), faces.to(options.device))
        yield rate(kind.__name__, "gazesim", work, len(faces), "faces/s", options.device)


if __name__ == "__main__":
    main(measure)
