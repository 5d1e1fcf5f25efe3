"""CSV tables in which users' text stays text, and reading tables as people save them."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gazesim.errors import InputError
from gazesim.files.store import replacing

Rows = Iterable[Sequence[object]]

# A spreadsheet takes a cell that starts with one of these for a formula (OWASP, "CSV Injection").
# A leading apostrophe makes it text. Matching apostrophes too lets `read_rows` undo that exactly.
FORMULA = re.compile(r"'*\s*[=+\-@]")
# Not any line that starts with #, because #N/A and #1 are cells.
COMMENT = re.compile(r"\s*#(\s|#|$)")
COMMA_NUMBER, THOUSANDS = re.compile(r"-?\d+,\d+"), re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}(?:[.,]\d+)?")
# A whole number with a separator between its thousands.
GROUPED = re.compile(r"[1-9]\d{0,2}([\s.,'\u2019]\d{3})+")
SPACED_NUMBERS = re.compile(r"(-?\d+(,\d+)? +){3,}-?\d+(,\d+)?")


class Line(NamedTuple):
    """The cells of one line of a file, and its number from 1."""

    number: int
    cells: list[str]


def format_rows(rows: Rows) -> bytes:
    """`rows` as CSV in UTF-8. Pass numbers as numbers: only strings are guarded against spreadsheets."""
    text = io.StringIO()
    guarded = (
        ["'" + cell if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    csv.writer(text, lineterminator="\n").writerows(guarded)
    return text.getvalue().encode(errors="backslashreplace")


@contextmanager
def table_writer(path: str | Path, header: Sequence[str] | None) -> Iterator[Callable[[Rows], object]]:
    """Gives a function that appends rows to a CSV file, which appears only once the block succeeds."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(format_rows([header] if header else []))
        yield lambda rows: file.writelines(format_rows([row]) for row in rows)


def write_table(path: str | Path, header: Sequence[str] | None, rows: Rows) -> None:
    """Write a CSV file, whole or not at all."""
    with table_writer(path, header) as write:
        write(rows)


def read_rows(path: Path, empty_cells: bool = False) -> list[Line]:
    """The lines of a table, split at semicolons, tabs, commas or spaces. Blanks and comments are left out.

    With `empty_cells`, a line of nothing but separators is kept.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            cells = [_unguarded(cell.strip()) for cell in _split(line)]
        except csv.Error as error:
            raise InputError(f"Cannot read line {number} of {path}: {error}.") from error
        if (any(cells) or (empty_cells and line.strip())) and not COMMENT.match(line):
            lines.append(Line(number, cells))
    _refuse_thousands(lines, path)
    return lines


def to_number(cell: str) -> float | None:
    """The number in a cell, which may have a decimal comma, or None if it holds anything else."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def _refuse_thousands(lines: list[Line], path: Path) -> None:
    """1,122 is a decimal only where other cells show decimal commas, and 1.122 only where none do."""
    cells = [(line.number, cell) for line in lines for cell in line.cells]
    commas = any(COMMA_NUMBER.fullmatch(cell) and not THOUSANDS.fullmatch(cell) for _, cell in cells)
    for number, cell in cells:
        if (found := THOUSANDS.fullmatch(cell)) and found[1] == ("." if commas else ","):
            raise InputError(f"Line {number} of {path} has {cell}: write it without a thousands separator.")


def _split(line: str) -> list[str]:
    line = re.sub(r"(?<=[,;])\t+", "", line)
    unquoted = re.sub(r'"[^"]*"', '""', line).strip()
    # N cells between semicolons or tabs may hold N decimal commas.
    rivals = (mark for mark in ";\t" if unquoted.count(mark) >= max(unquoted.count(",") - 1, 1))
    separator = next(rivals, "," if "," in unquoted and not SPACED_NUMBERS.fullmatch(unquoted) else " ")
    line = line.strip() if separator == " " else line
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
