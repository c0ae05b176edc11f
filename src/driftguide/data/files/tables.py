"""What every reader of a table in a text file needs."""

import csv
import io
import math
import re
from collections.abc import Sequence
from itertools import islice

from driftguide.data.files.limits import MAX_FILE_BYTES
from driftguide.data.files.tree import Tree, reading
from driftguide.support.errors import InputError

SEPARATORS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
Row = list[str]
Cells = Sequence[str | None]
"""A column, with None for each image that has no row."""


def table_text(tree: Tree, table: str, max_bytes: int = MAX_FILE_BYTES) -> str:
    from charset_normalizer import from_bytes

    with reading(tree.describe(table), "a table"):
        content = tree.read(table, max_bytes)
    # A table is no prose, so the order of `_ENCODINGS` decides and not how tidy each reading looks.
    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if not readings:
        raise InputError(
            f"{tree.describe(table)} is not UTF-8, UTF-16 or cp1252 text. Save it as 'CSV UTF-8'."
        )
    return str(min(readings, key=lambda match: _ENCODINGS.index(match.encoding)))


def split_rows(text: str, separator: str, limit: int | None = None) -> list[Row]:
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in islice(lines, limit)]


def whole_number(cell: str) -> str:
    """pandas writes 3 as 3.0 and NumPy as 3.000e+00. Any other text stays as it is."""
    if re.fullmatch(r"-?\d{1,15}([.,]0+|([.,]\d+)?[eE]\+\d\d)", cell):
        number = float(cell.replace(",", "."))
        return str(int(number)) if number.is_integer() else cell
    return cell


def as_number(cell: str) -> float | None:
    """With a decimal point or a decimal comma."""
    plain = cell.strip().replace("−", "-")
    return float(plain.replace(",", ".")) if _NUMBER.fullmatch(plain) else None
