"""Train an encoder through an SVM layer on images whose scanner gives the class away, then swap the scanners.

Each image shows a faint grating, upright or level: that is its class. It comes from one of four scanners,
each of which shades it in its own way. In training, two scanners take most images of one class and two most
of the other; in the test it is the reverse. A plain SVM learns the scanner. SVM-minus is told each training
image's scanner, and learns the grating. Neither is told the scanner at test time.

    python examples/reversed_confound.py
"""

import argparse
import math

import torch
from torch import Tensor, nn

from gazesim.svm import SVMLayer

SIDE, FEATURES = 12, 16
# The share of a class's training images that come from its two usual scanners.
CONFOUND = 0.95
CONTRAST, NOISE = 0.35, 1.0


def make_images(count: int, confound: float, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Images [N, 1, 12, 12], classes [N] and scanners [N]."""
    labels, which = torch.randint(2, (2, count), generator=generator)
    usual = torch.rand(count, generator=generator) < confound
    scanners = 2 * torch.where(usual, labels, 1 - labels) + which
    across = torch.linspace(-1, 1, SIDE).expand(SIDE, SIDE)
    shading = torch.stack([across, across.T, -across, -across.T])
    phase = 2 * math.pi * torch.rand(count, 1, 1, generator=generator)
    # The phase is random, so no linear function of the pixels finds the grating: the encoder has to.
    grating = (3 * math.pi * torch.where(labels[:, None, None] == 1, across, across.T) + phase).sin()
    noise = torch.randn(count, SIDE, SIDE, generator=generator)
    return (CONTRAST * grating + NOISE * noise + shading[scanners])[:, None], labels, scanners


def train_and_test(use_scanners: bool, steps: int, seed: int) -> tuple[float, float]:
    """Held-out accuracy with the scanners as in training, and reversed."""
    generator = torch.Generator().manual_seed(seed)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        encoder = nn.Sequential(nn.Conv2d(1, FEATURES, 7), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    layer = SVMLayer(FEATURES, classes=2)
    optimiser = torch.optim.Adam(encoder.parameters(), lr=0.02)

    images, labels, scanners = make_images(4096, CONFOUND, generator)
    for _ in range(steps):
        # The SVM is fitted to one half of the minibatch, and the loss taken on the other.
        fit, held = torch.randperm(len(images), generator=generator)[:256].chunk(2)
        nuisance = scanners[fit] if use_scanners else None
        scores = layer(encoder(images[fit]), labels[fit], nuisance, queries=encoder(images[held]))
        optimiser.zero_grad()
        nn.functional.cross_entropy(scores, labels[held]).backward()
        optimiser.step()

    with torch.no_grad():
        layer.fit(encoder(images), labels, scanners if use_scanners else None).eval()
        tests = (make_images(2000, confound, generator) for confound in (CONFOUND, 1 - CONFOUND))
        same, reverse = ((layer(encoder(x)).argmax(1) == y).float().mean().item() for x, y, _ in tests)
    return same, reverse


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("Held-out accuracy   as in training   reversed")
    for name, use_scanners in (("SVM", False), ("SVM-minus", True)):
        same, reverse = train_and_test(use_scanners, options.steps, options.seed)
        print(f"{name:<19} {same:14.3f} {reverse:10.3f}")
