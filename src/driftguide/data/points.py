"""Labelled points in a plane: two built-in sets, or a user's table."""

import math
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from driftguide.data.files.numbers import as_number, decimal_mark, required_number
from driftguide.data.files.tables import (
    Column,
    Line,
    Row,
    as_columns,
    count_filled,
    lines_of_numbers,
    padded,
    table_text,
)
from driftguide.data.files.tree import Tree
from driftguide.data.labels.classes import CLASS_WORDS, LABEL_WORDS, labels_in_cells, number_classes
from driftguide.diffusion.mixture import GaussianMixture
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import exists, user_path
from driftguide.support.names import fold, listing

_MAX_BYTES = 2**24
_MAX_CLASSES = 20
_DRAWN = 20_000
_PROBED_ROWS = 200
_INDEX_HEADINGS = {"id", "index", "row", "unnamed: 0", "#"}


class Points(NamedTuple):
    xy: Tensor
    labels: Tensor
    """Each point's index into `classes`, or −1 for none."""
    classes: list[str]
    exact: GaussianMixture | None = None
    """The distribution that the points were drawn from, if it is known."""


def read_points(source: str | Path, seed: int) -> Points:
    """`source` is "swiss-roll", "mixture", or a table with two columns of numbers and perhaps labels."""
    path = user_path(source)
    built_in = {"swiss-roll": _swiss_roll, "mixture": _ring}.get(fold(str(source)))
    if exists(path) and not (built_in and path.is_dir()):
        return _read_table(path)
    if built_in is None:
        raise InputError(f"{source} does not exist. Give swiss-roll, mixture, or a CSV file of points.")
    mixture, classes = built_in()
    xy, labels = mixture.sample(_DRAWN, seed)
    return Points(xy, labels, classes, mixture)


def _swiss_roll() -> tuple[GaussianMixture, list[str]]:
    """Narrow Gaussians evenly spaced along the spiral, so that its conditionals are exact too."""
    angles = 1.5 * math.pi * torch.linspace(1, 9, 180).sqrt()
    means = torch.stack([angles.cos(), angles.sin()], 1) * angles[:, None] / 7
    return GaussianMixture(means, 0.06, labels=torch.arange(180) // 60), ["inner", "middle", "outer"]


def _ring() -> tuple[GaussianMixture, list[str]]:
    """Six overlapping Gaussians, so that a strong scale visibly pushes samples away from other classes."""
    angles = torch.arange(6) * math.pi / 3
    means = 1.4 * torch.stack([angles.cos(), angles.sin()], 1)
    return GaussianMixture(means, 0.35, labels=torch.arange(6) % 3), ["a", "b", "c"]


def _read_table(path: Path) -> Points:
    tree = Tree.of_file(path)
    text = table_text(tree, tree.names[0], _MAX_BYTES)
    separator, lines = lines_of_numbers(str(path), text, _holds_a_point, _PROBED_ROWS)
    header, body = _header_and_body(path, lines)
    x, y, label = _coordinates_and_label(path, _data_columns(header, body))
    log.info(f"The points are in the columns {x.heading or x.number} and {y.heading or y.number}.")
    decimal = decimal_mark(
        str(path),
        x.cells + y.cells,
        separator,
        "Save it with commas between its cells, and no thousands marks",
    )
    cells = zip(body, x.cells, y.cells, strict=True)
    numbers = [
        [required_number(str(path), line, cell, decimal) for cell in pair] for (line, _), *pair in cells
    ]
    xy = torch.tensor(numbers, dtype=torch.float64)
    if not (len(xy) > 1 and (xy.std(0) > 0).all() and xy.std(0).isfinite().all()):
        raise InputError(f"The points in {path} do not spread out in both columns. Give more of them.")
    classes, labels = number_classes(labels_in_cells(label.cells) if label else [None] * len(xy), [])
    if len(classes) > _MAX_CLASSES:
        raise InputError(
            f"{path} has {len(classes):,} different labels, past the limit of {_MAX_CLASSES}. "
            "Keep only the columns x and y, and one of a few classes."
        )
    return Points(xy, torch.tensor(labels.tolist()), classes)


def _header_and_body(path: Path, lines: Sequence[Line]) -> tuple[Row, list[Line]]:
    """The header, with an empty cell for each column that has no heading, and the lines of points."""
    rows = [row for _, row in lines]
    first = next((at for at, row in enumerate(rows) if _holds_a_point(row)), None)
    if first is None:
        raise InputError(f"{path} has no row with two numbers. Give the columns x, y and, if any, label.")
    # A first row with one broken number must not pass for the header.
    while first and any(map(_is_number, rows[first - 1])):
        first -= 1
    first += _is_numbered_header(rows[first:])
    # A title may stand above the header, and a row of units below it.
    above = [row for row in reversed(rows[:first]) if count_filled(row) > 1]
    header = max(above, key=_known_headings, default=[])
    body = [(line, row) for line, row in lines[first:] if row != header]
    width = max(map(len, rows))
    # R leaves out the heading of its row names.
    if len(header) == width - 1 and all(row[0] == str(at) for at, (_, row) in enumerate(body, 1)):
        header = ["", *header]
    return padded(header, width), body


def _known_headings(row: Row) -> int:
    return sum(fold(cell) in ("x", "y", *LABEL_WORDS) for cell in row)


def _is_numbered_header(rows: Sequence[Row]) -> bool:
    """Whether the first row is pandas' 0, 1 … for unnamed columns. Among whole numbers, it may be a point."""
    cells = list(dropwhile(lambda cell: not cell, rows[0]))
    start = len(rows[0]) - len(cells)
    numbers = list(filter(_is_number, cells))
    if len(rows) < 2 or numbers != list(map(str, range(len(numbers)))) or cells[:2] != ["0", "1"]:
        return False
    whole = all(cell.lstrip("-").isdecimal() for row in rows[1:] for cell in row[start : start + 2])
    return bool(start) or fold(cells[-1]) in LABEL_WORDS or not whole


def _holds_a_point(row: Row) -> bool:
    return sum(map(_is_number, row)) > 1


def _is_number(cell: str) -> bool:
    return as_number(cell) is not None


def _data_columns(header: Row, body: Sequence[Line]) -> list[Column]:
    """The columns that are not empty and do not only number the rows."""
    columns = as_columns(header, (row for _, row in body))
    if any(header) and not header[0]:
        del columns[0]
    return [column for column in columns if any(column.cells) and fold(column.heading) not in _INDEX_HEADINGS]


def _coordinates_and_label(path: Path, columns: Sequence[Column]) -> tuple[Column, Column, Column | None]:
    """The columns of x, y and the label: by their headings, or else by their order."""
    named = {fold(column.heading): column for column in columns}
    label = next((named[heading] for heading in named if heading in CLASS_WORDS), None)
    if {"x", "y"} <= named.keys():
        numeric = [named["x"], named["y"]]
    else:
        numeric = [column for column in columns if column != label and any(map(_is_number, column.cells))]
    # Without a heading for the label, a third column of numbers is the label.
    coordinates = numeric if label else numeric[:2]
    labels = [label] if label else [column for column in columns if column not in coordinates]
    if len(coordinates) != 2 or len(labels) > 1:
        shown = listing(list(map(_title, columns)))
        raise InputError(f"Cannot tell the points in {path}, which has {shown}. Head columns x, y and label.")
    return coordinates[0], coordinates[1], next(iter(labels), None)


def _title(column: Column) -> str:
    return column.heading or f"column {column.number}"
