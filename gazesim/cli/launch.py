"""Hands a parsed command to Hydra, which composes its config and runs it once or as a sweep."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gazesim.cli.console import notice, plain_warnings
from gazesim.cli.job import Job, dated_folder
from gazesim.cli.main import is_path
from gazesim.devices import device_name
from gazesim.errors import Fallback, InputError
from gazesim.evaluation.distributed import is_main
from gazesim.runs.folder import ResultsFolder

# A setting inside a part, with or without a plus. The configs name parts and do not repeat their settings, so
# Hydra may or may not know the key; the part itself checks it.
NESTED = re.compile(r"\+{0,2}(?P<assignment>(?!hydra\.)(?P<part>\w+)(\.\w+)+=.*)", re.DOTALL)


class _Refusal(BaseException):
    """Carries bad input out through Hydra, which adds a message of its own to any `Exception`."""


def launch(command: ModuleType, arguments: Namespace, overrides: list[str]) -> None:
    """Run `command` under the config that shares its name."""
    name, options = command.__name__.rpartition(".")[2], vars(arguments)
    if options.get("resume") and not arguments.out:
        raise InputError("There is nothing to resume: give the first run's --out.")
    results = ResultsFolder(
        options.get("out") or dated_folder(name),
        name,
        arguments.multirun or len(options.get("video", ())) > 1,
    )
    # Of the processes that share a command's work, the first writes.
    writes = "out" in options and (is_main() or not getattr(command, "SHARES_WORK", False))
    inputs = _inputs(arguments, overrides)
    with (
        results.claim(inputs, arguments.overwrite, options.get("resume", False)) if writes else nullcontext()
    ):
        _compose_and_run(command.run, name, arguments, [*map(_quoted, overrides)], results)
    if results.failures:
        raise InputError(f"These could not be done: {', '.join(results.failures)}. The others were.")


def _inputs(arguments: Namespace, overrides: list[str]) -> list[Path]:
    """The files and folders that a command is given to read."""
    values = [value for key, value in vars(arguments).items() if key not in ("out", "config_dir")]
    paths = [own for value in values for own in (value if isinstance(value, list) else [value])]
    named = [text.strip("'\"") for override in overrides for text in re.split("[=,]", override)[1:]]
    named += [override.partition("=")[2] for override in overrides]
    return [own for own in paths if isinstance(own, Path)] + [
        Path(own) for own in named if is_path(own) and Path(own).is_file()
    ]


def _quoted(override: str) -> str:
    """`override`, with quotes around a path or a word that Hydra's grammar would refuse or misread."""
    key, _, value = override.partition("=")

    def quoted(text: str) -> str:
        awkward = not text.isascii() or (is_path(text) and re.search(r"[^\w./-]|^\d+_\d+$", text))
        return QuotedString(text, Quote.single).with_quotes() if awkward else text

    if value[:1] in "'\"[{":
        return override
    return f"{key}={','.join(map(quoted, [value] if is_path(value) else value.split(',')))}"


def _compose_and_run(
    run: Callable[[Job], None], name: str, arguments: Namespace, overrides: list[str], results: ResultsFolder
) -> None:
    nested = [NESTED.fullmatch(override) for override in overrides]
    overrides = [
        f"++{own['assignment']}" if own else given for own, given in zip(nested, overrides, strict=True)
    ]

    def task(config: DictConfig) -> None:
        number = str(HydraConfig.get().job.num) if arguments.multirun else ""
        # The classes that a user's configs name may lie beside them.
        modules = [str(arguments.config_dir.resolve())] if arguments.config_dir else []
        try:
            for override in filter(None, nested):
                if OmegaConf.select(config, f"{override['part']}._target_") is None:
                    raise InputError(
                        f"Unknown setting {override[0]}: this command has no part {override['part']}."
                    )
            with _replaced(sys.path, sys.path + modules):
                run(job := Job(arguments, config, results, number))
            if "device" in vars(job) and is_main():
                notice(f"This ran on {device_name(job.device)}.")
        except (InputError, OSError, OmegaConfBaseException) as error:
            raise _Refusal(str(error)) from error
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not re.search("out of memory|allocate memory", str(error)):
                raise
            inputs = ", ".join(map(str, _inputs(arguments, []))) or f"`{name}`"
            raise _Refusal(
                f"Ran out of memory on {inputs}: try fewer targets, particles or samples, or a smaller batch."
            ) from error

    flags = ["--multirun"] * arguments.multirun
    if arguments.config_dir:
        if not arguments.config_dir.is_dir():
            raise InputError(f"--config-dir {arguments.config_dir} is not a folder.")
        flags += ["--config-dir", str(arguments.config_dir.resolve())]
    # Hydra's grammar rejects many folder names, so the sweep's folder travels in the environment.
    environment = {"HYDRA_FULL_ERROR": "1", "GAZESIM_SWEEP_FOLDER": str(results.work.resolve())}
    with (
        _replaced(sys.argv, ["gazesim", *flags, *overrides]),
        _exported(environment),
        plain_warnings(Fallback),
    ):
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
