"""Tables with a series in each row, such as the `.tsv` files of the UCR archive."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftguide.data.arrays.value_arrays import unequal_lengths
from driftguide.data.files.tables import (
    MISSING,
    Column,
    Line,
    Row,
    as_columns,
    as_number,
    count_filled,
    counts_up,
    lines_of_numbers,
    required_number,
    whole_number,
)
from driftguide.data.labels.classes import LABEL_WORDS, words
from driftguide.data.labels.columns import is_label_heading
from driftguide.data.read_options import ReadOptions
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

_INDEX_WORDS = {"id", "index", "unnamed", "row", "name", "date", "time", "timestamp"}
_PROBED_ROWS = 50
_MAX_CLASSES = 100


class SeriesTable(NamedTuple):
    series: NDArray[Any]
    columns: Sequence[Column] = ()
    """The columns that are no part of the series."""
    label: str | None = None
    """The heading of the column of labels, if that is evident."""


def is_archive_file(name: str) -> bool:
    """Whether a file is named like those of the UCR archive, and so holds signals without being told."""
    return name.lower().endswith((".ts", "_train.tsv", "_test.tsv"))


def read_table(title: str, text: str, options: ReadOptions) -> SeriesTable:
    header, body = _header_and_body(title, lines_of_numbers(title, text, _is_mostly_numbers, _PROBED_ROWS))
    width = len(body[0][1])
    for line, row in body:
        if len(row) != width:
            raise unequal_lengths(f"in {title}, row {line} has {len(row):,} cells and the first {width:,}")
    if len(header) == width - 1:  # R has no heading for its row names.
        header = ["", *header]
    rows = [row for _, row in body]
    if len(header) >= width:
        columns = as_columns(header[:width], rows)
        others, label = _others_by_heading(columns, options)
    else:
        columns = as_columns([""] * width, rows)
        others, label = _others_by_position(title, columns, options)
    steps = _steps(columns, others)
    if len(steps) < 2:
        raise InputError(
            f"{title} has under two columns for its series. Give a table with a series in each row."
        )
    series = as_series(title, [(line, [row[at] for at in steps]) for line, row in body])
    return SeriesTable(series, others, label)


def _header_and_body(title: str, lines: Iterable[Line]) -> tuple[Row, list[Line]]:
    """The longest row above the first series, if any, and the lines of the series."""
    lines = list(dropwhile(lambda line: count_filled(line[1]) < 2, lines))
    rows = [row for _, row in lines]
    first = next((at for at, row in enumerate(rows) if _is_mostly_numbers(row)), len(rows))
    if first + 1 < len(rows) and _is_numbered_header(rows[first]):
        first += 1
    header = max(reversed(rows[:first]), key=len, default=[])
    body = [(line, row) for line, row in lines[first:] if row != header]
    if not body:
        raise InputError(f"{title} has no row of numbers. Give a table with a series in each row.")
    return header, body


def _steps(columns: Sequence[Column], others: Sequence[Column]) -> list[int]:
    """The indices of the series' columns. An empty one at an end is padding, unless it is numbered."""
    taken = {column.number for column in others}
    rest = {column.number - 1: column for column in columns if column.number not in taken}
    filled = [at for at, column in rest.items() if any(column.cells) or re.search(r"\d", column.heading)]
    return [at for at in rest if filled and filled[0] <= at <= filled[-1]]


def _others_by_heading(columns: Sequence[Column], options: ReadOptions) -> tuple[list[Column], str | None]:
    """The columns beside the series, and the labels' heading. Headings such as t1, t2 … mark the series."""
    patterns = [re.sub(r"-?\d+([.,]\d+)?", "#", column.heading) for column in columns]
    usual, count = Counter(patterns).most_common(1)[0]
    asked = set(map(fold, options.columns))

    def is_other(column: Column) -> bool:
        if fold(column.heading) in asked or _names_labels(column.heading):
            return True
        if "#" in usual and 2 * count > len(columns):
            return patterns[column.number - 1] != usual
        return not column.heading or not _INDEX_WORDS.isdisjoint(words(column.heading)) or _is_text(column)

    others = [_headed(column) for column in columns if is_other(column)]
    named = [column.heading for column in others if _names_labels(column.heading)]
    grouping = [
        column.heading for column in others if _holds_classes(column) and fold(column.heading) != "split"
    ]
    rivals = named or grouping
    if len(rivals) > 1 and not options.columns:
        log.warning(f"The labels could be in any of: {listing(rivals)}. Choose with `label_column`.")
    return others, rivals[0] if len(rivals) == 1 else None


