"""What each part of the default tracker is worth, on held-out sequences forwards and reversed."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from benchmarks.harness import Row, main
from benchmarks.runs import passes
from benchmarks.sequences import auc, doubts, read_sequences, scored
from benchmarks.trackers import follow_together
from gazesim.appearance.base import Match
from gazesim.appearance.correlation import CorrelationModel
from gazesim.appearance.rbm import PATCH_RBM, FactoredRBM
from gazesim.filtering import Belief, BoxMotion, ParticleFilter
from gazesim.gaze import Random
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


def deaf_to(cue: int) -> CorrelationModel:
    """The model whose confidence sees the cue of that number, and what is usual for it, as a constant."""
    model = CorrelationModel()
    own, columns = model.confidence, [cue, cue + len(model.confidence.first_usual)]
    own.bias += own.weight[:, columns].sum(-1) * own.first_usual[cue]
    own.weight[:, cue :: len(own.first_usual)] = 0
    return model


def measure(options: argparse.Namespace) -> Iterator[Row]:
    runs = [run for group in passes(read_sequences(options)).values() for run in group]
    no_extent = {"gain": 0, "reported": 0}
    variants: dict[str, dict[str, Any]] = {
        "default": {},
        "no extent": {"appearance": {"extent": no_extent}},
        "extent in the reported box only": {"appearance": {"extent": {"gain": 0}}},
        "no background score": {"appearance": {"background": {"weight": 0}}},
        "no judge": {"appearance": deaf_to(6)},
        "no network in the confidence": {"appearance": deaf_to(7)},
        "no stillness": {"stillness": {"noise": 0}},
        "no rule for fast motion": {"filter": {"motion": {"fast": None}}},
        "no loss or re-detection": {"loss": LossRule(lose=0)},
        "the likelihood's maximum, no filter": {"filter": Maximum(BoxMotion())},
        "an untrained RBM": {"appearance": CorrelationModel(untrained_rbm())},
        "random gaze": {"policy": Random()},
        "no fovea in the pose": {
            "appearance": Blind(),
            "filter": {"motion": {"scale": 0, "aspect": 0, "angle": 0}},
        },
        "no aspect or angle": {"filter": {"motion": {"aspect": 0, "angle": 0}}},
        "no colour score": {"appearance": {"periphery": {"colour_weight": 0}}},
    }
    for name, parts in variants.items():
        tracks = follow_together(partial(Tracker, device=options.device, **parts), runs)
        yield Row("both ways", name, auc(tracks, runs), "AUC", notes={**doubts(*scored(tracks, runs))})


if __name__ == "__main__":
    main(measure)
