"""Progress bars, tables and notices. Markup is off, so users' text stays text."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

Item = TypeVar("Item")


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def notice(message: str) -> None:
    """Tell the user something on standard error, which keeps standard output for results."""
    _console(stderr=True).print(message, soft_wrap=True)


@contextmanager
def plain_warnings(kind: type[Warning]) -> Iterator[None]:
    """Inside, a warning of that `kind` is a notice, without a file and a line of code."""
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            notice(str(message)) if issubclass(category, kind) else usual(message, category, *place, **more)

        warnings.showwarning = show
        warnings.simplefilter("default", kind)
        yield


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """`items`, with a progress bar where standard error is a terminal."""
    console = _console(stderr=True)
    if not console.is_terminal:
        yield from items
        return
    label = TextColumn("{task.description}", markup=False)
    columns = (label, *Progress.get_default_columns()[1:], MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True) as bar:
        yield from bar.track(items, total=total, description=description)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Print a table on standard output, with floats to three decimals."""
    table = Table(title=title)
    for heading in header:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row))
    console = _console()
    if not console.is_terminal:
        console.width = 200
    console.print(table)
