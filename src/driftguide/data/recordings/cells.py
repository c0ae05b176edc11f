"""What a column's cells hold, and their values."""

from contextlib import suppress

import numpy as np
import pandas as pd

from driftguide.data.files.numbers import as_number
from driftguide.data.recordings.columns import Category, Sensor, Values
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import listing

MAX_CLASSES = 20
_LEAST_SHARE_OF_NUMBERS = 0.5


def column_of(title: str, name: str, cells: pd.Series, decimal: str) -> Sensor | Category | None:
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
    return cells.map({cell: as_number(cell, decimal) for cell in cells.unique()}).astype(np.float64)
