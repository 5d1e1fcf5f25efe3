"""Progress bars, tables and notices. Markup is off, so users' text stays text."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

Item = TypeVar("Item")


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def notice(message: str) -> None:
    """Tell the user something on standard error, which keeps standard output for results."""
    _console(stderr=True).print(message, soft_wrap=True)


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
