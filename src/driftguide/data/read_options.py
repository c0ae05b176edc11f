"""What the user said about how to read some data."""

from collections.abc import Sequence
from dataclasses import dataclass

FOLDERS = "folders"
"""The value of `labels_from` that stands for the class folders."""


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_images` that the readers of each format need."""

    prefixes: bool = False
    source: str | None = None
    """The value of `labels_from`."""
    columns: Sequence[str] = ()
    """The headings of all columns that are asked for."""
    numeric: Sequence[str] = ()
    """The headings among `columns` whose cells are numbers."""
    class_names: Sequence[str] = ()
    case_sensitive: bool = False
    signals: bool = False
    channels: int | None = None
    series_columns: Sequence[str] = ()
    decimal: str | None = None
    allows_gaps: bool = False

    @property
    def column(self) -> str | None:
        """The column of classes, if no other column is asked for."""
        return self.columns[0] if len(self.columns) == 1 and not self.numeric else None
