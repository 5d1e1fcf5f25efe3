"""Reading boxes and flags as data sets ship them and as people type them."""

import math
import re
from pathlib import Path

import numpy as np

from gazesim.errors import InputError
from gazesim.files.tables import GROUPED, Line, read_rows, to_number

Box = tuple[float, float, float, float]

# What headers call a box's values, once `column_names` has simplified them.
LEFT = ("x", "left", "x0", "x1", "xmin", "xtl")
TOP = ("y", "top", "y0", "y1", "ymin", "ytl")
WIDTH, HEIGHT = ("w", "width"), ("h", "height")
RIGHT, BOTTOM = ("right", "x2", "xmax", "xbr", "x1"), ("bottom", "y2", "ymax", "ybr", "y1")
CENTRE = re.compile(r"cx|xc|.*cent(er|re|roid).*")
NO_VALUE = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "none", "null"})
# Read as corners, a file of corners gives sizes that vary far less than its last two columns do: 0.03 times
# as much in a real one. Files of x,y,w,h give 1 or more.
CORNER_VARIANCE_SHARE = 0.25
LEAST_BOXES_TO_JUDGE = 5


def parse_box(text: str) -> Box:
    """A box typed as x,y,w,h."""
    values = [
        to_number(cell)
        for cell in re.split(r"\s*;\s*" if ";" in text else r"\s*,\s*|\s+", text.strip("()[] "))
    ]
    if len(values) != 4 or None in values:
        raise InputError(
            f"Cannot read the box {text!r}: give x,y,w,h, its top-left corner, width and height."
        )
    return tuple(values)  # type: ignore[return-value]


def column_names(line: Line) -> list[str]:
    """The cells of a header in lower case, without units or punctuation: "X_min (px)" is "xmin"."""
    return [re.sub(r"^bb(ox)?|\(.*\)|\[.*\]|[\W_]", "", cell.lower()) for cell in line.cells]


def box_columns(names: list[str]) -> tuple[list[int], bool] | None:
    """Where a header puts a box's four values, and whether they are corners. None if it names no box."""
    for corners, wanted in enumerate([(LEFT, TOP, WIDTH, HEIGHT), (LEFT, TOP, RIGHT, BOTTOM)]):
        columns = [next((names.index(name) for name in own if name in names), -1) for own in wanted]
        if min(columns) >= 0 and len(set(columns)) == 4 and "x3" not in names:
            return columns, bool(corners)
    return None


def read_box(line: Line, columns: list[int], corners: bool, path: Path) -> Box:
    """The x, y, w, h in those `columns` of `line`, all NaN where they are empty."""
    x, y, third, fourth = _all_or_none([read_value(line, column, path) for column in columns], line, path)
    return (x, y, third - x, fourth - y) if corners else (x, y, third, fourth)


def read_regions(path: Path) -> np.ndarray:
    """One region a frame: boxes [T, 4] or polygons [T, 8], as the file has them. NaN rows stay."""
    lines = read_rows(path, empty_cells=True)
    start = next((at for at, line in enumerate(lines) if _is_numeric(line)), len(lines))
    headings, lines = lines[:start], lines[start:]
    while lines and not any(lines[-1].cells):
        lines.pop()
    if not lines:
        raise InputError(f"{path} holds no boxes: it needs one line of x,y,w,h for each frame.")
    header = next((line for line in headings if box_columns(column_names(line))), None)
    if header is None and headings and any(map(CENTRE.fullmatch, column_names(headings[-1]))):
        raise InputError(f"{path} holds centres ({','.join(headings[-1].cells)}): give top-left x,y,w,h.")
    if header is not None:
        return _read_named(lines, column_names(header), path)
    rows = [_all_or_none(_values(line, path), line, path) for line in lines]
    for line, row in zip(lines, rows, strict=True):
        if len(row) not in (4, 8):
            raise InputError(
                f"Line {line.number} of {path} has {len(row)} values: give x,y,w,h, or a polygon's eight, "
                "or a header line that names the columns x, y, w and h."
            )
    if any(len(row) == 8 for row in rows):
        return np.array([row if len(row) == 8 else to_polygons(np.array(row)) for row in rows])
    boxes = np.array(rows)
    if look_like_corners(boxes):
        raise InputError(
            f"{path} seems to hold two corners a line, not x,y,w,h. "
            "Say which with a first line of either x1,y1,x2,y2 or x,y,w,h."
        )
    return boxes


