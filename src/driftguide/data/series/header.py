"""Which row of a table of series is its header, even if that holds years or wavelengths."""

from collections.abc import Iterable, Sequence
from itertools import chain, dropwhile

import numpy as np

from driftguide.data.files.numbers import as_number
from driftguide.data.files.tables import MISSING, Line, Row, count_filled, counts_up
from driftguide.data.labels.columns import is_label_heading
from driftguide.data.series.columns import AS_WINDOWS
from driftguide.support.console import log
from driftguide.support.errors import InputError

PROBED_ROWS = 50
_SORTED_BY_NO_CHANCE = 8
_YEARS = range(1800, 2101)
_TOTALS = {"total", "totals", "grand total", "sum"}


def header_and_body(title: str, lines: Iterable[Line], ranges: Sequence[str]) -> tuple[Row, list[Line]]:
    """The header, if any, and the lines of the series. `ranges` is the value of `series_columns`."""
    lines = list(dropwhile(lambda line: count_filled(line[1]) < 2, lines))
    rows = [row for _, row in lines]
    first = next((at for at, row in enumerate(rows) if is_mostly_numbers(row)), len(rows))
    start = first
    while 0 < start <= first < len(rows) and _is_all_gaps(rows[start - 1], rows[first], rows[: start - 1]):
        start -= 1
    header = max(reversed(rows[:start]), key=count_filled, default=[])
    below = rows[first + 1 : first + PROBED_ROWS]
    # A title has far fewer cells than a header.
    if (
        below
        and 2 * count_filled(header) <= len(rows[first])
        and _is_header(title, rows[first], below, ranges)
    ):
        header = rows[first]
    body = [(line, row) for line, row in lines[start:] if row != header]
    if not body:
        raise InputError(f"{title} has no row of numbers, and a series needs a row of its own. {AS_WINDOWS}")
    return header, _without_totals(title, body)


def _is_all_gaps(row: Row, series: Row, above: Sequence[Row]) -> bool:
    """Whether a row above the first `series` is one too, with its values missing. A title looks the same."""
    pairs = zip(row, series, strict=False)
    values = [cell for cell, other in pairs if other.lower() in MISSING or as_number(other) is not None]
    gaps = [cell for cell in values if cell.lower() in MISSING]
    has_header = any(2 * count_filled(other) > len(other) for other in above)
    return len(row) == len(series) and 2 * len(gaps) > len(values) and (has_header or all(gaps))


def _without_totals(title: str, body: list[Line]) -> list[Line]:
    totals = [line for line, row in body if row[0].lower() in _TOTALS]
    if len(body) == 1 or totals != [body[-1][0]]:
        return body
    log.warning(f"Skipped row {totals[0]:,} of {title}, which holds totals.")
    return body[:-1]


def is_mostly_numbers(row: Row) -> bool:
    filled = [cell for cell in row if cell.lower() not in MISSING]
    numbers = sum(as_number(cell) is not None for cell in filled)
    return numbers > 1 and 2 * numbers >= len(filled)


def _is_header(title: str, row: Row, below: Sequence[Row], ranges: Sequence[str]) -> bool:
    """Whether a row of numbers names the steps of the rows `below` it."""
    numbers = _numbers(row)
    others = list(map(_numbers, below))
    if counts_up(numbers) or _has_a_heading(row, below):
        return True
    if _is_grid(numbers):
        return not any(map(_is_grid, others))
    if len(numbers) < _SORTED_BY_NO_CHANCE or not _is_sorted(numbers):
        return False
    if 2 * sum(map(_is_sorted, others)) > len(others):
        return False
    low, high = min(numbers), max(numbers)
    is_apart = not any(low <= value <= high for value in chain(*others))
    return is_apart or _is_declared_header(title, row, ranges)


def _is_declared_header(title: str, row: Row, ranges: Sequence[str]) -> bool:
    if ranges:
        return set(ranges[0].split(":")) <= set(row)
    first, *_, last = (at for at, cell in enumerate(row) if as_number(cell) is not None)
    raise InputError(
        f"The first row of {title} is sorted, so it could be a header or a series. Give `series_columns` "
        f"{row[first]}:{row[last]} for a header, or {first + 1}:{last + 1} for a series."
    )


def _has_a_heading(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row has a word such as `label`, or is sorted and has a word at an end above a number."""
    words = {cell for cell in row if cell.lower() not in MISSING and as_number(cell) is None}
    words = words.difference(*(other for other in below if other != row))
    over_numbers = any(row[end] in words and as_number(below[0][end]) is not None for end in (0, -1))
    return any(map(is_label_heading, words)) or (over_numbers and _is_sorted(_numbers(row)))


def _numbers(row: Row) -> list[float]:
    return [number for cell in row if (number := as_number(cell)) is not None]


def _is_sorted(numbers: Sequence[float]) -> bool:
    return set(np.sign(np.diff(numbers))) in ({1}, {-1})


def _is_grid(numbers: Sequence[float]) -> bool:
    """Whether the numbers are sorted years, or at least four whole numbers at even distances."""
    if not (_is_sorted(numbers) and all(map(float.is_integer, numbers))):
        return False
    is_even = len(numbers) > 3 and len(set(np.diff(numbers))) == 1
    return is_even or all(number in _YEARS for number in map(int, numbers))
