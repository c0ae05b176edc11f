"""A table's cells as text, whatever it came from, and the way back."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from driftguide.data.files.tables import (
    MISSING,
    Row,
)
from driftguide.support.errors import InputError

MAX_CELLS = 30_000_000
FRAME = "the data frame"
NO_VALUE = MISSING | {"-", "--", ".", "nat", "#div/0!", "#value!", "#num!"}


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
        return "table.csv" if self.title == FRAME else Path(self.title).name

    def _cells_with(self, rows: pd.DataFrame) -> pd.DataFrame:
        is_new = rows.index % 1 != 0
        changes = (
            rows[~is_new]
            .rename(index=int)
            .reindex(self.cells.index, columns=self.cells.columns, fill_value="")
        )
        cells = pd.concat([self.cells.mask(changes != "", changes), rows[is_new]])
        return cells.fillna("").sort_index(kind="stable")


def check_size(title: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{title} is past the limit of {MAX_CELLS:,} cells. Give fewer rows or columns.")


def tidied(title: str, cells: pd.DataFrame, header: Row) -> pd.DataFrame:
    """The cells under their headings. A column without one is called by its number."""
    headings = [heading or str(number) for number, heading in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(headings).items() if count > 1]:
        raise InputError(f"{title} has two columns that are headed '{repeated[0]}'. Rename one.")
    is_missing = cells.apply(lambda column: column.str.lower().isin(NO_VALUE))
    return cells.mask(is_missing, "").set_axis(headings, axis=1)
