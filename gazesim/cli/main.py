"""The entry point: finds the command, parses its arguments and turns failures into exit codes.

A command is a module of this package with `add_arguments(parser)`, `run(job)` and a config of the same name
in `conf/`. Only the chosen one is imported, so that `gazesim --help` does not wait for torch.
"""

import argparse
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from gazesim.errors import InputError

COMMANDS = {
    "demo": "track a generated scene; needs no input and no download",
    "track": "follow targets through a video or a folder of frames",
    "verify": "tell whether two clips show the same person",
    "calibrate": "fit the face score and its threshold to your own people",
    "gallery add": "enrol a person from clips",
    "gallery list": "show who is enrolled",
    "gallery remove": "delete a person and their data",
    "identify": "name the enrolled people in videos",
    "evaluate tracking": "score the tracker on an annotated data set",
    "evaluate faces": "score the face similarities on a data set of clip pairs",
    "experiment": "reproduce a table or figure of the gaze paper",
    "train": "train an RBM on images or videos",
}
OVERRIDE = re.compile(r"(\+{0,2}|~)[A-Za-z_][\w./@]*=.*", re.DOTALL)
OVERRIDE_HELP = "Arguments of the form key=value override the config: device=cuda, seed=3, tracker=paper."


class Parser(argparse.ArgumentParser):
    """An argument parser that fails with an `InputError`, and knows which of its flags take a value."""

    def __init__(self, **options: Any) -> None:
        self.valued: set[str] = set()
        super().__init__(allow_abbrev=False, **options)

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        action = super().add_argument(*names, **options)
        if action.nargs != 0:
            self.valued.update(action.option_strings)
        return action

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


class Terminated(KeyboardInterrupt):
    """SIGTERM, as a scheduler sends it. A run stops as it does for Ctrl-C."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code: 0, 2 for bad input, 130 after Ctrl-C or 143 after SIGTERM."""
    try:
        with _stopping_on_sigterm():
            _dispatch(list(sys.argv[1:] if argv is None else argv))
    except (InputError, OSError) as error:
        print(f"gazesim: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as error:
        terminated = isinstance(error, Terminated)
        print(f"gazesim: {'stopped by SIGTERM' if terminated else 'interrupted'}", file=sys.stderr)
        return 143 if terminated else 130
    return 0


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _dispatch(tokens: list[str]) -> None:
    name = next((name for name in COMMANDS if tokens[: len(name.split())] == name.split()), None)
    if name is None:
        _answer_without_command(tokens)
        return
    from gazesim.cli.launch import launch

    command = import_module(f"gazesim.cli.{name.replace(' ', '_')}")
    parser = Parser(prog=f"gazesim {name}", description=COMMANDS[name], epilog=OVERRIDE_HELP)
    command.add_arguments(parser)
    parser.add_argument("--multirun", "-m", action="store_true", help="sweep overrides such as seed=0,1,2")
    parser.add_argument(
        "--config-dir", type=Path, metavar="DIR", help="a folder of your own config groups and modules"
    )
    arguments, overrides = _split_overrides(parser, tokens[len(name.split()) :])
    launch(command, arguments, overrides)


def _split_overrides(parser: Parser, tokens: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Parse `tokens`. One that reads key=value is an override, unless it is a path or a needed argument."""
    tokens = _join_values(tokens, parser.valued)
    overrides = [at for at, token in enumerate(tokens) if OVERRIDE.fullmatch(token) and not is_path(token)]
    while True:
        try:
            ordinary = [token for at, token in enumerate(tokens) if at not in overrides]
            return parser.parse_intermixed_args(ordinary), [tokens[at] for at in overrides]
        except InputError as error:
            if not overrides or "arguments are required" not in str(error):
                raise
            overrides.pop(0)


def _join_values(tokens: list[str], valued: set[str]) -> list[str]:
    """`--box -5,10,40,40` as one token, so that a value passes neither for a flag nor for an override."""
    joined: list[str] = []
    for token in tokens:
        if joined and joined[-1] in valued and not re.match(r"-[-a-zA-Z]", token):
            joined[-1] += f"={token}"
        elif (
            joined
            and re.fullmatch(r"--(start|end)=\d{1,3}", joined[-1])
            and re.fullmatch(r"\d{3}", token)
            and not is_path(token)
        ):
            joined[-1] += f" {token}"
        else:
            joined.append(token)
    return joined


def is_path(token: str) -> bool:
    """Whether `token` names a file or a folder."""
    # File systems refuse to look up a name of over 255 bytes, and a long override is no such name.
    return 0 < len(token.encode(errors="replace")) < 256 and Path(token).exists()


def _answer_without_command(tokens: list[str]) -> None:
    if tokens == ["--version"]:
        from importlib.metadata import version

        print(version("gazesim"))
    elif not tokens or {"-h", "--help"} & set(tokens):
        listing = "\n".join(f"  {name:<19}{summary}" for name, summary in COMMANDS.items())
        print(f"usage: gazesim COMMAND [ARGUMENTS] [key=value ...]\n\n{listing}\n")
        print(f"{OVERRIDE_HELP}\n`gazesim COMMAND --help` lists a command's arguments.")
    else:
        raise InputError(f"Unknown command {' '.join(tokens[:2])!r}. Choose from: {', '.join(COMMANDS)}.")
