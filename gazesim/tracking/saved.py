"""A saved tracker: its running state, with the settings and weights that it ran under.

Those come back when it is opened, so a default can be retuned without stranding it. Only what the opening
tracker has itself changed from its preset must agree with the file.
"""

import ast
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gazesim.appearance.correlation import TAUGHT, CorrelationModel
from gazesim.errors import InputError
from gazesim.files.store import load_tensors, save_tensors
from gazesim.geometry import to_poses
from gazesim.records import flatten
from gazesim.settings import CLASS, describe, dotted, revise
from gazesim.tracking.engine import Engine
from gazesim.tracking.presets import preset_engine
from gazesim.tracking.state import TrackState

KIND = "tracker state"
VERSION = 2
WEIGHTS = "weights."


class Saved(NamedTuple):
    """What a file holds. `tensors` are those of the state, by name, and `notes` is a JSON value."""

    preset: str
    engine: Engine
    tensors: dict[str, Tensor]
    notes: dict[str, Any]


def save_state(
    path: str | Path, preset: str, engine: Engine, state: TrackState, notes: dict[str, Any]
) -> None:
    """Store `state` with all that `engine` is made of."""
    about = {"preset": preset, "settings": describe(engine, sources=False), "sums": _sums(engine)}
    save_tensors(path, KIND, flatten(state) | engine.state_dict(prefix=WEIGHTS), notes | about, VERSION)


def open_state(path: str | Path, preset: str, engine: Engine) -> Saved:
    """The file at `path`, for a tracker that was built from `preset` and has `engine`."""
    tensors, notes = load_tensors(path, KIND, VERSION)
    if "parts" in notes:
        tensors, notes = _from_version_1(tensors, notes)
    stored, usual = dict(dotted(notes["settings"])) | notes["sums"], _facts(preset_engine(preset))
    chosen = {name: value for name, value in _facts(engine).items() if usual.get(name, ...) != value}
    differing = [
        name.removesuffix(f".{CLASS}") for name in chosen if stored.get(name, chosen[name]) != chosen[name]
    ]
    if preset not in ("default", notes["preset"]):
        differing = [f"it is the preset {notes['preset']}"]
    if not differing:
        start = engine if chosen else preset_engine(notes["preset"])
        engine = revise(start, notes["settings"])
        weights = {name: tensors.get(WEIGHTS + name, own) for name, own in engine.state_dict().items()}
        if all(weights[name].shape == own.shape for name, own in engine.state_dict().items()):
            engine.load_state_dict(weights)
        sums = _sums(engine)
        differing = [name for name, value in notes["sums"].items() if sums.get(name, value) != value]
    if differing:
        raise InputError(f"{path} was saved by a tracker with other settings: {', '.join(differing[:4])}.")
    if isinstance(engine.appearance, CorrelationModel) and "state.template.original.odds" not in tensors:
        tensors = tensors | _originals(engine.appearance, tensors)
    return Saved(notes["preset"], engine, tensors, notes)


def _facts(engine: Engine) -> dict[str, Any]:
    return dict(dotted(describe(engine, sources=False))) | _sums(engine)


def _sums(engine: Engine) -> dict[str, str]:
    # Four digits, because weights that are computed at start-up differ in the last bit between machines.
    return {name: f"{tensor.abs().double().sum():.4g}" for name, tensor in engine.state_dict().items()}


def _originals(model: CorrelationModel, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """What version 1 lacks of the user's boxes, from its first templates, since a target may now be lost.

    They hold the first window's features, faded and less their means. Those of colour follow from the
    histogram of the surroundings.
    """
    device, first = model.filters.device, "state.first_template."
    spectrum, histograms, boxes = (
        tensors[name].to(device)
        for name in (first + "periphery.first", first + "histograms", "state.first_box")
    )
    features = torch.fft.irfft2(spectrum) / model.periphery.fade
    channels, owned = features[:, :-1], features[:, -1:] / model.periphery.ownership_weight
    colours = model.features.colour_channels(model.colour.bin_colours(device)[None] * model.features.cell**2)
    channels[:, 2 * len(model.filters) :] += (histograms[:, 1] @ colours[0].T)[..., None, None]
    owned += torch.linalg.vecdot(histograms[:, 1], model.colour.odds(histograms)).view(-1, 1, 1, 1)
    original = model.original(channels, owned, histograms, to_poses(boxes))
    added: dict[str, Tensor] = {}
    usual = model.confidence.first_usual[TAUGHT:].expand(len(boxes), -1)
    for name in ("state.template.", first):
        added |= flatten(original, name + "original")
        added[name + "usual"] = torch.cat([tensors[name + "usual"].to(device), usual], -1)
    return added


def _from_version_1(tensors: dict[str, Tensor], notes: dict[str, Any]) -> tuple[dict[str, Tensor], Any]:
    """Version 1 has a summary of its parts. It gives the preset and the sizes; the rest are today's."""
    parts = notes["parts"]

    def values(prefix: str, *names: str) -> dict[str, Any]:
        keys = {name: f"tracker.{prefix}{name}" for name in names}
        return {name: ast.literal_eval(parts[key]) for name, key in keys.items() if key in parts}

    appearance = {
        name: own for name in ("periphery", "fovea") if (own := values(f"appearance.{name}.", "cells"))
    }
    policy = values("policy.", "memory", "drift", "beta", "caution", "extent", "rate", "gamma")
    if "state.policy.shortlist.lift" in tensors:
        policy["regions"] = round((tensors["state.policy.shortlist.lift"].shape[1] - 1) ** 0.5)
    if "state.policy.log_weights" in tensors:
        policy["side"] = round(tensors["state.policy.log_weights"].shape[1] ** 0.5)
    homes = {"CorrelationModel": "appearance.correlation", "GlimpseModel": "appearance.glimpse"}
    homes |= {"DigitRecogniser": "appearance.recognition", "BayesOpt": "gaze.bayesopt"}
    homes |= dict.fromkeys(["Hedge", "EXP3"], "gaze.bandits")
    homes |= dict.fromkeys(["Random", "Centre", "Fixed", "RoundRobin"], "gaze.baselines")
    settings = values("", "fixate_every")
    if parts["tracker.filter"] == "ParticleFilter":
        settings["filter"] = values("filter.", "count", "resample_below")
    for name, own in {"appearance": appearance, "policy": policy}.items():
        if (kind := parts[f"tracker.{name}"]) in homes:
            settings[name] = {CLASS: f"gazesim.{homes[kind]}.{kind}", **own}

    preset = "fast" if settings["fixate_every"] > 1 else "default"
    if "tracker.appearance.sensor" in parts and parts["loss"].startswith("LossRule(lose=0,"):
        preset = "best" if parts["tracker.filter.motion.leap"] == "6" else "paper"
    weights = {"appearance.periphery.features.filters": "appearance.filters"}
    weights |= {
        name: name.replace(".rbm.", ".machine.") for name in parts if name.startswith("appearance.rbm.")
    }
    sums = {new: parts[old] for old, new in weights.items() if old in parts}
    renamed = {
        name.replace(".periphery.histograms", ".histograms").replace(".periphery.odds", ".odds"): tensor
        for name, tensor in tensors.items()
    }
    return renamed, notes | {"preset": preset, "settings": settings, "sums": sums}
