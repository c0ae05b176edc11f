"""A table's cells as text, from a text file, a Parquet file or a data frame, and the way back to each."""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from driftguide.data.files.numbers import as_number, evident_mark
from driftguide.data.files.parquet import is_parquet, open_parquet
from driftguide.data.files.tables import (
    MISSING,
    Row,
    as_text,
    count_filled,
    decoded,
    lines_of_numbers,
    padded,
)
from driftguide.data.files.tree import Tree, reading
from driftguide.data.forms.tables import cell_pattern
from driftguide.data.recordings.dates import looks_like_a_time
from driftguide.options import Source
from driftguide.support.errors import InputError
from driftguide.support.files import user_path
from driftguide.support.names import fold

Tabular: TypeAlias = Source | pd.DataFrame | pd.Series
MAX_BYTES = 2**28
MAX_CELLS = 30_000_000
_FRAME = "the data frame"
_PROBED_ROWS = 30
_NO_VALUE = MISSING | {"-", "--", "nat", "#div/0!", "#value!", "#num!"}


@dataclass(frozen=True)
class Sheet(ABC):
    title: str
    cells: pd.DataFrame
    """The text of each cell, with "" for no value. The index is the row's number."""
    separator: str

    @abstractmethod
    def filled(self, rows: pd.DataFrame) -> "Sheet":
        """The sheet with the cells of `rows` that are not "". A row numbered 4.5 is a new one after 4."""

    @abstractmethod
    def content(self) -> bytes:
        """The bytes of a file that holds the sheet."""

    @abstractmethod
    def as_frame(self) -> pd.DataFrame: ...

    @property
    def name(self) -> str:
        return "table.csv" if self.title == _FRAME else Path(self.title).name

    def _cells_with(self, rows: pd.DataFrame) -> pd.DataFrame:
        is_new = rows.index % 1 != 0
        changes = rows[~is_new].rename(index=int).reindex_like(self.cells).fillna("")
        cells = pd.concat([self.cells.mask(changes != "", changes), rows[is_new]])
        return cells.fillna("").sort_index(kind="stable")


@dataclass(frozen=True)
class TextSheet(Sheet):
    """A text file. Filling it leaves every other character as it is."""

    text: str
    encoding: str

    def filled(self, rows: pd.DataFrame) -> "TextSheet":
        records = _records(self.text, self.separator)
        line_end = next(iter(re.findall(r"\r\n?|\n", records[0])), "\n")
        records[-1] += "" if records[-1].endswith(("\r", "\n")) else line_end
        added = [""] * len(records)
        every_column = rows.reindex(columns=self.cells.columns, fill_value="")
        for number, cells in zip(rows.index, every_column.to_numpy().tolist(), strict=True):
            quoted = list(map(self._quoted, cells))
            if number % 1:
                added[int(number)] += self.separator.join(quoted) + line_end
            else:
                records[int(number) - 1] = self._replaced(records[int(number) - 1], quoted)
        text = "".join(before + record for before, record in zip(added, records, strict=True))
        text = text if self.text.endswith(("\r", "\n")) else text.removesuffix(line_end)
        return TextSheet(self.title, self._cells_with(rows), self.separator, text, self.encoding)

    def content(self) -> bytes:
        return self.text.encode(self.encoding, errors="replace")

    def as_frame(self) -> pd.DataFrame:
        """The cells, as numbers where a whole column is."""
        decimal = evident_mark(self.cells.iloc[:1000].to_numpy().ravel()) or "."
        text = self.cells.to_csv(index=False)
        return pd.read_csv(io.StringIO(text), decimal=decimal, float_precision="round_trip")

    def _quoted(self, cell: str) -> str:
        return '"{}"'.format(cell.replace('"', '""')) if {self.separator, '"', "\n"} & set(cell) else cell

    def _replaced(self, record: str, cells: Row) -> str:
        body = record.rstrip("\r\n")
        missing = len(cells) - len(next(csv.reader([body], delimiter=self.separator, skipinitialspace=True)))
        new = iter(cells)

        def replace(old: re.Match[str]) -> str:
            cell = next(new, "")
            return old.string[old.start() : old.start("value")] + cell + old["end"] if cell else old[0]

        return (
            re.sub(cell_pattern(self.separator), replace, body + self.separator * missing)
            + record[len(body) :]
        )


@dataclass(frozen=True)
class FrameSheet(Sheet):
    """A data frame, or a Parquet file's. Filling it keeps its types and its index."""

    frame: pd.DataFrame

    def filled(self, rows: pd.DataFrame) -> "FrameSheet":
        cells = self._cells_with(rows)
        is_new = cells.index % 1 != 0
        flat = _flat(self.frame)
        source_rows = np.where(is_new, -1, cells.index - 1).astype(int)
        frame = flat.reindex(source_rows).reset_index(drop=True)
        for at, heading in enumerate(cells):
            is_changed = (
                cells[heading] != self.cells[heading].reindex(cells.index, fill_value="")
            ).to_numpy()
            if is_changed.any():
                column = frame.iloc[:, at].astype(object)
                column[is_changed] = _typed(cells[heading][is_changed], flat.iloc[:, at])
                frame.isetitem(at, _like(column, flat.dtypes.iloc[at]).array)
        if levels := len(flat.columns) - len(self.frame.columns):
            frame = frame.set_index(list(flat.columns[:levels])).rename_axis(self.frame.index.names)
        elif not is_new.any():
            frame.index = self.frame.index
        return FrameSheet(self.title, cells, self.separator, frame)

    def content(self) -> bytes:
        if is_parquet(self.title):
            return self.frame.to_parquet()
        return self.cells.map(as_text).rename(columns=as_text).to_csv(index=False).encode()

    def as_frame(self) -> pd.DataFrame:
        return self.frame