def _others_by_position(
    title: str, columns: Sequence[Column], options: ReadOptions
) -> tuple[list[Column], str | None]:
    """The columns beside the series, and the labels' heading, in a table without a header."""
    if asked := {int(heading): heading for heading in options.columns if heading.isdecimal()}:
        return [
            column._replace(heading=asked[column.number]) for column in columns if column.number in asked
        ], None
    if is_archive_file(title):
        return [columns[0]._replace(heading="label")], "label"
    ends = _ends_beside_series(columns)
    classes = list(filter(_holds_classes, ends))
    if len(classes) > 1:
        raise InputError(
            f"{title} could have its labels in the first column or the last. "
            f"Choose with `label_column` 1 or {len(columns)}."
        )
    if not classes:
        return list(map(_headed, ends)), None
    log.info(f"The labels of {title} are taken from column {classes[0].number}.")
    return [end._replace(heading="label") if end in classes else _headed(end) for end in ends], "label"


def _ends_beside_series(columns: Sequence[Column]) -> list[Column]:
    """The first and the last column, where they hold text or classes."""
    # In a table of counts, whole numbers at one end are no sign of a label.
    of_counts = _holds_classes(columns[len(columns) // 2])
    return [
        end for end in (columns[0], columns[-1]) if _is_text(end) or (_holds_classes(end) and not of_counts)
    ]


def _headed(column: Column) -> Column:
    return column._replace(heading=column.heading or str(column.number))


def _names_labels(heading: str) -> bool:
    return fold(heading) in LABEL_WORDS or is_label_heading(heading)


def _is_mostly_numbers(row: Row) -> bool:
    filled = [cell for cell in row if cell.lower() not in MISSING]
    numbers = sum(as_number(cell) is not None for cell in filled)
    return numbers > 1 and 2 * numbers > len(filled)


def _is_numbered_header(row: Row) -> bool:
    """Whether a row is 0, 1 and so on, as pandas heads unnamed columns."""
    numbers = [int(cell) for cell in row if cell.isdecimal()]
    others = [cell for cell in row if not cell.isdecimal()]
    return len(numbers) > 1 and counts_up(numbers) and all(as_number(cell) is None for cell in others)


def _is_text(column: Column) -> bool:
    distinct = {cell for cell in set(column.cells) if cell.lower() not in MISSING}
    return bool(distinct) and all(as_number(cell) is None for cell in distinct)


def _holds_classes(column: Column) -> bool:
    distinct = set(column.cells) - {""}
    whole = all(whole_number(cell).lstrip("-").isdecimal() for cell in distinct)
    return 1 < len(distinct) <= min(_MAX_CLASSES, len(column.cells) / 2) and (whole or _is_text(column))


def as_series(title: str, rows: Sequence[Line]) -> NDArray[Any]:
    """The numbers of rows of one length, with NaN for each missing value."""
    values = np.empty((len(rows), len(rows[0][1])))
    for at, (line, cells) in enumerate(rows):
        if len(cells) != values.shape[1]:
            raise unequal_lengths(
                f"in {title}, line {line} has {len(cells):,} steps and the first {values.shape[1]:,}"
            )
        try:
            values[at] = cells
        except ValueError:
            values[at] = [_number(title, line, cell.strip()) for cell in cells]
    return values


def _number(title: str, line: int, cell: str) -> float:
    return np.nan if cell.lower() in MISSING else required_number(title, line, cell)
