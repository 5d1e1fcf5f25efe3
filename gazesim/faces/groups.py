"""Error rates by group of people, such as skin tone, sex or age."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
from torch import Tensor

from gazesim.errors import InputError
from gazesim.files.tables import read_rows
from gazesim.names import name_key, tidy

COLUMNS = ("group", "wrong_pairs", "false_accepts", "matching_pairs", "false_rejects")
# Each person's groups, under the `name_key` of their name.
Groups = Mapping[str, Sequence[str]]
Errors = dict[str, dict[str, float | None]]


def read_groups(path: Path, people: Sequence[str]) -> Groups:
    """The groups in a table with a header, whose first column names `people` and whose others label them."""
    rows, known, groups = read_rows(path), set(map(name_key, people)), dict[str, list[str]]()
    # Titles may come before the header, and other people after it. Unlike theirs, its second cell is unique.
    above = takewhile(lambda line: name_key(line.cells[0]) not in known, rows)
    seconds = Counter(name_key(cell) for line in rows for cell in line.cells[1:2])
    headers = [line for line in above if any(line.cells[1:2]) and seconds[name_key(line.cells[1])] == 1]
    if not headers:
        raise InputError(f"{path} needs a header such as person,group and then a line for each person.")
    header = headers[-1]
    spellings: dict[str, str] = {}
    for line in rows[rows.index(header) + 1 :]:
        if any(line.cells[len(header.cells) :]):
            raise InputError(f"Line {line.number} of {path} has more cells than the header.")
        labels = [
            f"{kind}: {tidy(cell)}"
            for kind, cell in zip(header.cells[1:], line.cells[1:], strict=False)
            if cell
        ]
        own = [spellings.setdefault(name_key(label), label) for label in labels]
        if groups.setdefault(name_key(line.cells[0]), own) != own:
            raise InputError(f"Line {line.number} of {path} gives {line.cells[0]} other labels than before.")
    if missing := [name for name in dict.fromkeys(people) if name_key(name) not in groups]:
        raise InputError(f"{path} has no line for {len(missing)} of the people, such as {missing[0]!r}.")
    return groups


def errors_by_group(
    groups: Groups, people: Sequence[str], pairs: Tensor, same: Tensor, accepted: Tensor
) -> Errors:
    """The `COLUMNS` of each group, over those `pairs` [P, 2] of `people` in which both belong to it."""
    own = [groups.get(name_key(person), ()) for person in people]
    matching, mistaken = same.cpu().numpy(), (accepted != same).cpu().numpy()
    errors: Errors = {}
    for group in sorted({label for labels in own for label in labels}):
        within = np.array([group in labels for labels in own])[pairs.cpu().numpy()].all(-1)
        figures = [
            figure
            for kind in (within & ~matching, within & matching)
            for figure in (int(kind.sum()), float(mistaken[kind].mean()) if kind.any() else None)
        ]
        errors[group] = dict(zip(COLUMNS[1:], figures, strict=True))
    return errors
