"""Adding rows to a text table. All its own text stays as it is."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from driftguide.data.files.tables import decoded
from driftguide.data.forms.tables import rows_of_cells, with_values
from driftguide.data.growing.ids import NewIds


class NewRow(NamedTuple):
    example: int
    """The number of the row that it copies, from 1."""
    cells: Mapping[int, str] = {}
    """The cells in which it differs, by their places from 0."""


class TextTable:
    """A table whose cells match the pattern `cell`, and whose items are in the `rows`, counted from 1."""

    def __init__(self, name: str, content: bytes, cell: str, rows: Iterable[int]) -> None:
        self._text, self._encoding = decoded(name, content)
        every_row = dict(rows_of_cells(self._text, cell))
        self._rows = {number: every_row[number] for number in rows}
        self._header = every_row.get(min(self._rows) - 1, [])

    def cell(self, row: int, place: int) -> str:
        return self._rows[row][place]["value"]

    def with_rows(self, new_rows: Sequence[NewRow], ids: NewIds, *, kept: Iterable[int] = ()) -> bytes:
        """The table with more rows after its last item. Outside the `kept` places, ids are made anew."""
        text = self._text
        width = min(map(len, self._rows.values()))
        places = set(range(width)).difference(kept)
        columns = {place: self._new_ids(ids, place, len(new_rows)) for place in places}
        line_break = re.search(r"\r\n?|\n", text)
        lines = []
        for number, (example, cells) in enumerate(new_rows):
            own_ids = {place: column[number] for place, column in columns.items() if column}
            lines += [line_break[0] if line_break else "\n", self._row(example, {**own_ids, **cells})]
        end = self._rows[max(self._rows)][-1].start("end")
        return "".join([text[:end], *lines, text[end:]]).encode(self._encoding)

    def _row(self, number: int, cells: Mapping[int, str]) -> str:
        """The text of a row, with other `cells`."""
        row = self._rows[number]
        values = [(row[place], cell) for place, cell in cells.items()]
        return with_values(self._text, values, row[0].start(), row[-1].start("end"))

    def _new_ids(self, ids: NewIds, place: int, count: int) -> list[str]:
        cells = [_unquoted(row[place]) for row in self._rows.values()]
        heading = filter(None, map(_unquoted, self._header[place : place + 1]))
        return ids.further(cells, count, *heading, str(place + 1))


def _unquoted(cell: re.Match[str]) -> str:
    return cell["value"].strip("\"' ")
