"""What every reader of a CSV or TSV file needs."""

import csv
import io
import re
from itertools import islice

from driftguide.data.limits import MOST_TABLE_BYTES
from driftguide.data.tree import Tree, reading
from driftguide.support.errors import InputError

SEPARATORS = ",;\t|"
NO_LABEL = {"", "-1", "nan", "n/a", "#n/a", "na", "null"}
Row = list[str]


def table_text(tree: Tree, table: str, most_bytes: int = MOST_TABLE_BYTES) -> str:
    with reading(tree.describe(table), "a table"), tree.open(table) as file:
        if tree.size(table) > most_bytes:
            raise InputError(f"{table} is past the limit of {most_bytes:,} bytes a table. Split it.")
        try:
            return file.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{tree.describe(table)} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def split_rows(text: str, separator: str, most: int | None = None) -> list[Row]:
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in islice(lines, most)]


def whole_number(cell: str) -> str:
    """pandas writes 3 as 3.0 and NumPy as 3.000e+00. Any other text stays as it is."""
    if re.fullmatch(r"-?\d{1,15}([.,]0+|([.,]\d+)?[eE]\+\d\d)", cell):
        number = float(cell.replace(",", "."))
        return str(int(number)) if number.is_integer() else cell
    return cell
