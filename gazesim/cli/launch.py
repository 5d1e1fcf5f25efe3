"""Hands a parsed command to Hydra, which composes its config and runs it once or as a sweep."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gazesim.cli.job import Job, choose_folder
from gazesim.errors import InputError

# A setting inside a part, with or without a plus. The configs name parts and do not repeat their settings, so
# Hydra may or may not know the key; the part itself checks it.
NESTED = re.compile(r"\+{0,2}(?P<assignment>(?!hydra\.)(?P<part>\w+)(\.\w+)+=.*)", re.DOTALL)


class _Refusal(BaseException):
    """Carries bad input out through Hydra, which adds a message of its own to any `Exception`."""


def launch(command: ModuleType, arguments: Namespace, overrides: list[str]) -> None:
    """Run `command` under the config that shares its name."""
    name = command.__name__.rpartition(".")[2]
    run: Callable[[Job], None] = command.run
    folder = choose_folder(name, arguments)
    nested = [NESTED.fullmatch(override) for override in overrides]
    overrides = [
        f"++{own['assignment']}" if own else given for own, given in zip(nested, overrides, strict=True)
    ]

    def task(config: DictConfig) -> None:
        own = folder / str(HydraConfig.get().job.num) if arguments.multirun else folder
        # The classes that a user's configs name may lie beside them.
        modules = [str(arguments.config_dir.resolve())] if arguments.config_dir else []
        try:
            for override in filter(None, nested):
                if OmegaConf.select(config, f"{override['part']}._target_") is None:
                    raise InputError(
                        f"Unknown setting {override[0]}: this command has no part {override['part']}."
                    )
            with _replaced(sys.path, sys.path + modules):
                run(Job(arguments, config, own))
        except (InputError, OSError, OmegaConfBaseException) as error:
            raise _Refusal(str(error)) from error

    flags = ["--multirun"] * arguments.multirun
    if arguments.config_dir:
        if not arguments.config_dir.is_dir():
            raise InputError(f"--config-dir {arguments.config_dir} is not a folder.")
        flags += ["--config-dir", str(arguments.config_dir.resolve())]
    # Hydra's grammar rejects many folder names, so the sweep's folder travels in the environment.
    environment = {"HYDRA_FULL_ERROR": "1", "GAZESIM_SWEEP_FOLDER": str(folder.resolve())}
    with _replaced(sys.argv, ["gazesim", *flags, *overrides]), _exported(environment):
        try:
            hydra.main("pkg://gazesim.conf", name, version_base="1.3")(task)()
        except _Refusal as refusal:
            raise InputError(str(refusal)) from refusal
        except (HydraException, OmegaConfBaseException) as error:
            reason = str(error).split("Config search path")[0].split("See https://")[0]
            raise InputError(f"Bad configuration: {' '.join(reason.split())}") from error


@contextmanager
def _replaced(items: list[str], others: list[str]) -> Iterator[None]:
    before, items[:] = items[:], others
    try:
        yield
    finally:
        items[:] = before


@contextmanager
def _exported(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