def read_flags(path: Path, count: int) -> np.ndarray:
    """One number for each of `count` frames, from one line or one a line."""
    flags = np.array([value for line in read_rows(path) for value in _values(line, path)])
    if len(flags) != count:
        raise InputError(f"{path} has {len(flags)} values for {count} boxes.")
    return flags


def to_polygons(boxes: np.ndarray) -> np.ndarray:
    """The corners [..., 8] of `boxes` [..., 4]."""
    x, y, w, h = np.moveaxis(boxes, -1, 0)
    return np.stack([x, y, x + w, y, x + w, y + h, x, y + h], -1)


def upright_boxes(polygons: np.ndarray) -> np.ndarray:
    """Boxes [T, 4] with the centre and area of turned rectangles [T, 8], and one pixel more, as in got10k."""
    corners = polygons.reshape(-1, 4, 2)
    extent = np.ptp(corners, axis=1)
    area = np.linalg.norm(np.diff(corners[:, :3], axis=1), axis=-1).prod(-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        size = extent * np.sqrt(area / extent.prod(-1, keepdims=True)) + 1
    return np.concatenate([corners.mean(1) - size / 2, size], -1)


def _read_named(lines: list[Line], names: list[str], path: Path) -> np.ndarray:
    columns, corners = box_columns(names) or ([], False)
    if "frame" in names:
        frames = [read_value(line, names.index("frame"), path) for line in lines]
        for line, step in zip(lines[1:], np.diff(frames), strict=True):
            if step != 1:
                raise InputError(f"Line {line.number} of {path} is not the next frame: give one box a frame.")
    for line in lines:
        check_width(line, len(names), path)
    return np.array([read_box(line, columns, corners, path) for line in lines])


def check_width(line: Line, columns: int, path: Path) -> None:
    """Refuse a line with more values than its header has `columns`, as stray commas cause."""
    if any(line.cells[columns:]):
        raise InputError(f"Line {line.number} of {path} has more values than the header's {columns} columns.")


def _all_or_none(values: list[float], line: Line, path: Path) -> list[float]:
    if 0 < sum(map(math.isnan, values)) < len(values):
        raise InputError(
            f"Line {line.number} of {path} needs all of x,y,w,h, or none where there is no target."
        )
    return values


def _is_numeric(line: Line) -> bool:
    """Whether a line is a box, if perhaps one with a slip in it, and no title or header."""
    return sum(to_number(cell) is not None for cell in line.cells) >= 3


def _values(line: Line, path: Path) -> list[float]:
    """A line's numbers, without the empty columns that spreadsheets leave on either side."""
    filled = [column for column, cell in enumerate(line.cells) if cell] or [0, 3]
    return [read_value(line, column, path) for column in range(filled[0], filled[-1] + 1)]


def read_value(line: Line, column: int, path: Path) -> float:
    """The number in that `column` of `line`, or NaN if it is empty."""
    cell = line.cells[column] if column < len(line.cells) else ""
    value = math.nan if cell.lower() in NO_VALUE else to_number(cell)
    if value is None and GROUPED.match(cell):
        raise InputError(f"Line {line.number} of {path} has {cell}: write it without a thousands separator.")
    if value is None or math.isinf(value):
        raise InputError(f"Line {line.number} of {path} has {cell!r} where a number should be.")
    return value


def look_like_corners(boxes: np.ndarray) -> bool:
    """Whether `boxes` [T, 4] vary as two corners would, and not as a corner and a size."""
    boxes = boxes[boxes[:, 2:].min(-1) > 0]
    sizes = boxes[:, 2:] - boxes[:, :2]
    if len(boxes) < LEAST_BOXES_TO_JUDGE or not (sizes > 0).all():
        return False
    return bool(sizes.var(0).sum() < CORNER_VARIANCE_SHARE * boxes[:, 2:].var(0).sum())