def read_sheet(table: Tabular, rows: int | None = None) -> Sheet:
    """The cells of a table. With `rows`, only about that many of the first are read."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return _of_frame(_FRAME, pd.DataFrame(table), rows)
    if not isinstance(table, str | Path) or not user_path(table).is_file():
        raise InputError(f"{str(table)[:200]} is no table. Give a CSV or Parquet file, or a data frame.")
    path = user_path(table)
    tree = Tree.of_file(path)
    if is_parquet(path.name):
        with open_parquet(tree, path.name) as file:
            _check_size(str(path), file.metadata.num_rows * file.metadata.num_columns)
            read = next(file.iter_batches(rows), file.read_row_groups([])) if rows else file.read()
            return _of_frame(str(path), read.to_pandas(), None)
    with reading(path, "a table"):
        content = tree.read(path.name, MAX_BYTES)
    return _of_text(str(path), *decoded(str(path), content), rows)


def _check_size(title: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{title} is past the limit of {MAX_CELLS:,} cells. Give fewer rows or columns.")


def _of_frame(title: str, frame: pd.DataFrame, rows: int | None) -> FrameSheet:
    _check_size(title, frame.size)
    flat = _flat(frame).iloc[:rows]
    cells = flat.astype(str).mask(flat.isna(), "").apply(lambda column: column.str.strip())
    cells = cells.set_axis(range(1, len(flat) + 1))
    return FrameSheet(title, _tidied(title, cells, list(map(str, flat.columns))), ",", frame)


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame with its index as columns, unless that only numbers the rows."""
    index = frame.index
    only_numbers = index.names == [None] and index.dtype.kind in "iu"
    if index.names == [None] and not only_numbers:
        frame = frame.rename_axis("date")
    return frame.reset_index(drop=only_numbers or set(frame.index.names) <= set(frame.columns))


def _typed(cells: pd.Series, like: pd.Series) -> list[Any]:
    """New cells as values of the same type as those of a column."""
    if like.dtype.kind == "M":
        dates = pd.to_datetime(cells, format="ISO8601", utc=like.dt.tz is not None)
        return (dates.dt.tz_convert(like.dt.tz) if like.dt.tz else dates).tolist()
    given = like.dropna().drop_duplicates()
    known = dict(zip(given.astype(str).str.strip(), given, strict=True))
    is_numeric = like.dtype.kind in "iuf" or given.empty
    return [
        known.get(cell, as_number(cell) if is_numeric and as_number(cell) is not None else cell)
        for cell in cells
    ]


def _like(column: pd.Series, dtype: Any) -> pd.Series:
    """A column with its former type, if that can hold it."""
    try:
        typed = column.astype(dtype)
    except (TypeError, ValueError):
        return column.infer_objects()
    return typed if dtype.kind == "f" or typed.astype(object).equals(column) else column.infer_objects()


def _of_text(title: str, text: str, encoding: str, rows: int | None) -> TextSheet:
    def is_data(row: Row) -> bool:
        return len(row) > 1 and any(as_number(cell) is not None for cell in row)

    head = "".join(io.StringIO(text, newline="").readlines(2**20)[:rows]) if rows else text
    separator, lines = lines_of_numbers(title, head, is_data, _PROBED_ROWS)
    probed = [row for _, row in lines[:_PROBED_ROWS]]
    leading = _leading_rows(probed)
    if not lines[len(leading) :]:
        raise InputError(f"{title} has no rows of numbers. Give a table with a row for each time.")
    _check_size(title, len(lines) * len(lines[-1][1]))
    header = max(leading, key=count_filled, default=[])
    body = {number: row for number, row in lines[len(leading) :] if row != header}
    cells = pd.DataFrame(list(body.values()), index=list(body), dtype=str).fillna("")
    if 2 * count_filled(header) < cells.shape[1]:
        header = []  # It is a title.
    elif len(header) == Counter(map(len, probed)).most_common(1)[0][0] - 1 and cells.iloc[:, -1].any():
        header = ["", *header]  # R has no heading for its row names.
    cells = cells.reindex(columns=range(max(len(header), cells.shape[1])), fill_value="")
    return TextSheet(title, _tidied(title, cells, padded(header, cells.shape[1])), separator, text, encoding)


def _leading_rows(rows: Sequence[Row]) -> list[Row]:
    """Titles, the header and any row of units. They have words where later rows have numbers or times."""

    def is_value(cell: str) -> bool:
        return as_number(cell) is not None or looks_like_a_time(cell)

    last = max(rows[len(rows) // 2 :], key=lambda row: sum(map(is_value, row)), default=[])
    places = [at for at, cell in enumerate(last) if is_value(cell)]

    def is_leading(row: Row) -> bool:
        cells = [cell for at in places if (cell := padded(row, len(last))[at]).lower() not in _NO_VALUE]
        return not cells or not all(map(is_value, cells))

    return list(takewhile(is_leading, rows))


def _tidied(title: str, cells: pd.DataFrame, header: Row) -> pd.DataFrame:
    """The cells under their headings. A column without one is called by its number."""
    headings = [heading or str(number) for number, heading in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(map(fold, headings)).items() if count > 1]:
        raise InputError(f"{title} has two columns that are headed '{repeated[0]}'. Rename one.")
    is_missing = cells.apply(lambda column: column.str.lower().isin(_NO_VALUE))
    return cells.mask(is_missing, "").set_axis(headings, axis=1)


def _records(text: str, separator: str) -> list[str]:
    """The text of each row. A quoted cell may span lines."""
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    ends = [reader.line_num for _ in reader]
    return ["".join(lines[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
