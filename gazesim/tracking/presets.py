"""Named sets of parts. Each is a function that gives the keyword arguments of `Engine`."""

from collections.abc import Callable
from typing import Any

from gazesim.appearance.correlation import CorrelationModel
from gazesim.errors import InputError
from gazesim.filtering import BoxMotion, ParticleFilter
from gazesim.gaze import BayesOpt
from gazesim.tracking.loss import LossRule
from gazesim.tracking.paper import best_parts, paper_parts


def default_parts() -> dict[str, Any]:
    """The most accurate tracker for real video."""
    return {
        "appearance": CorrelationModel(),
        "filter": ParticleFilter(BoxMotion()),
        "policy": BayesOpt(),
        "loss": LossRule(),
    }


def fast_parts() -> dict[str, Any]:
    """The same with smaller windows, fewer particles, and the fovea on every other frame."""
    return {
        "appearance": CorrelationModel(periphery=24, fovea=16),
        "filter": ParticleFilter(BoxMotion(), 96),
        "policy": BayesOpt.preset("fast"),
        "loss": LossRule(),
        "fixate_every": 2,
    }


PRESETS: dict[str, Callable[[], dict[str, Any]]] = {
    "default": default_parts,
    "fast": fast_parts,
    "paper": paper_parts,
    "best": best_parts,
}


def preset_parts(name: str) -> dict[str, Any]:
    """Fresh parts of the preset `name`."""
    if name not in PRESETS:
        raise InputError(f"Unknown tracker preset {name!r}. Choose from: {', '.join(PRESETS)}.")
    return PRESETS[name]()
