"""Named sets of parts. Each is a function that gives the keyword arguments of `Engine`."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from gazesim.appearance.correlation import CorrelationModel
from gazesim.errors import InputError
from gazesim.filtering import BoxMotion, ParticleFilter
from gazesim.gaze import BayesOpt
from gazesim.tracking.loss import LossRule


def default() -> dict[str, Any]:
    """The most accurate tracker for real video."""
    return {
        "appearance": CorrelationModel(),
        "filter": ParticleFilter(BoxMotion()),
        "policy": BayesOpt(),
        "loss": LossRule(),
    }


PRESETS: dict[str, Callable[[], dict[str, Any]]] = {
    "default": default,
    "fast": default,
    "paper": lambda: import_module("gazesim.tracking.paper").paper_parts(),
    "best": lambda: import_module("gazesim.tracking.paper").best_parts(),
}


def preset_parts(name: str) -> dict[str, Any]:
    """Fresh parts of the preset `name`."""
    if name not in PRESETS:
        raise InputError(f"Unknown tracker preset {name!r}. Choose from: {', '.join(PRESETS)}.")
    return PRESETS[name]()
