"""What a column's cells hold, and their values."""

from contextlib import suppress

import numpy as np
import pandas as pd

from driftguide.data.files.numbers import as_number
from driftguide.data.recordings.columns import Category, Sensor, Values
from driftguide.data.recordings.time_columns import part_columns
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

MAX_CLASSES = 20
UNIT_SIGNS = "%$€£° "
_LEAST_SHARE_OF_NUMBERS = 0.5


def learned_columns(title: str, cells: pd.DataFrame, decimal: str, *, dated: bool) -> list[Sensor | Category]:
    """The sensors and the attributes among the cells."""
    # A part of a date that does not agree with the time, as in another zone, would be drawn as nonsense.
    unusable = list(part_columns(cells).values()) if dated else []
    unusable += [heading for heading, own in cells.items() if _numbers_the_rows(heading, own)]
    found = {
        heading: _column_of(title, heading, own, decimal)
        for heading, own in cells.drop(columns=unusable).items()
    }
    columns = list(filter(None, found.values()))
    if not any(isinstance(column, Sensor) for column in columns):
        raise InputError(
            f"{title} has no column of plain numbers beside its time. Give it at least one sensor."
        )
    is_padding = {heading: heading.isdecimal() and not own.any() for heading, own in cells.items()}
    if skipped := [heading for heading in cells if not found.get(heading) and not is_padding[heading]]:
        log.warning(
            f"Left out the columns of {title} that hold no plain readings and no classes: {listing(skipped)}."
        )
    return columns


def _numbers_the_rows(heading: str, cells: pd.Series) -> bool:
    is_so_headed = fold(heading) in ("1", "unnamed: 0", "id", "no", "index", "instant")
    return is_so_headed and cells.str.isdecimal().all() and cells.astype(float).diff().iloc[1:].gt(0).all()


def _column_of(title: str, name: str, cells: pd.Series, decimal: str) -> Sensor | Category | None:
    """What a column holds. None is for one that is empty, or holds free text."""
    filled = cells[cells != ""]
    if filled.empty:
        return None
    if _to_numbers(filled.iloc[:: 1 + len(filled) // 500], decimal).notna().mean() > _LEAST_SHARE_OF_NUMBERS:
        values = _readings(title, name, filled, decimal)
        if set(np.unique(values)) != {0, 1}:
            return Sensor.of(name, values)
    if filled.nunique() > 10 * MAX_CLASSES:
        return None
    category = Category.of(name, filled.value_counts().index)
    return category if len(category.classes) <= min(MAX_CLASSES, max(2, len(filled) // 2)) else None


def values_of(title: str, column: Sensor | Category, cells: pd.Series, decimal: str) -> Values:
    if isinstance(column, Sensor):
        return _readings(title, column.name, cells, decimal)
    codes, distinct = pd.factorize(cells)
    numbers = column.numbers(distinct)
    if unknown := list(filter(None, distinct[np.isnan(numbers)])):
        log.warning(
            f"The model has never seen {listing(unknown, 5)} under {column.name}, and does without those "
            "cells."
        )
    return numbers[codes]


def with_unit_signs(numbers: list[str], like: pd.Series) -> list[str]:
    """Numbers with the signs, such as % or $, that the first of the cells `like` has."""
    example = next(filter(None, like), "")
    before, _, after = example.partition(example.strip(UNIT_SIGNS) or " ")
    return [before + number + after for number in numbers]


def _readings(title: str, name: str, cells: pd.Series, decimal: str) -> Values:
    values = _to_numbers(cells, decimal)
    if not (faults := cells[(cells != "") & ~(values.abs() < 1e30)]).empty:
        raise InputError(
            f"{title}, row {faults.index[0]}: '{faults.iloc[0][:40]}' under {name} is not a number. Correct "
            "it, or empty the cell."
        )
    return values.to_numpy()


def _to_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    if decimal == ".":
        with suppress(ValueError):
            return cells.replace("", "nan").astype(np.float64)
    return cells.map({cell: as_number(cell.strip(UNIT_SIGNS), decimal) for cell in cells.unique()}).astype(
        np.float64
    )
