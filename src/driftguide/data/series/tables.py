"""Text files with a series in each row: tables, and the `.tsv` and `.ts` files of the UCR archive."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftguide.data.arrays.numpy_files import is_numpy
from driftguide.data.arrays.value_arrays import ValueArrays, unequal_lengths
from driftguide.data.files.decoding import is_image
from driftguide.data.files.tables import SEPARATORS, Row, as_number, split_rows, table_text, whole_number
from driftguide.data.files.tree import Tree
from driftguide.data.labels.classes import LABEL_WORDS, Labels, missing_marks, split_in, split_of_file, words
from driftguide.data.labels.columns import is_label_heading
from driftguide.data.parts import Part
from driftguide.data.read_options import ReadOptions
from driftguide.data.units import Axes
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

MAX_BYTES = 2**28
_SUFFIXES = (".ts", ".csv", ".tsv", ".txt")
_MISSING = {"", "?", "na", "nan", "n/a", "null", "#n/a"}
_INDEX_WORDS = {"id", "index", "unnamed", "row", "name", "date", "time", "timestamp"}
_PROBED_ROWS = 50
_MAX_CLASSES = 100


class _Table(NamedTuple):
    series: NDArray[Any]
    columns: dict[str, Row]
    """Those that are no part of the series, by their heading."""
    label: str | None


def is_archive_file(name: str) -> bool:
    """Such a file holds signals, whether or not the user says so."""
    return name.lower().endswith((".ts", "_train.tsv", "_test.tsv"))


def series_files(names: Sequence[str], signals: bool) -> list[str]:
    """The text files to read as series, if the user asked for `signals` or they are the archive's."""
    only_archives = any(map(is_archive_file, names)) and not any(map(is_image, names))
    if not (signals or only_archives) or any(map(is_numpy, names)):
        return []
    # The archives hold each set in several formats, and some also at one length, as `NAME_eq_TRAIN`.
    for suffix in _SUFFIXES:
        if found := [name for name in names if name.lower().endswith(suffix) and not _is_for_people(name)]:
            found = list(filter(split_of_file, found)) or found
            return [name for name in found if "_eq_" in name] or found
    return []


def _is_for_people(name: str) -> bool:
    return not {"readme", "license"}.isdisjoint(words(name))


def read_series(tree: Tree, name: str, options: ReadOptions) -> Part:
    title = tree.describe(name)
    if is_image(name):
        raise InputError(f"{title} is a picture, where signals are needed. Give a table or an array.")
    text = table_text(tree, name, MAX_BYTES)
    try:
        table = _read_ts(title, text) if name.lower().endswith(".ts") else _read_table(title, text, options)
    except csv.Error as error:
        raise InputError(f"Cannot read {title} as a table ({error}). Save it as CSV.") from error
    series = table.series
    axes = Axes(shape=series.shape[1:])
    items = ValueArrays.of_stack(name, series, axes, options.allows_gaps)

    def column(heading: str) -> Row | None:
        known = {fold(other): cells for other, cells in table.columns.items()}
        return known.get(fold(heading))

    def labels() -> Labels:
        heading = options.column or table.label
        cells = column(heading) if heading else [""] * len(series)
        if cells is None:
            shown = listing(list(table.columns)) or "none"
            raise InputError(f"{title} has no column '{heading}'. Beside its series, it has: {shown}.")
        cells = list(map(whole_number, cells))
        # In the archives, −1 is a class as any other.
        marks = {""} if is_archive_file(name) else missing_marks(cells, options.class_names)
        return Labels([None if cell in marks else cell for cell in cells])

    splits = [split_of_file(name)] * len(series)
    if (stated := column("split")) and all(map(split_in, stated)):
        splits = list(map(split_in, stated))
    return Part(items, splits, labels, column, file=name)


def _read_ts(title: str, text: str) -> _Table:
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1)]
    lines = [(number, line) for number, line in lines if line and line[0] not in "#%"]
    tags = {" ".join(line.lower().split()[:2]) for _, line in lines if line[0] == "@"}
    body = [(number, line.split(":")) for number, line in lines if line[0] != "@"]
    if "@data" not in tags or not body:
        raise InputError(
            f"{title} has no series under a line @data. Give a .ts file of the UCR or UEA archive."
        )
    if "@timestamps true" in tags:
        raise InputError(
            f"{title} has time stamps. Resample its series to even steps, and save them without."
        )
    labelled = not tags.isdisjoint(("@classlabel true", "@targetlabel true"))
    labels = [channels.pop().strip() for _, channels in body] if labelled else []
    rows = [(number, channel.split(",")) for number, channels in body for channel in channels]
    for number, channels in body:
        if len(channels) != len(body[0][1]) or not channels:
            raise InputError(
                f"{title}, line {number}: it has another number of channels than the first series."
            )
    series = _numbers(title, rows).reshape(len(body), len(body[0][1]), -1)
    series = series[:, 0] if series.shape[1] == 1 else series
    return _Table(series, {"label": labels} if labelled else {}, "label" if labelled else None)


