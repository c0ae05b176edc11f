"""A table in a data frame or a Parquet file."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd

from driftguide.data.files.numbers import as_number
from driftguide.data.files.parquet import is_parquet
from driftguide.data.files.tables import (
    as_text,
)
from driftguide.data.recordings.sheets import Sheet, check_size, tidied


@dataclass(frozen=True)
class FrameSheet(Sheet):
    """A data frame, or a Parquet file's. Filling it keeps its types and its index."""

    frame: pd.DataFrame

    def filled(self, rows: pd.DataFrame) -> "FrameSheet":
        cells = self._cells_with(rows)
        is_new = cells.index % 1 != 0
        flat = _flat(self.frame)
        source_rows = np.where(is_new, -1, cells.index - 1).astype(int)
        is_changed = cells != self.cells.reindex(cells.index, fill_value="")
        frame = flat.reindex(source_rows).reset_index(drop=True)
        for at, heading in enumerate(cells):
            old = flat.iloc[:, at]
            # As objects, whole numbers keep every digit beside the gaps of new rows.
            column = old.astype(object).reindex(source_rows).reset_index(drop=True)
            column[is_changed[heading].to_numpy()] = _typed(cells[heading][is_changed[heading]], old)
            frame.isetitem(at, _like(column, old.dtype).array)
        index = self.frame.index
        if levels := len(flat.columns) - len(self.frame.columns):
            frame = frame.set_index(list(flat.columns[:levels])).rename_axis(index.names)
        elif None not in index.names:
            frame = frame.set_index(index.names, drop=False)
        elif not is_new.any():
            frame.index = index
        return FrameSheet(self.title, cells, self.separator, frame)

    def content(self) -> bytes:
        if is_parquet(self.title):
            return self.frame.to_parquet()
        return self.cells.map(as_text).rename(columns=as_text).to_csv(index=False).encode()

    def as_frame(self) -> pd.DataFrame:
        return self.frame


def of_frame(title: str, frame: pd.DataFrame, rows: int | None) -> FrameSheet:
    check_size(title, frame.size)
    flat = _flat(frame).iloc[:rows]
    cells = (
        pd.concat([_as_cells(column) for _, column in flat.items()], axis=1) if len(flat.columns) else flat
    )
    cells = cells.set_axis(range(1, len(flat) + 1))
    return FrameSheet(title, tidied(title, cells, list(map(str, flat.columns))), ",", frame)


def _as_cells(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    elif column.dtype.kind == "m":
        column = column.dt.total_seconds()
    return column.astype(str).str.strip().mask(column.isna(), "")


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame with its index as columns, unless that only numbers the rows."""
    index = frame.index
    only_numbers = index.names == [None] and index.dtype.kind in "iu"
    if index.names == [None] and not only_numbers:
        frame = frame.rename_axis("time" if index.dtype.kind in "mf" else "date")
    return frame.reset_index(drop=only_numbers or set(frame.index.names) <= set(frame.columns))


def _typed(cells: pd.Series, like: pd.Series) -> list[Any]:
    """New cells as values of the same type as those of a column."""
    given = like.dropna().drop_duplicates()
    if cells.empty:
        return []
    if len(given) and isinstance(given.iloc[0], date | pd.Period | pd.Timedelta):
        return _as_times(cells, given)
    known = dict(zip(given.astype(str).str.strip(), given, strict=True))
    is_numeric = like.dtype.kind in "iuf" or given.empty
    return [
        known.get(cell, as_number(cell) if is_numeric and as_number(cell) is not None else cell)
        for cell in cells
    ]


def _as_times(cells: pd.Series, like: pd.Series) -> list[Any]:
    first = like.iloc[0]
    if isinstance(first, pd.Timedelta):
        return pd.to_timedelta(cells.astype(float), unit="s").tolist()
    dates = pd.to_datetime(cells, format="ISO8601")
    if isinstance(first, pd.Period):
        return dates.dt.to_period(first.freq).tolist()
    if not isinstance(first, datetime):
        return dates.dt.date.tolist()
    if first.tzinfo and like.dtype.kind == "M" and like.equals(like.dt.normalize()):
        return dates.dt.tz_localize(None).dt.tz_localize(first.tzinfo).tolist()  # A day is one at any offset.
    return (dates.dt.tz_convert(first.tzinfo) if first.tzinfo else dates).tolist()


def _like(column: pd.Series, dtype: Any) -> pd.Series:
    """A column with its former type, if that can hold it."""
    try:
        typed = column.astype(dtype)
    except (TypeError, ValueError):
        return column.infer_objects()
    return typed if dtype.kind == "f" or typed.astype(object).equals(column) else column.infer_objects()
