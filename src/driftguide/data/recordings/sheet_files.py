"""Opening whatever a user gives as a table."""

import codecs
import os
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from driftguide.data.files.parquet import is_parquet, open_parquet
from driftguide.data.files.tables import decoded
from driftguide.data.files.tree import Tree, reading
from driftguide.data.recordings.frame_sheets import of_frame
from driftguide.data.recordings.sheets import FRAME, Sheet, check_size
from driftguide.data.recordings.text_sheets import of_text
from driftguide.options import Source
from driftguide.support.errors import InputError
from driftguide.support.files import exists, user_path

Tabular: TypeAlias = Source | pd.DataFrame | pd.Series
MAX_BYTES = 2**28
_PROBED_BYTES = 2**20


def read_sheet(table: Tabular, rows: int | None = None) -> Sheet:
    """The cells of a table. With `rows`, only about that many of the first are read."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return of_frame(FRAME, pd.DataFrame(table), rows)
    remedy = "Give a CSV or Parquet file, or a data frame."
    if not isinstance(table, str | os.PathLike):
        raise InputError(f"A {type(table).__name__} is no table. {remedy}")
    path = user_path(table)
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        raise InputError(f"{path} {'is a folder' if exists(path) else 'does not exist'}. {remedy}")
    tree = Tree.of_file(path)
    if is_parquet(path.name):
        with open_parquet(tree, path.name) as file:
            check_size(str(path), file.metadata.num_rows * file.metadata.num_columns)
            read = next(file.iter_batches(rows), file.read_row_groups([])) if rows else file.read()
            return of_frame(str(path), read.to_pandas(), None)
    with reading(path, "a table"):
        content = _first_lines(path) if rows else tree.read(path.name, MAX_BYTES)
    return of_text(str(path), *decoded(str(path), content), rows)


def _first_lines(path: Path) -> bytes:
    """The start of a text file. It ends at a line's end, so that no character is cut in two."""
    with path.open("rb") as file:
        head = file.read(_PROBED_BYTES)
    end = max(head.rfind(b"\n"), head.rfind(b"\r"))
    if len(head) < _PROBED_BYTES or end < 0:
        return head
    return head[: end + head.startswith(codecs.BOM_UTF16_BE)]
