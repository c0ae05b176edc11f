"""Ids for new items, which no other item of the data has, in any of its files."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from driftguide.data.files.numbers import as_number
from driftguide.data.files.tables import Cells
from driftguide.support.errors import InputError
from driftguide.support.names import fold

MARK = "synthetic"
"""The word in the name of each new item that has a name."""

# In fewer rows, a column's cells may all differ by chance.
_MIN_ROWS = 10
_NAME_OR_HASH = re.compile(r"[^\W\d][\w-]*|[\da-fA-F-]{16,}")


@dataclass(frozen=True)
class NewIds:
    """The ids of one part's additions."""

    column: Callable[[str], Cells]
    """Gives the cells under a heading, through the whole data."""
    earlier: int = 0
    """The number of additions to the parts before this one."""

    def further(self, cells: Sequence[str], count: int, *headings: str) -> list[str]:
        """Further cells for a column of ids, and none for any other column. Any of the headings finds it."""
        is_called_id = not {"id", "ids"}.isdisjoint(map(fold, headings))
        if len(set(cells)) < len(cells) or not (is_called_id or len(cells) >= _MIN_ROWS):
            return []
        serials = range(self.earlier + 1, self.earlier + count + 1)
        if not all(map(str.isdecimal, cells)):
            return [f"{MARK}{serial}" for serial in serials] if all(map(_is_name, cells)) else []
        numbers = list(map(int, cells))
        if not (is_called_id or _count_rows(numbers)):
            return []
        for heading in headings:
            with suppress(InputError):  # The data's tables need not agree on a column that nobody asked for.
                numbers += [int(cell) for cell in self.column(heading) if cell and cell.isdecimal()]
        last = max(numbers)
        digits = min(map(len, cells))
        return [f"{last + serial:0{digits}}" for serial in serials]

    def further_values(self, values: Sequence[Any], count: int, heading: str) -> list[Any]:
        """As `further`, for a column of numbers or of text."""
        types = set(map(type, values))
        if types not in ({int}, {str}):
            return []
        return list(map(types.pop(), self.further(list(map(str, values)), count, heading)))

    def renew(self, copies: Sequence[dict[str, Any]], real: Sequence[dict[str, Any]]) -> None:
        """Give records that are `copies` of `real` ones ids of their own, in place."""
        for key in dict.fromkeys(chain(*real)):
            values = [record.get(key) for record in real]
            further = self.further_values(values, len(copies), key)
            taken = set(values) if further else set()
            for record, new in zip(copies, further, strict=False):
                if record[key] in taken:  # The name of a new file is its own already.
                    record[key] = new


def _is_name(cell: str) -> bool:
    return bool(_NAME_OR_HASH.fullmatch(cell)) and as_number(cell, ".") is None


def _count_rows(numbers: Sequence[int]) -> bool:
    """Whether numbers count rows. Measurements are neither in order nor close together."""
    return list(numbers) == sorted(numbers) or max(numbers) - min(numbers) < 2 * len(numbers)