def _read_table(title: str, text: str, options: ReadOptions) -> _Table:
    text = re.sub(r"(?m)^# +", "", text)  # NumPy writes the header as a comment.
    # A decimal comma splits as well as a real one, so the comma wins only where nothing else does.
    separator = max(
        [*SEPARATORS[1:], ",", " "],
        key=lambda mark: sum(map(_is_mostly_numbers, split_rows(text, mark, _PROBED_ROWS))),
    )
    rows = [(line, row) for line, row in enumerate(split_rows(text, separator), 1) if any(row)]
    rows = list(dropwhile(lambda one: sum(map(bool, one[1])) < 2, rows))
    first = next((at for at, (_, row) in enumerate(rows) if _is_mostly_numbers(row)), None)
    if first is None:
        raise InputError(f"{title} has no row of numbers. Give a table with a series in each row.")
    first += _counts_up(rows[first][1]) and len(rows) > first + 1
    header = max((row for _, row in reversed(rows[:first])), key=len, default=[])
    body = [(line, row) for line, row in rows[first:] if row != header]
    width = len(body[0][1])
    for line, row in body:
        if len(row) != width:
            raise unequal_lengths(f"in {title}, row {line} has {len(row):,} cells and the first {width:,}")
    cells = [list(column) for column in zip(*(row for _, row in body), strict=True)]
    header = header if len(header) >= width - 1 else []
    header = ["", *header] if len(header) == width - 1 else header[:width]  # R has no heading for row names.
    others, label = _headed(header, cells, options) if header else _unheaded(title, cells, options)
    steps = _steps([at for at in range(width) if at not in others], cells, header)
    if len(steps) < 2:
        raise InputError(
            f"{title} has under two columns for its series. Give a table with a series in each row."
        )
    series = _numbers(title, [(line, [row[at] for at in steps]) for line, row in body])
    columns = {heading: cells[at] for at, heading in others.items()}
    return _Table(series, columns, label)


def _steps(columns: Sequence[int], cells: Sequence[Row], header: Row) -> list[int]:
    """An empty column is a gap if it lies within the series or has a step's number, and else only padding."""
    filled = [at for at in columns if any(cells[at]) or (header and re.search(r"\d", header[at]))]
    return [at for at in columns if filled and filled[0] <= at <= filled[-1]]


def _headed(header: Row, cells: Sequence[Row], options: ReadOptions) -> tuple[dict[int, str], str | None]:
    """The series is the run of columns that are numbered alike, such as t1, t2 and on, if there is one."""
    patterns = [re.sub(r"-?\d+([.,]\d+)?", "#", heading) for heading in header]
    usual, count = Counter(patterns).most_common(1)[0]
    asked = set(map(fold, options.columns))

    def is_other(at: int) -> bool:
        heading = header[at]
        if fold(heading) in asked or fold(heading) in LABEL_WORDS or is_label_heading(heading):
            return True
        if "#" in usual and 2 * count > len(header):
            return patterns[at] != usual
        return not heading or not _INDEX_WORDS.isdisjoint(words(heading)) or _is_text(cells[at])

    others = {at: header[at] or str(at + 1) for at in range(len(header)) if is_other(at)}
    named = [
        heading for heading in others.values() if fold(heading) in LABEL_WORDS or is_label_heading(heading)
    ]
    grouping = [
        heading for at, heading in others.items() if _holds_classes(cells[at]) and fold(heading) != "split"
    ]
    rivals = named or grouping
    if len(rivals) > 1 and not options.columns:
        log.warning(f"The labels could be in any of: {listing(rivals)}. Choose with `label_column`.")
    return others, rivals[0] if len(rivals) == 1 else None


def _unheaded(title: str, cells: Sequence[Row], options: ReadOptions) -> tuple[dict[int, str], str | None]:
    if numbered := [heading for heading in options.columns if heading.isdecimal()]:
        return {int(heading) - 1: heading for heading in numbered if 0 < int(heading) <= len(cells)}, None
    if is_archive_file(title):
        return {0: "label"}, "label"
    ends = [at for at in (0, len(cells) - 1) if _holds_classes(cells[at]) or _is_text(cells[at])]
    # In a table of counts, whole numbers at one end are no sign of a label.
    if _holds_classes(cells[len(cells) // 2]):
        ends = [at for at in ends if _is_text(cells[at])]
    classes = [at for at in ends if _holds_classes(cells[at])]
    if len(classes) > 1:
        raise InputError(
            f"{title} could have its labels in the first column or the last. Choose with `label_column` 1 or "
            f"{len(cells)}."
        )
    for at in classes:
        log.info(f"The labels of {title} are taken from column {at + 1}.")
    others = {at: "label" if at in classes else str(at + 1) for at in ends}
    return others, "label" if classes else None


def _is_mostly_numbers(row: Row) -> bool:
    filled = [cell for cell in row if cell.lower() not in _MISSING]
    numbers = sum(as_number(cell) is not None for cell in filled)
    return numbers > 1 and 2 * numbers > len(filled)


def _counts_up(row: Row) -> bool:
    """pandas heads unnamed columns 0, 1 and so on."""
    numbers = [int(cell) for cell in row if cell.isdecimal()]
    others = [cell for cell in row if not cell.isdecimal()]
    counted = len(numbers) > 1 and numbers[0] < 2 and numbers == list(range(numbers[0], numbers[-1] + 1))
    return counted and all(as_number(cell) is None for cell in others)


def _is_text(cells: Row) -> bool:
    distinct = {cell for cell in cells if cell.lower() not in _MISSING}
    return bool(distinct) and all(as_number(cell) is None for cell in distinct)


def _holds_classes(cells: Row) -> bool:
    distinct = set(cells) - {""}
    whole = all(whole_number(cell).lstrip("-").isdecimal() for cell in distinct)
    return 1 < len(distinct) <= min(_MAX_CLASSES, len(cells) / 2) and (whole or _is_text(cells))


def _numbers(title: str, rows: Sequence[tuple[int, Row]]) -> NDArray[Any]:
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
    number = np.nan if cell.lower() in _MISSING else as_number(cell)
    if number is None:
        raise InputError(f"{title}, row {line}: '{cell[:40]}' is not a number. Correct or remove that row.")
    return number
