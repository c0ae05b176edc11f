"""Adding rows to a text table. All its own text stays as it is."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from driftguide.data.files.numbers import as_number
from driftguide.data.files.tables import decoded
from driftguide.data.forms.tables import rows_of_cells
from driftguide.data.growing.addition import MARK

# In fewer rows, a column's cells may all differ by chance.
_MIN_ROWS_OF_IDS = 10
_NAME_OR_HASH = re.compile(r"[^\W\d][\w-]*|[\da-fA-F-]{16,}")


class NewRow(NamedTuple):
    example: int
    """The number of the row that it copies, from 1."""
    cells: Mapping[int, str] = {}
    """The cells in which it differs, by their places from 0."""


class TextTable:
    """A table whose cells match the pattern `cell`, and whose items are in the `rows`, counted from 1."""

    def __init__(self, name: str, content: bytes, cell: str, rows: Iterable[int]) -> None:
        self._text, self._encoding = decoded(name, content)
        wanted = set(rows)
        self._rows = {number: row for number, row in rows_of_cells(self._text, cell) if number in wanted}

    def cell(self, row: int, place: int) -> str:
        return self._rows[row][place]["value"]

    def with_rows(self, new_rows: Sequence[NewRow], *, kept: Iterable[int] = ()) -> bytes:
        """The table with more rows after its last item. Outside the `kept` places, ids are made anew."""
        text = self._text
        width = min(map(len, self._rows.values()))
        ids = {place: self._new_ids(place, len(new_rows)) for place in set(range(width)).difference(kept)}
        line_break = re.search(r"\r\n?|\n", text)
        lines = []
        for number, (example, cells) in enumerate(new_rows):
            own_ids = {place: column[number] for place, column in ids.items() if column}
            lines += [line_break[0] if line_break else "\n", self._row(example, {**own_ids, **cells})]
        end = self._rows[max(self._rows)][-1].start("end")
        return "".join([text[:end], *lines, text[end:]]).encode(self._encoding)

    def _row(self, number: int, cells: Mapping[int, str]) -> str:
        """The text of a row, with other `cells`."""
        row = self._rows[number]
        pieces = []
        copied = row[0].start()
        for place, cell in sorted(cells.items()):
            pieces += [self._text[copied : row[place].start("value")], cell]
            copied = row[place].end("value")
        return "".join([*pieces, self._text[copied : row[-1].start("end")]])

    def _new_ids(self, place: int, count: int) -> list[str]:
        """Further cells for a column of ids, and none for any other column."""
        cells = [row[place]["value"].strip("\"' ") for row in self._rows.values()]
        if len(set(cells)) < max(len(cells), _MIN_ROWS_OF_IDS):
            return []
        if all(map(str.isdecimal, cells)):
            return _further_numbers(cells, count)
        is_name = all(_NAME_OR_HASH.fullmatch(cell) and as_number(cell, ".") is None for cell in cells)
        return [f"{MARK}{number}" for number in range(1, count + 1)] if is_name else []


def _further_numbers(cells: Sequence[str], count: int) -> list[str]:
    """The next ids, if the numbers count the rows. Measurements are neither in order nor close together."""
    numbers = list(map(int, cells))
    last = max(numbers)
    if numbers != sorted(numbers) and last - min(numbers) >= 2 * len(numbers):
        return []
    digits = min(map(len, cells))
    return [f"{last + number:0{digits}}" for number in range(1, count + 1)]
