"""Which column of a table tells its time."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from driftguide.data.files.numbers import as_number
from driftguide.data.labels.classes import words
from driftguide.data.recordings.dates import looks_like_a_time, read_dates
from driftguide.support.names import fold

PARTS = {
    **dict.fromkeys(("year", "yr"), "year"),
    **dict.fromkeys(("month", "mnth"), "month"),
    **dict.fromkeys(("hour", "hr"), "hour"),
    **{part: part for part in ("quarter", "week", "day", "minute")},
}
"""The part of a date that a heading stands for."""
_TIME_WORDS = {
    "time",
    "timestamp",
    "timestep",
    "step",
    "cycle",
    "cycles",
    "frame",
    "tick",
    "date",
    "datetime",
}
_QUALIFIERS = {
    "unix",
    "epoch",
    "elapsed",
    "utc",
    "local",
    "in",
    "s",
    "ms",
    "us",
    "ns",
    "sec",
    "seconds",
    "stamp",
}
# These may as well head a sensor, so they tell the time only if their numbers run one way.
_DOUBTFUL_HEADINGS = {"t", "ts", "ds", "epoch", "seconds", "sec", "period", *PARTS}
_LEAST_SHARE_ONE_WAY = 0.9


def time_column(cells: pd.DataFrame) -> str | None:
    """The column that holds dates, or else the one that is headed as time."""
    filled = {str(heading): own[own != ""] for heading, own in cells.items() if own.any()}

    def holding(is_such: Callable[[str], object]) -> list[str]:
        """The columns in which two of three cells are such, as one may be a slip or a footer."""
        probed = {heading: own.iloc[len(own) * np.arange(1, 4) // 5] for heading, own in filled.items()}
        return [heading for heading, own in probed.items() if sum(map(bool, map(is_such, own))) > 1]

    timelike = holding(looks_like_a_time)
    dated = holding(lambda cell: looks_like_a_time(cell) and read_dates(pd.Series([cell])))
    of_day = [heading for heading in timelike if heading not in dated]
    headed = [
        one for one in holding(lambda cell: as_number(cell) is not None) if _heads_time(one, filled[one])
    ]
    # A date that never changes may be that of the export, unless a time of day completes it.
    moving = [heading for heading in dated if of_day or filled[heading].nunique() > 1]
    return next(iter([*moving, *_year_of_parts(cells), *of_day, *headed, *dated]), None)


def part_columns(cells: pd.DataFrame) -> dict[str, str]:
    """The heading of each part of a date that has a column."""
    return {PARTS[fold(heading)]: heading for heading in cells if fold(heading) in PARTS}


def _year_of_parts(cells: pd.DataFrame) -> list[str]:
    parts = part_columns(cells)
    return [parts["year"]] if "year" in parts and parts.keys() & {"quarter", "month", "week"} else []


def _heads_time(heading: str, cells: pd.Series) -> bool:
    own = set(words(heading))
    if own & _TIME_WORDS and own <= _TIME_WORDS | _QUALIFIERS:
        return True
    if fold(heading) not in _DOUBTFUL_HEADINGS:
        return False
    directions = np.sign(np.diff([as_number(cell) or 0 for cell in cells.iloc[:500]]))
    moves = directions[directions != 0]
    return len(moves) > 0 and max((moves > 0).mean(), (moves < 0).mean()) >= _LEAST_SHARE_ONE_WAY
