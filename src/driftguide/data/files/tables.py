"""Tables in text files: their encoding, rows and columns."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from driftguide.data.files.limits import MAX_FILE_BYTES
from driftguide.data.files.numbers import as_number
from driftguide.data.files.tree import Tree, reading
from driftguide.support.errors import InputError

SEPARATORS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
MISSING = frozenset({"", "?", "na", "nan", "n/a", "#n/a", "<na>", "null"})
"""What programs write in a cell that has no value, in lower case."""

Row = list[str]
Line = tuple[int, Row]
"""A row and its number in the file, from 1."""
Cells = Sequence[str | None]
"""A column, with None for each image that has no row."""


class Column(NamedTuple):
    number: int
    """The column's position in the file, from 1."""
    heading: str
    cells: list[str]

    def __str__(self) -> str:
        return self.heading or f"{self.number} (such as '{next(filter(None, self.cells), '')[:30]}')"


def table_text(tree: Tree, table: str, max_bytes: int = MAX_FILE_BYTES) -> str:
    with reading(tree.describe(table), "a table"):
        content = tree.read(table, max_bytes)
    return decoded(tree.describe(table), content)[0]


def decoded(title: str, content: bytes) -> tuple[str, str]:
    """A table's text, and the encoding that writes it again."""
    from charset_normalizer import from_bytes

    # A table is no prose, so the order of `_ENCODINGS` decides and not how tidy each reading looks.
    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if not readings:
        raise InputError(f"{title} is not UTF-8, UTF-16 or cp1252 text. Save it as 'CSV UTF-8'.")
    best = min(readings, key=lambda match: _ENCODINGS.index(match.encoding))
    return str(best), "utf_8_sig" if best.bom and best.encoding == "utf_8" else best.encoding


def split_lines(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text)


def split_rows(text: str, separator: str, limit: int | None = None) -> list[Row]:
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in islice(lines, limit)]


def uncommented(text: str) -> str:
    """The text without the `# ` that NumPy writes before a header."""
    return re.sub(r"(?m)^# +", "", text)


def lines_of_numbers(
    title: str, text: str, is_data: Callable[[Row], bool], probed: int
) -> tuple[str, list[Line]]:
    """The separator under which most of the first `probed` rows are data, and the filled rows."""
    text = uncommented(text)
    # A decimal comma splits as well as a real one, so the comma wins only where nothing else does.
    separators = [*SEPARATORS[1:], ",", " "]
    try:
        separator = max(separators, key=lambda mark: sum(map(is_data, split_rows(text, mark, probed))))
        return separator, [(line, row) for line, row in enumerate(split_rows(text, separator), 1) if any(row)]
    except csv.Error as error:
        raise InputError(f"Cannot read {title} as a table ({error}). Save it as CSV.") from error


def padded(row: Row, width: int) -> Row:
    return row + [""] * (width - len(row))


def count_filled(row: Row) -> int:
    return len(row) - row.count("")


def as_columns(header: Row, rows: Iterable[Row]) -> list[Column]:
    """One column for each heading. Short rows get empty cells."""
    columns = islice(zip_longest(header, *rows, fillvalue=""), len(header))
    return [Column(number, heading, cells) for number, (heading, *cells) in enumerate(columns, 1)]


def counts_up(numbers: Sequence[float]) -> bool:
    """Whether the numbers are 0, 1, 2 … or 1, 2, 3 …"""
    return any(list(numbers) == list(range(start, start + len(numbers))) for start in (0, 1))


def whole_number(cell: str) -> str:
    """A whole number in its plain form, where pandas writes 3.0 and NumPy 3.000e+00. Other text is kept."""
    if re.fullmatch(r"-?\d{1,15}([.,]0+|([.,]\d+)?[eE]\+\d\d)", cell):
        number = float(cell.replace(",", "."))
        return str(int(number)) if number.is_integer() else cell
    return cell


def as_text(cell: object) -> object:
    """A cell that a spreadsheet would not run as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and as_number(cell) is None
    return f"'{cell}" if is_formula else cell


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    table = io.StringIO()
    csv.writer(table).writerows(map(as_text, row) for row in rows)
    return table.getvalue().encode()
