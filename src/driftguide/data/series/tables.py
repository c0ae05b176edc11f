"""Tables with a series in each row, such as the `.tsv` files of the UCR archive."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftguide.data.arrays.value_arrays import unequal_lengths
from driftguide.data.files.numbers import decimal_mark, required_number
from driftguide.data.files.tables import MISSING, Column, Line, Row, as_columns, lines_of_numbers
from driftguide.data.forms.tables import TableLayout, cell_pattern
from driftguide.data.read_options import ReadOptions
from driftguide.data.series.columns import (
    AS_WINDOWS,
    Channels,
    find_steps,
    holds_classes,
    is_archive_file,
    is_padding,
    names_labels,
    span,
)
from driftguide.data.series.header import PROBED_ROWS, header_and_body, is_mostly_numbers
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing


class SeriesTable(NamedTuple):
    series: NDArray[Any]
    layout: TableLayout
    columns: Sequence[Column] = ()
    """The columns that are no part of the series."""
    label: str | None = None
    """The heading of the column of classes, if that is evident."""
    target: str | None = None
    """The heading of the column that the file declares as a number to learn."""


def read_table(title: str, text: str, options: ReadOptions) -> SeriesTable:
    separator, lines = lines_of_numbers(title, text, is_mostly_numbers, PROBED_ROWS)
    header, body = header_and_body(title, lines, options.series_columns)
    columns = _columns(title, header, body)
    channels, others = divide_columns(title, columns, options)
    places = places_of(channels)
    rows = [(line, [row[at] for at in chain(*places)]) for line, row in body]
    decimal = options.decimal or decimal_mark(title, [cell for _, row in rows for cell in row], separator)
    series = as_series(title, rows, decimal)
    layout = TableLayout(cell_pattern(separator), [line for line, _ in body], places, decimal)
    if len(channels) > 1:
        series = series.reshape(len(rows), len(channels), -1)
    others = [column._replace(heading=column.heading or str(column.number)) for column in others]
    if any(column.heading for column in columns):
        label = _label_by_heading(others, options)
        return SeriesTable(series, layout, others, label.heading if label else None)
    if label := _label_by_position(title, others, options):
        return SeriesTable(series, layout, [*others, label._replace(heading="label")], "label")
    return SeriesTable(series, layout, others)


def places_of(channels: Channels) -> list[list[int]]:
    return [[column.number - 1 for column in channel] for channel in channels]


def _columns(title: str, header: Row, body: Sequence[Line]) -> list[Column]:
    width = len(body[0][1])
    for line, row in body:
        if len(row) != width:
            raise unequal_lengths(f"in {title}, row {line} has {len(row):,} cells and the first {width:,}")
    if len(header) == width - 1:  # R has no heading for its row names.
        header = ["", *header]
    return as_columns(header[:width] if len(header) >= width else [""] * width, (row for _, row in body))


def divide_columns(
    title: str, columns: Sequence[Column], options: ReadOptions
) -> tuple[Channels, list[Column]]:
    """The steps of each channel, and the other columns. A notice names both."""
    channels = find_steps(title, columns, options)
    if len(channels[0]) < 2:
        raise InputError(f"{title} has under two columns for its series. {AS_WINDOWS}")
    taken = {column.number for column in chain(*channels)}
    others = [column for column in columns if column.number not in taken and not is_padding(column)]
    spans = listing(list(map(span, channels)), 5) + (", a channel each" if len(channels) > 1 else "")
    beside = f" No part of it: {listing(list(map(str, others)), 10)}." if others else ""
    log.info(f"In {title}, each row is a series, and time runs along the columns {spans}.{beside}")
    return channels, others


def _label_by_heading(columns: Sequence[Column], options: ReadOptions) -> Column | None:
    named = [column for column in columns if names_labels(column.heading)]
    rivals = named or [column for column in filter(holds_classes, columns) if fold(column.heading) != "split"]
    if len(rivals) > 1 and not options.columns:
        shown = listing([column.heading for column in rivals])
        log.warning(f"The labels could be in any of: {shown}. Choose with `label_column`.")
    return rivals[0] if len(rivals) == 1 else None


def _label_by_position(title: str, columns: Sequence[Column], options: ReadOptions) -> Column | None:
    rivals = columns[:1] if is_archive_file(title) else list(filter(holds_classes, columns))
    if not rivals or any(map(str.isdecimal, options.columns)):
        return None
    if len(rivals) > 1:
        numbers = " or ".join(column.heading for column in rivals)
        raise InputError(
            f"{title} could have its labels in several columns. Choose with `label_column` {numbers}."
        )
    log.info(f"The labels of {title} are taken from column {rivals[0].number}.")
    return rivals[0]


def as_series(title: str, rows: Sequence[Line], decimal: str = ".") -> NDArray[Any]:
    """The numbers of rows of one length, with NaN for each missing value."""
    values = np.empty((len(rows), len(rows[0][1])))
    for at, (line, cells) in enumerate(rows):
        if len(cells) != values.shape[1]:
            raise unequal_lengths(
                f"in {title}, line {line} has {len(cells):,} steps and the first {values.shape[1]:,}"
            )
        values[at] = _numbers(title, line, cells, decimal)
    return values


def _numbers(title: str, line: int, cells: Sequence[str], decimal: str) -> list[float]:
    if decimal == ".":
        with suppress(ValueError):
            return list(map(float, cells))
    return [
        np.nan if cell.strip().lower() in MISSING else required_number(title, line, cell, decimal)
        for cell in cells
    ]
