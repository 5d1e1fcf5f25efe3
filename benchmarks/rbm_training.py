"""Training samples a second for both RBMs, with scikit-learn's BernoulliRBM beside the binary one."""

import argparse
from collections.abc import Iterator
from functools import partial

import torch
from sklearn.neural_network import BernoulliRBM

from benchmarks.harness import Row, main, rate
from gazesim.appearance.rbm import BinaryRBM, FactoredRBM
from gazesim.training.fit import fit_rbm

# Inputs, hidden units, batch size and steps: the gaze paper's machine, and one for whole digits.
BINARY = [(132, 500, 100, 500), (784, 1024, 512, 40)]
# Inputs, components, factors, batch size and steps: the shipped filters, and 16x16 patches.
FACTORED = [(25, 9, 12, 128, 300), (256, 128, 256, 512, 20)]


def measure(options: argparse.Namespace) -> Iterator[Row]:
    generator, cases = torch.Generator().manual_seed(0), slice(1 if options.quick else None)
    timed = partial(rate, unit="samples/s", device=options.device)
    for inputs, hidden, batch, steps in BINARY[cases]:
        case, data = (
            f"binary {inputs} x {hidden}, batch {batch}",
            torch.rand(batch * steps, inputs, generator=generator),
        )
        ours = partial(
            fit_rbm, BinaryRBM(inputs, hidden), data, steps=steps, batch_size=batch, device=options.device
        )
        yield timed(case, "gazesim", ours, len(data))
        peer = BernoulliRBM(hidden, batch_size=batch, n_iter=1, random_state=0)
        yield timed(case, "scikit-learn", partial(peer.fit, data.numpy()), len(data), peer=True)
    for inputs, components, factors, batch, steps in FACTORED[cases]:
        rbm, data = (
            FactoredRBM(inputs, components, factors),
            torch.rand(batch * steps, inputs, generator=generator),
        )
        ours = partial(fit_rbm, rbm, data, steps=steps, batch_size=batch, device=options.device)
        yield timed(f"factored {components} x {factors}, batch {batch}", "gazesim", ours, len(data))


if __name__ == "__main__":
    main(measure)
