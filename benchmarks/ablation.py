"""What each part of the default tracker is worth, and whether gaze helps with half the target covered."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import mean
from typing import Any

from torch import Tensor

from benchmarks.harness import Row, main
from benchmarks.runs import Run, half_covered
from benchmarks.sequences import auc, read_sequences, seeds
from benchmarks.trackers import follow_together
from gazesim.appearance.base import Match
from gazesim.appearance.correlation import CorrelationModel
from gazesim.appearance.rbm import PATCH_RBM, FactoredRBM
from gazesim.filtering import Belief, BoxMotion, ParticleFilter
from gazesim.gaze import Fixed, Random
from gazesim.gaze.base import gaze_grid
from gazesim.geometry import Heatmap, cell_grid, to_frame
from gazesim.tracking import LossRule, Tracker


class Maximum(ParticleFilter):
    """No filter: go to the periphery's highest cell, and take the pose there that the fovea likes best."""

    def predict(self, belief: Belief, noise: Tensor, guide: Heatmap | None = None) -> Belief:
        assert guide is not None
        cells = guide.values.shape[-1]
        peak = cell_grid(cells, noise.device)[guide.values.flatten(1).argmax(-1), None]
        particles = super().predict(belief, noise).particles
        particles[..., :2] = to_frame(peak + (2 * noise[..., :2] - 1) / cells, guide.region)
        particles[..., 5:] = 0
        return self.init(particles)

    def update(self, belief: Belief, log_likelihood: Tensor) -> Belief:
        best = log_likelihood.argmax(-1).view(-1, 1, 1).expand_as(belief.particles)
        return self.init(belief.particles.gather(1, best))


class Blind(CorrelationModel):
    """The fovea judges confidence, and has no say in the pose."""

    def match(self, *arguments: Any) -> Match:
        match = super().match(*arguments)
        return replace(match, log_likelihood=0 * match.log_likelihood)


def untrained_rbm() -> FactoredRBM:
    """Random filters on the trained machine's whitened components."""
    trained = FactoredRBM.load(PATCH_RBM)
    rbm = FactoredRBM(**trained.sizes)
    rbm.whitening.copy_(trained.whitening)
    return rbm


def measure(options: argparse.Namespace) -> Iterator[Row]:
    sequences = read_sequences(options)

    def score(parts: dict[str, Any], runs: Callable[[int], Sequence[Run]]) -> float:
        create = partial(Tracker, device=options.device, **parts)
        return mean(
            auc(follow_together(partial(create, seed=seed), runs(seed)), runs(seed))
            for seed in seeds(options)
        )

    variants: dict[str, dict[str, Any]] = {
        "default": {},
        "the likelihood's maximum, no filter": {"filter": Maximum(BoxMotion())},
        "an untrained RBM": {"appearance": CorrelationModel(untrained_rbm())},
        "random gaze": {"policy": Random()},
        "centre gaze": {"policy": Fixed((0, 0))},
        "no fovea, and so a fixed size": {
            "appearance": Blind(),
            "filter": ParticleFilter(BoxMotion(scale=0, aspect=0, angle=0)),
        },
        "no aspect or angle": {"filter": ParticleFilter(BoxMotion(aspect=0, angle=0))},
        "no colour score": {"appearance": {"periphery": {"colour_weight": 0}}},
        "no loss or re-detection": {"loss": LossRule(lose=0)},
    }
    for name, parts in variants.items():
        yield Row("forwards", name, score(parts, lambda _: sequences), "AUC")

    gazes = {"learned gaze": {}, "random gaze": {"policy": Random()}}
    gazes |= {f"fixed at {x:.2f}, {y:.2f}": {"policy": Fixed((x, y))} for x, y in gaze_grid(3).tolist()}
    for name, parts in gazes.items():
        yield Row(
            "half covered",
            name,
            score(parts, lambda seed: [half_covered(run, seed) for run in sequences]),
            "AUC",
        )


if __name__ == "__main__":
    main(measure)
