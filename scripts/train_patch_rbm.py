"""Rebuilds gazesim/weights/patch_rbm.safetensors from photographs that scikit-image ships.

python scripts/train_patch_rbm.py [--size 5] [--filters 12] [--components 9] [--picture filters.png]
"""

import argparse
from pathlib import Path

import skimage
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from gazesim.appearance.rbm import PATCH_RBM, FactoredRBM
from gazesim.plotting.filters import save_filters
from gazesim.training.fit import fit_rbm
from gazesim.training.samples import random_patches, without_brightness

# All are in scikit-image's wheel, and public domain or CC0.
PHOTOGRAPHS = ("astronaut", "camera", "chelsea", "coffee", "rocket")
# A tracker sees most targets shrunk, so the filters learn from several scales.
REDUCTIONS = (1, 2, 3)
PATCHES_PER_VIEW = 3000


def photograph_patches(size: int, generator: torch.Generator) -> torch.Tensor:
    """Grey patches [N, size * size], in all four quarter turns so that neither axis is favoured."""
    patches = []
    for name in PHOTOGRAPHS:
        photograph = Image.fromarray(getattr(skimage.data, name)()).convert("L")
        for reduction in REDUCTIONS:
            grey = pil_to_tensor(photograph.reduce(reduction))[0] / 255
            patches += [
                random_patches(grey.rot90(turn), size, PATCHES_PER_VIEW, generator) for turn in range(4)
            ]
    return without_brightness(torch.cat(patches).flatten(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=5, help="side of a patch in pixels")
    parser.add_argument("--filters", type=int, default=12)
    parser.add_argument("--components", type=int, default=9, help="whitened components")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=PATCH_RBM)
    parser.add_argument("--picture", type=Path, help="also draw the filters to this PNG file")
    arguments = parser.parse_args()
    size, seed = arguments.size, arguments.seed
    patches = photograph_patches(size, torch.Generator().manual_seed(seed))
    rbm = FactoredRBM(size * size, arguments.components, arguments.filters, seed=seed)
    fit_rbm(rbm, patches, steps=arguments.steps, seed=seed).save(arguments.out)
    if arguments.picture:
        save_filters(rbm.pixel_filters().view(-1, size, size), arguments.picture)


if __name__ == "__main__":
    main()
