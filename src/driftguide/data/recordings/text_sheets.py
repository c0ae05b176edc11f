"""A table in a text file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pandas as pd

from driftguide.data.files.numbers import as_number, evident_mark
from driftguide.data.files.tables import (
    Row,
    count_filled,
    lines_of_numbers,
    padded,
    split_rows,
)
from driftguide.data.forms.tables import cell_pattern, with_values
from driftguide.data.recordings.dates import looks_like_a_time
from driftguide.data.recordings.sheets import NO_VALUE, Sheet, check_size, tidied
from driftguide.support.errors import InputError

_PROBED_ROWS = 30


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
        mark = evident_mark(self.cells.iloc[:1000].to_numpy().ravel())

        def typed(cells: pd.Series) -> pd.Series:
            numbers = cells.map({cell: as_number(cell, mark) for cell in cells.unique()}).astype(np.float64)
            if (numbers.isna() & (cells != "")).any():
                return cells.mask(cells == "")
            return numbers.astype(np.int64) if cells.str.fullmatch(r"-?\d{1,15}").all() else numbers

        return self.cells.apply(typed).reset_index(drop=True)

    def _quoted(self, cell: str) -> str:
        return '"{}"'.format(cell.replace('"', '""')) if {self.separator, '"', "\n"} & set(cell) else cell

    def _replaced(self, record: str, cells: Row) -> str:
        body = record.rstrip("\r\n")
        missing = len(cells) - len(split_rows(body or " ", self.separator)[0])
        text = body + self.separator * missing + record[len(body) :]
        pairs = zip(re.finditer(cell_pattern(self.separator), text), cells, strict=False)
        return with_values(text, [(old, new) for old, new in pairs if new])


def of_text(title: str, text: str, encoding: str, rows: int | None) -> TextSheet:
    def is_data(row: Row) -> bool:
        is_all_gaps = all(cell.lower() in NO_VALUE for cell in row[1:])
        return len(row) > 1 and (is_all_gaps or any(as_number(cell) is not None for cell in row))

    head = "".join(io.StringIO(text, newline="").readlines()[:rows]) if rows else text
    separator, lines = lines_of_numbers(title, head, is_data, _PROBED_ROWS)
    probed = [row for _, row in lines[:_PROBED_ROWS]]
    leading = _leading_rows(probed)
    if not lines[len(leading) :]:
        raise InputError(f"{title} has no rows of numbers. Give a table with a row for each time.")
    check_size(title, len(lines) * len(lines[-1][1]))
    header = max(leading, key=count_filled, default=[])
    body = {number: row for number, row in lines[len(leading) :] if row != header}
    cells = pd.DataFrame(list(body.values()), index=list(body), dtype=str)
    cells = _with_empty_rows(cells, head, separator).fillna("")
    if 2 * count_filled(header) < cells.shape[1]:
        header = []  # It is a title.
    elif len(header) == Counter(map(len, probed)).most_common(1)[0][0] - 1 and cells.iloc[:, -1].any():
        header = ["", *header]  # R has no heading for its row names.
    cells = cells.reindex(columns=range(max(len(header), cells.shape[1])), fill_value="")
    return TextSheet(title, tidied(title, cells, padded(header, cells.shape[1])), separator, text, encoding)


def _with_empty_rows(cells: pd.DataFrame, text: str, separator: str) -> pd.DataFrame:
    """The cells with those empty rows between them that have cells. Without times, each such row is a gap."""
    skipped = pd.RangeIndex(cells.index[0], cells.index[-1]).difference(cells.index)
    rows = split_rows(text, separator) if len(skipped) else []
    empty = [
        number for number in skipped if not any(row := rows[number - 1]) and (row or cells.shape[1] == 1)
    ]
    return cells.reindex(cells.index.union(empty))


def _leading_rows(rows: Sequence[Row]) -> list[Row]:
    """Titles, the header and any row of units. They have words where later rows have numbers or times."""

    def is_value(cell: str) -> bool:
        return as_number(cell) is not None or looks_like_a_time(cell)

    last = max(rows[len(rows) // 2 :], key=lambda row: sum(map(is_value, row)), default=[])
    places = [at for at, cell in enumerate(last) if is_value(cell)]

    def is_leading(row: Row) -> bool:
        cells = [cell for at in places if (cell := padded(row, len(last))[at]).lower() not in NO_VALUE]
        # A header may have numbers for names, and a row of data may have a slip.
        lacks_the_time = (
            bool(places)
            and looks_like_a_time(last[places[0]])
            and not any(map(looks_like_a_time, row[: places[0] + 1]))
        )
        return (
            not cells
            or lacks_the_time
            or not is_value(cells[0])
            or 2 * sum(map(is_value, cells)) < len(cells)
        )

    return list(takewhile(is_leading, rows))


def _records(text: str, separator: str) -> list[str]:
    """The text of each row. A quoted cell may span lines."""
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    ends = [reader.line_num for _ in reader]
    return ["".join(lines[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
