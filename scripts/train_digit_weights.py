"""Rebuilds the shipped digit weights: the two glimpse RBMs, then the multi-fixation RBM on the binary one.

python scripts/train_digit_weights.py --data MNIST_FOLDER

The shipped weights come from a folder with the test file alone, so from the 8,000 digits not held out.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from gazesim.appearance.glimpse import DIGIT_RBMS
from gazesim.appearance.glimpse_rbm import GlimpseRBM
from gazesim.appearance.glimpse_sensor import (
    BOX_UNITS,
    GLIMPSE_SIZE,
    GlimpseSensor,
    build_pyramid,
    random_glimpses,
)
from gazesim.appearance.rbm import RBM, FactoredRBM
from gazesim.appearance.recognition import DIGIT_RECOGNISER, MultiFixationRBM
from gazesim.data.digit_videos import cluttered_digits
from gazesim.data.digits import CLASSES, Digits, load_digits
from gazesim.files.store import SHIPPED_WEIGHTS
from gazesim.training.fit import fit_rbm

GLIMPSES = 80_000
FACTORED_SIZES = (96, 192)  # Components and factors. Fewer components blur strokes, and more amplify noise.
STEPS, BATCH, RATE = 12_000, 128, 0.01  # Of the multi-fixation RBM, with Adam.
GENERATIVE_WEIGHT = 0.0005  # Of contrastive divergence beside -log p(y | h), whose scale is far smaller.
POSITION_ERROR, SCALE_ERROR = 0.7, 0.07  # A tracker's error in pixels, and variety in the digits' size.


def fixation_runs(
    digits: Digits, fixations: int, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """A batch of glimpses [B, T, 132], their gazes and labels. Runs range from staring to roaming the box."""
    rows = torch.randint(len(digits.labels), (BATCH,), generator=generator)
    # One in four has a neighbour in view.
    crowded, alone = digits.images[rows].tensor_split([BATCH // 4])
    stills = torch.cat([cluttered_digits(crowded, generator, 1), cluttered_digits(alone, generator, 0)])
    gazes = 2 * torch.rand(BATCH, fixations, 2, generator=generator) - 1
    roaming = (2 * torch.rand(BATCH, 1, 1, generator=generator)).clamp(max=1)
    gazes = (gazes.mean(1, keepdim=True)).lerp(gazes, roaming)
    zoom = (SCALE_ERROR * torch.randn(BATCH, 1, 2, generator=generator)).exp().expand_as(gazes)
    centres = stills.shape[1] / 2 + gazes * zoom * BOX_UNITS / 2
    centres += POSITION_ERROR * torch.randn(gazes.shape, generator=generator)
    padding = BOX_UNITS // 4  # Room for the errors above.
    pyramid = build_pyramid(torch.nn.functional.pad(stills / 255, (padding,) * 4))
    return GlimpseSensor().read(pyramid, centres + padding, zoom), gazes, digits.labels[rows]


def fit_recogniser(first_layer: RBM, digits: Digits, generator: torch.Generator) -> MultiFixationRBM:
    """Train on the hybrid objective: the class's exact log likelihood, and CD-1 on the features."""
    machine = MultiFixationRBM(first_layer.sizes["hidden"], CLASSES)
    optimiser = torch.optim.Adam(machine.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=STEPS)
    for _ in range(STEPS):
        with torch.no_grad():
            glimpses, gazes, labels = fixation_runs(digits, machine.sizes["fixations"], generator)
            features = first_layer.hidden(glimpses)
            noise = torch.rand(BATCH, machine.sizes["hidden"], generator=generator)
            fantasy = machine.reconstruct(features, gazes, labels, noise)
        energy = machine.free_energy(features, gazes)
        divergence = (energy - machine.free_energy(fantasy, gazes)).gather(1, labels[:, None]).mean()
        optimiser.zero_grad()
        (cross_entropy(-energy, labels) + GENERATIVE_WEIGHT * divergence).backward()
        optimiser.step()
        schedule.step()
    return machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of MNIST's idx files; else they are downloaded")
    parser.add_argument("--out", type=Path, default=SHIPPED_WEIGHTS)
    arguments = parser.parse_args()
    digits, generator = load_digits(arguments.data, "train"), torch.Generator().manual_seed(0)
    glimpses = random_glimpses(cluttered_digits(digits.images, generator), GLIMPSES, generator)
    arguments.out.mkdir(parents=True, exist_ok=True)
    binary = fit_rbm(GlimpseRBM(), glimpses)
    binary.save(arguments.out / DIGIT_RBMS["binary"].name)
    factored = fit_rbm(FactoredRBM(GLIMPSE_SIZE, *FACTORED_SIZES), glimpses)
    factored.save(arguments.out / DIGIT_RBMS["factored"].name)
    fit_recogniser(binary, digits, generator).save(arguments.out / DIGIT_RECOGNISER.name)


if __name__ == "__main__":
    main()
