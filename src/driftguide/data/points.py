"""Labelled points in a plane: two built-in sets, or a user's table."""

import csv
import math
import re
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from driftguide.data.files.tables import SEPARATORS, Row, as_number, split_rows, table_text, whole_number
from driftguide.data.files.tree import Tree
from driftguide.data.labels.classes import LABEL_WORDS, missing_marks, number_classes
from driftguide.diffusion.mixture import GaussianMixture
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import exists, user_path
from driftguide.support.names import fold, listing

MAX_BYTES = 2**24
MAX_CLASSES = 20
_DRAWN = 20_000
_PROBED_ROWS = 200
_INDEX_HEADINGS = {"id", "index", "row", "unnamed: 0", "#"}


class Points(NamedTuple):
    xy: Tensor
    labels: Tensor
    """−1 where there is none."""
    classes: list[str]
    exact: GaussianMixture | None = None
    """The distribution that they were drawn from, if it is known."""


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
    """Neighbours overlap, so that a strong scale visibly pushes samples away from the other classes."""
    angles = torch.arange(6) * math.pi / 3
    means = 1.4 * torch.stack([angles.cos(), angles.sin()], 1)
    return GaussianMixture(means, 0.35, labels=torch.arange(6) % 3), ["a", "b", "c"]


def _read_table(path: Path) -> Points:
    tree = Tree.of_file(path)
    text = table_text(tree, tree.names[0], MAX_BYTES)
    text = re.sub(r"(?m)^# +", "", text)  # NumPy writes the header as a comment.
    try:
        # A decimal comma splits as well as a real one, so the comma wins only where nothing else does.
        separator = max(
            [*SEPARATORS[1:], ",", " "],
            key=lambda mark: sum(map(_holds_a_point, split_rows(text, mark, _PROBED_ROWS))),
        )
        rows = [(line, row) for line, row in enumerate(split_rows(text, separator), 1) if any(row)]
    except csv.Error as error:
        raise InputError(f"Cannot read {path} as a table ({error}). Save it as CSV.") from error
    first = next((at for at, (_, row) in enumerate(rows) if _holds_a_point(row)), None)
    if first is None:
        raise InputError(f"{path} has no row with two numbers. Give the columns x, y and, if any, label.")
    width = max(len(row) for _, row in rows)
    # A first row with one broken number must not pass for the header.
    while first and any(_is_number(cell) for cell in rows[first - 1][1]):
        first -= 1
    first += _is_numbered_header([row for _, row in rows[first:]])
    # A title may stand above the header, and a row of units below it.
    above = [row for _, row in reversed(rows[:first]) if sum(map(bool, row)) > 1]
    header = max(above, key=_known_headings, default=None)
    body = [(line, row + [""] * (width - len(row))) for line, row in rows[first:] if row != header]
    if header:
        # R leaves out the heading of its row names.
        short = len(header) == width - 1 and all(row[0] == str(at) for at, (_, row) in enumerate(body, 1))
        header = ["", *header] if short else header + [""] * (width - len(header))
    across, up, label = _columns(path, header, [row for _, row in body])
    shown = [header[at] if header else str(at + 1) for at in (across, up)]
    log.info(f"The points are in the columns {' and '.join(shown)}.")

    xy = torch.tensor(
        [[_number(path, line, row[at]) for at in (across, up)] for line, row in body], dtype=torch.float64
    )
    if not (len(xy) > 1 and (xy.std(0) > 0).all() and xy.std(0).isfinite().all()):
        raise InputError(f"The points in {path} do not spread out in both columns. Give more of them.")
    names = ["" if label is None else whole_number(row[label]) for _, row in body]
    missing = missing_marks(names)
    classes, labels = number_classes([None if name in missing else name for name in names], [])
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{path} has {len(classes):,} different labels, past the limit of {MAX_CLASSES}. "
            "Keep only the columns x and y, and one of a few classes."
        )
    return Points(xy, torch.tensor(labels.tolist()), classes)


def _known_headings(row: Row) -> int:
    return sum(fold(cell) in ("x", "y", *LABEL_WORDS) for cell in row)


def _is_numbered_header(rows: Sequence[Row]) -> bool:
    """pandas heads unnamed columns 0, 1 and so on. Among whole numbers, that could be a point."""
    cells = list(dropwhile(lambda cell: not cell, rows[0]))
    start = len(rows[0]) - len(cells)
    numbers = [cell for cell in cells if _is_number(cell)]
    if len(rows) < 2 or numbers != list(map(str, range(len(numbers)))) or cells[:2] != ["0", "1"]:
        return False
    whole = all(cell.lstrip("-").isdecimal() for row in rows[1:] for cell in row[start : start + 2])
    return bool(start) or fold(cells[-1]) in LABEL_WORDS or not whole


def _holds_a_point(row: Row) -> bool:
    return sum(map(_is_number, row)) > 1


def _is_number(cell: str) -> bool:
    return as_number(cell) is not None


def _number(path: Path, line: int, cell: str) -> float:
    if (number := as_number(cell)) is None:
        raise InputError(f"{path}, row {line}: '{cell[:40]}' is not a number. Correct or remove that row.")
    return number


def _is_index(header: Row, at: int) -> bool:
    return fold(header[at]) in _INDEX_HEADINGS if header[at] else at == 0


def _columns(path: Path, header: Row | None, body: Sequence[Row]) -> tuple[int, int, int | None]:
    """The two coordinates and the label: by their headings, or else by their order."""
    filled = [at for at in range(len(body[0])) if any(row[at] for row in body)]
    headings = {at: fold(header[at]) for at in filled if not _is_index(header, at)} if header else {}
    filled = list(headings) if header else filled
    named = {heading: at for at, heading in headings.items()}
    label = next((at for heading, at in named.items() if heading in LABEL_WORDS and heading != "y"), None)
    rest = [at for at in filled if at != label]
    numeric = [at for at in rest if any(_is_number(row[at]) for row in body)]
    coordinates = [named["x"], named["y"]] if {"x", "y"} <= named.keys() else numeric[:2]
    others = [at for at in rest if at not in coordinates]
    unclear = len(others) > 1 if label is None else not {"x", "y"} <= named.keys() and len(numeric) > 2
    if len(coordinates) < 2 or unclear:
        shown = listing([header[at] if header else f"column {at + 1}" for at in filled])
        raise InputError(f"Cannot tell the points in {path}, which has {shown}. Head columns x, y and label.")
    return coordinates[0], coordinates[1], others[0] if label is None and others else label
