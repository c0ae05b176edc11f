"""The form of a text file of series."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from driftguide.data.files.decoding import Picture
from driftguide.data.files.numbers import as_number
from driftguide.data.files.tables import decoded
from driftguide.data.forms.form import Form
from driftguide.data.pixels import Pixels

_MIN_LEVELS = 4
_FLOAT32_DIGITS = 7


class TableLayout(NamedTuple):
    """Where a text has the values of its series."""

    cell: str
    """A pattern for a cell's `value` and its `end`, which is a separator or the end of a row."""
    rows: Sequence[int]
    """The row of each series, from 1."""
    channels: Sequence[Sequence[int]]
    """For each channel, the place of each step in a row, from 0."""
    decimal: str = "."


def cell_pattern(separators: str, quoted: str = r'"(?:[^"]|"")*"') -> str:
    """The pattern of a cell as the module `csv` reads it. NumPy's `# ` before a header is no part of one."""
    marks = re.escape(separators)
    value = rf"(?P<value>{quoted}|[^{marks}\r\n]*)"
    return rf"(?m:^# +)? *{value}[^{marks}\r\n]*(?P<end>[{marks}]|\r\n?|\n|\Z)"


def rows_of_cells(text: str, pattern: str) -> Iterator[tuple[int, list[re.Match[str]]]]:
    """Each row's number, from 1, and the match of each of its cells."""
    number = 1
    row = []
    for cell in re.finditer(pattern, text):
        row.append(cell)
        if not cell["end"].strip("\r\n"):
            yield number, row
            number += 1
            row = []


def with_values(
    text: str, values: Iterable[tuple[re.Match[str], str]], start: int = 0, end: int | None = None
) -> str:
    """The text from `start` to `end`, with another value in each of those cells."""
    pieces = []
    for cell, value in sorted(values, key=lambda pair: pair[0].start()):
        pieces += [text[start : cell.start("value")], value]
        start = cell.end("value")
    return "".join([*pieces, text[start:end]])


@dataclass(frozen=True)
class TableForm(Form):
    """A table. Only the cells whose values change are written anew, and all other text stays as it is."""

    layout: TableLayout

    def pictures(self) -> Iterator[Picture]:
        text, _ = decoded(self.name, self.content())
        for cells in self._series(text):
            values = np.array([list(map(self._number, channel)) for channel in cells])
            yield Picture(values.T[None], (1, values.shape[1]))

    def rewritten(self, items: Sequence[Pixels]) -> bytes:
        text, encoding = decoded(self.name, self.content())
        decimals = self._decimals(text, np.concatenate(items))
        changes = []
        for cells, pixels in zip(self._series(text), items, strict=True):
            for channel, values, places in zip(cells, pixels[0].T.tolist(), decimals, strict=True):
                pairs = zip(channel, values, strict=True)
                changes += [
                    (cell, self._written(cell, value, places))
                    for cell, value in pairs
                    if value != self._number(cell)
                ]
        return with_values(text, changes).encode(encoding)

    def _series(self, text: str) -> Iterator[list[list[re.Match[str]]]]:
        """The cells of each series, by channel."""
        rows = set(self.layout.rows)
        for number, row in rows_of_cells(text, self.layout.cell):
            if number in rows:
                yield [[row[place] for place in channel] for channel in self.layout.channels]

    def _number(self, cell: re.Match[str]) -> float:
        if self.layout.decimal == ".":
            with suppress(ValueError):
                return float(cell["value"])
        number = as_number(cell["value"].strip("\"'"), self.layout.decimal)
        return math.nan if number is None else number

    def _decimals(self, text: str, values: Pixels) -> list[int]:
        """The decimal places of each channel: those of the table, within what the results can tell apart."""
        given = [0] * len(self.layout.channels)
        for cells in self._series(text):
            for at, channel in enumerate(cells):
                given[at] = max(given[at], *map(_decimal_places, map(self._number, channel)))
        spreads = np.ptp(values, axis=(0, 1)).tolist()
        needed = [-math.floor(math.log10(spread / _MIN_LEVELS)) if spread else None for spread in spreads]
        pairs = zip(given, needed, strict=True)
        return [
            own if least is None else max(0, least, min(own, least + _FLOAT32_DIGITS)) for own, least in pairs
        ]

    def _written(self, cell: re.Match[str], value: float, places: int) -> str:
        number = f"{value:z.{places}f}".replace(".", self.layout.decimal)
        needs_quotes = re.fullmatch(self.layout.cell, number) is None
        return f'"{number}"' if needs_quotes or cell["value"].startswith('"') else number


def _decimal_places(number: float) -> int:
    exponent = Decimal(repr(number)).normalize().as_tuple().exponent
    return -exponent if isinstance(exponent, int) else 0
