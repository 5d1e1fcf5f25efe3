"""What a command is given: its arguments, its config and a folder for results."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from gazesim.devices import resolve_device
from gazesim.errors import InputError
from gazesim.files.store import replacing
from gazesim.runs.folder import CONFIG, ResultsFolder
from gazesim.settings import CLASS, Part, describe


def add_output_arguments(parser: ArgumentParser) -> None:
    """The arguments of every command that writes results."""
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a new dated folder in outputs/")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results in that folder")


def dated_folder(command: str) -> Path:
    """A new folder for a run without --out, not yet created."""
    stamp = f"{command}-{datetime.now():%Y-%m-%d-%H%M%S}-{os.getpid()}"
    names = (Path("outputs", stamp + f"-{attempt}" * (attempt > 0)) for attempt in count())
    return next(name for name in names if not name.exists())


@dataclass
class Job:
    """One run of a command. In a sweep, `number` names its own part of the `results` folder."""

    arguments: Namespace
    config: DictConfig
    results: ResultsFolder
    number: str = ""
    _built: dict[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        """Where the results will be once the run has succeeded."""
        return self.results.path / self.number

    @property
    def work(self) -> Path:
        """Where they are until then."""
        return self.results.work / self.number

    @cached_property
    def out(self) -> Path:
        """`work`, to write in. The first use saves the config there, so check the input before."""
        self.work.mkdir(parents=True, exist_ok=True)
        with replacing(self.work / CONFIG) as temporary:
            OmegaConf.save(self._whole_config(), temporary)
        return self.work

    @cached_property
    def device(self) -> torch.device:
        """The configured device."""
        return resolve_device(self.config.device)

    def build(self, key: str, **extra: Any) -> Any:
        """The object that the config describes under `key`."""
        try:
            self._built[key] = instantiate(self.config[key], _convert_="all", **extra)
        except InstantiationException as error:
            if isinstance(error.__cause__, InputError | MemoryError):
                raise error.__cause__ from None
            raise InputError(f"Cannot build `{key}` from the config: {error.__cause__ or error}") from error
        return self._built[key]

    def _whole_config(self) -> dict[str, Any]:
        """The config, with every setting that the parts built from it left at its default."""
        config: Any = OmegaConf.to_container(self.config, resolve=True)
        for key, built in self._built.items():
            config[key] = _overlaid(
                describe(built) if isinstance(built, Part) else getattr(built, "settings", {}), config[key]
            )
        return config


def _overlaid(settings: Any, given: Any) -> Any:
    if not (isinstance(settings, dict) and isinstance(given, dict)):
        return given
    if not given.get(CLASS, "gazesim.").startswith("gazesim."):
        return given  # A user's own class may take other arguments than it has attributes.
    return given | settings | {key: _overlaid(settings.get(key), value) for key, value in given.items()}
