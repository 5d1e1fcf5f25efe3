"""Third-party weight files: taken from a local folder or downloaded once, and always checksummed."""

import bz2
import hashlib
import os
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import torch

from gazesim.errors import InputError
from gazesim.files.store import replacing

# Seconds of silence after which a server counts as unreachable, so that a blocked network cannot hang a run.
TIMEOUT = 20


class ModelFile(NamedTuple):
    """A file under its maker's name. `sha256` is of the unpacked file, where the address ends in `.bz2`."""

    name: str
    url: str
    sha256: str


def find(model: ModelFile) -> Path | None:
    """The path of `model` in the folder `GAZESIM_MODELS`, or else in torch hub's cache, or None."""
    folder = os.environ.get("GAZESIM_MODELS")
    places = [Path(folder, model.name).expanduser()] if folder else []
    return next((path for path in (*places, _cached(model)) if path.is_file()), None)


def fetch(model: ModelFile) -> Path:
    """The path of `model`, whose checksum has been checked. It is downloaded if `find` has no copy."""
    if path := find(model):
        if not _is_intact(model, path.read_bytes()):
            raise InputError(f"{path} does not match its checksum: delete it, or get it from {model.url}")
        return path
    cached = _cached(model)
    content = _download(model)
    cached.parent.mkdir(parents=True, exist_ok=True)
    with replacing(cached) as temporary:
        temporary.write_bytes(content)
    return cached


def _cached(model: ModelFile) -> Path:
    return Path(torch.hub.get_dir(), "checkpoints", model.name)


def _download(model: ModelFile) -> bytes:
    packed = model.url.endswith(".bz2")
    advice = f"Put {model.url}{', unpacked,' * packed} in a folder and set GAZESIM_MODELS to that folder."
    try:
        with urlopen(model.url, timeout=TIMEOUT) as response:
            content = bz2.decompress(response.read()) if packed else response.read()
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"Cannot download {model.name} ({error}). {advice}") from error
    if not _is_intact(model, content):
        raise InputError(f"The download of {model.name} does not match its checksum. {advice}")
    return content


def _is_intact(model: ModelFile, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == model.sha256
