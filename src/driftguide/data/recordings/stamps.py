"""Which columns of a table tell its time, and which tell its recordings apart."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from driftguide import options
from driftguide.data.files.numbers import as_number
from driftguide.data.files.tables import counts_up
from driftguide.data.labels.classes import words
from driftguide.data.recordings import dates
from driftguide.data.recordings.clock import HOUR, Clock, Times
from driftguide.data.recordings.dates import Dates
from driftguide.data.recordings.sheets import Sheet
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, fold, listing

_DATE_WORDS = {"date", "datetime", "ds", "day", "month", "year", "period", "timestamp", "time"}
_STEP_WORDS = {
    "t",
    "time",
    "timestamp",
    "timestep",
    "step",
    "cycle",
    "cycles",
    "frame",
    "tick",
    "epoch",
    "ts",
}
_STEP_HEADINGS = {"index", "seconds", "sec", "minute", "hour", "day", "week", "month", "year", "period", "ds"}
_ID_WORDS = {"id", "unit", "series", "recording", "subject", "patient", "sample"}
_PARTS = {
    **dict.fromkeys(("year", "yr"), "%Y"),
    **dict.fromkeys(("month", "mnth"), "%-m"),
    "day": "%-d",
    **dict.fromkeys(("hour", "hr"), "%-H"),
    "minute": "%-M",
}
_DERIVED = (*dict.fromkeys(_PARTS.values()), "%-w", "%-u", "%-j", "%A", "%a", "%B", "%b")
_EPOCH_SECONDS = (3e8, 5e9)
_LEAST_SHARE_OF_TIMES = 0.8
_MOST_REPEATED_TIMES = 0.2
_MOST_BREAKS = 0.25


class Stamps(NamedTuple):
    times: pd.Series
    """The time of each row that has one."""
    spellings: dict[str, str]
    """The columns that tell the time, each with its spelling."""
    is_dated: bool
    utc_offset: float | None = None
    """How far `times` are ahead of UTC, if the table says so."""


def named_column(sheet: Sheet, name: str, option: str) -> str:
    headings = list(sheet.cells)
    if (at := find_name(name, headings)) is None:
        raise InputError(f"{sheet.title} has no column '{name}' for `{option}`. It has: {listing(headings)}.")
    return str(headings[at])


def time_column(sheet: Sheet) -> str | None:
    """The column that holds dates, or else the one that is headed as time or numbers the rows."""
    filled = {str(heading): cells[cells != ""] for heading, cells in sheet.cells.items()}
    filled = {heading: cells for heading, cells in filled.items() if len(cells)}

    def holding(is_such: Callable[[str], object]) -> list[str]:
        """The columns in which two of three cells are such, as one may be a slip or a footer."""
        probed = {heading: cells.iloc[len(cells) * np.arange(1, 4) // 5] for heading, cells in filled.items()}
        return [heading for heading, cells in probed.items() if sum(map(bool, map(is_such, cells))) > 1]

    dated = holding(lambda cell: dates.looks_like_a_time(cell) and dates.read_dates(pd.Series([cell])))
    of_day = [heading for heading in holding(dates.looks_like_a_time) if heading not in dated]
    numeric = holding(lambda cell: as_number(cell) is not None)
    parts = _parts(sheet)
    years = [parts["%Y"]] if parts.keys() >= {"%Y", "%-m"} else []
    headed = list(filter(_names_a_time, numeric))
    counting = [heading for heading in numeric[:1] if _numbers_the_rows(heading, filled[heading])]
    # A date that never changes may be that of the export, unless a time of day completes it.
    moving = [heading for heading in dated if of_day or filled[heading].nunique() > 1]
    return next(iter([*moving, *years, *of_day, *headed, *counting, *dated]), None)


def find_stamps(sheet: Sheet, asked: options.RecordingReading, usual_order: str | None = None) -> Stamps:
    """The time of each row. Without a column for it, rows are steps."""
    named = asked.get("time_column")
    heading = named_column(sheet, named, "time_column") if named else time_column(sheet)
    if heading is None:
        return Stamps(pd.Series(np.arange(len(sheet.cells), dtype=np.float64), sheet.cells.index), {}, False)
    cells = _timed_cells(sheet, heading)
    readings = [
        _with_other_columns(sheet, heading, cells.index, one) for one in _readings(sheet, heading, cells)
    ]
    if not readings:
        raise _unreadable(sheet.title, heading, cells)
    stamps = _choose(sheet.title, cells, readings, asked.get("date_order"), usual_order)
    return (
        stamps._replace(spellings=stamps.spellings | _derived(sheet, stamps)) if stamps.is_dated else stamps
    )


def id_column(sheet: Sheet, stamps: Stamps, named: str | None) -> str | None:
    """The column that names each row's recording. Times that repeat need one."""
    if named:
        return named_column(sheet, named, "id_column")
    cells = sheet.cells.loc[stamps.times.index].drop(columns=list(stamps.spellings))
    counts = {str(heading): column.nunique() for heading, column in cells.items() if column.all()}
    groups = [heading for heading, count in counts.items() if 1 < count <= len(cells) / 2]

    def repeated_share(*headings: str) -> float:
        return float(pd.concat([stamps.times, cells[list(headings)]], axis=1).duplicated().mean())

    headed = [heading for heading in groups if _ID_WORDS & set(words(heading))]
    if repeated_share() <= _MOST_REPEATED_TIMES:
        return next((one for one in headed if (cells[one] != cells[one].shift()).sum() == counts[one]), None)
    fitting = [heading for heading in groups if repeated_share(heading) <= _MOST_REPEATED_TIMES / 10]
    most_at_once = stamps.times.value_counts().max()
    fitting = [heading for heading in fitting if heading in headed or counts[heading] <= 2 * most_at_once]
    if not fitting:
        raise InputError(
            f"In {sheet.title}, many rows share their time, and no one column tells them apart. Give the "
            "recordings' names as `id_column`, or a finer `time_column`."
        )
    return min(fitting, key=lambda heading: (heading not in headed, counts[heading]))


def _names_a_time(heading: str) -> bool:
    first, *rest = words(heading) or [""]
    has_only_a_unit = len(rest) <= 1 and all(len(word) <= 3 or word.endswith("seconds") for word in rest)
    is_time = first in _STEP_WORDS | {"date", "datetime"} and has_only_a_unit and (first != "t" or not rest)
    return (
        (is_time and heading != "T")
        or fold(heading) in _STEP_HEADINGS
        or "".join(words(heading)) in _STEP_WORDS
    )


def _numbers_the_rows(heading: str, cells: pd.Series) -> bool:
    is_unnamed = heading == "1" or heading.startswith("Unnamed")
    return is_unnamed and counts_up([as_number(cell) or 0 for cell in cells.iloc[:50]])


def _parts(sheet: Sheet) -> dict[str, str]:
    """The columns that are headed as a part of a date, by that part's spelling."""
    return {_PARTS[fold(heading)]: heading for heading in sheet.cells if fold(heading) in _PARTS}


def _timed_cells(sheet: Sheet, heading: str) -> pd.Series:
    """The cells that may be times. Those of a footer, such as `Total`, have no digit."""
    cells = sheet.cells[heading]
    has_time = cells.str.contains(r"\d")
    if has_time.mean() < _LEAST_SHARE_OF_TIMES and has_time.sum() < len(cells) - 1:
        raise _unreadable(sheet.title, heading, cells[~has_time])
    if len(skipped := cells.index[~has_time]):
        log.warning(
            f"Skipped the rows of {sheet.title} that have no {heading}: "
            f"{listing(list(map(str, skipped)), 5)}."
        )
    return cells[has_time]


def _readings(sheet: Sheet, heading: str, cells: pd.Series) -> list[Dates]:
    first = cells.iloc[0]
    is_calendar = (
        first.isdecimal() and _DATE_WORDS & set(words(heading)) and first[:2] in ("17", "18", "19", "20")
    )
    if (dates.looks_like_a_time(first) or is_calendar) and (readings := dates.read_dates(cells)):
        return readings
    if of_day := dates.read_times_of_day(cells):
        # With no date, a time that falls back by hours has passed midnight.
        days = np.cumsum(np.diff(of_day.times, prepend=0) < -12 * HOUR)
        return [of_day._replace(times=of_day.times + 24 * HOUR * days)]
    numbers = cells.map({cell: as_number(cell) for cell in cells.unique()}).to_numpy(np.float64)
    if np.isnan(numbers).any():
        return []
    for spelling, unit in ((dates.EPOCH_SECONDS, 1), (dates.EPOCH_MILLISECONDS, 1000)):
        if _EPOCH_SECONDS[0] < numbers.min() / unit and numbers.max() / unit < _EPOCH_SECONDS[1]:
            return [Dates(numbers / unit, spelling)]
    return [Dates(numbers, dates.NUMBER)]


def _with_other_columns(sheet: Sheet, heading: str, rows: pd.Index, reading: Dates) -> Stamps:
    """Complete a year or a day from the columns that hold its month, its day or its time."""
    times, spelling, offsets = reading
    spellings = {heading: spelling}
    if spelling != dates.NUMBER and reading.order and not reading.has_time_of_day:
        cells = sheet.cells.loc[rows].drop(columns=heading)
        parts = {
            part: name
            for part, name in _parts(sheet).items()
            if name in cells and cells[name].str.isdecimal().all()
        }
        if spelling == "%Y" and "%-m" in parts:
            days = cells[parts["%-d"]] if "%-d" in parts else "1"
            joined = sheet.cells[heading][rows] + "-" + cells[parts["%-m"]] + "-" + days
            times = next((one.times for one in dates.read_dates(joined)), times)
        for name, of_day in _times_of_day(cells, parts):
            times, offsets = times + of_day.times, of_day.offsets
            spellings[name] = of_day.spelling
    if offsets is None:
        return Stamps(pd.Series(times, rows), spellings, spelling != dates.NUMBER)
    # A time of day stands for an instant. A midnight stands for its day, whatever the offset.
    shifts = offsets[-1] - offsets if (times % (24 * HOUR)).any() else 0
    return Stamps(pd.Series(times + shifts, rows), spellings, True, float(offsets[-1]))


def _times_of_day(cells: pd.DataFrame, parts: dict[str, str]) -> Iterator[tuple[str, Dates]]:
    for heading, column in cells.items():
        if (
            dates.read_times_of_day(column.iloc[:1])
            and column.nunique() > 1
            and (of_day := dates.read_times_of_day(column))
        ):
            yield str(heading), of_day
            return
    for part, seconds in (("%-H", HOUR), ("%-M", 60)):
        if part in parts and "%-H" in parts:
            yield parts[part], Dates(cells[parts[part]].to_numpy(np.float64) * seconds, part)


def _derived(sheet: Sheet, stamps: Stamps) -> dict[str, str]:
    """The other columns that only repeat a part of the date, such as its month or its weekday."""
    times = stamps.times.iloc[:: 1 + len(stamps.times) // 499]
    parts = {spelling: dates.spelled(times.to_numpy(), spelling) for spelling in _DERIVED}
    return {
        str(heading): spelling
        for heading, cells in sheet.cells.loc[times.index].drop(columns=list(stamps.spellings)).items()
        for spelling, part in parts.items()
        if cells.tolist() == part and (len(set(part)) > 1 or _PARTS.get(fold(str(heading))) == spelling)
    }


def _choose(
    title: str, cells: pd.Series, readings: list[Stamps], asked: str | None, usual: str | None
) -> Stamps:
    """The reading in the order asked for, or the only one, or the only one whose dates follow each other."""
    by_order = {dates.order_of(one.spellings[str(cells.name)]): one for one in readings}
    if asked and asked not in by_order and len(next(iter(by_order))) == len(asked) and len(by_order) > 1:
        raise InputError(f"The dates of {title} cannot be in the order {asked}. Drop `date_order`.")
    if len(readings) == 1 or asked in by_order:
        return by_order.get(asked or "", readings[0])
    breaks = {order: _share_of_breaks(one.times.to_numpy()) for order, one in by_order.items()}
    best, second, *_ = sorted(breaks, key=breaks.__getitem__)
    if breaks[best] < min(breaks[second], _MOST_BREAKS):
        log.info(f"The dates of {title} are read in the order {best}, in which they follow each other best.")
        return by_order[best]
    if usual in by_order:
        return by_order[usual]
    meanings = [
        f"{dates.spelled(one.times.to_numpy()[-1:], '%d %B %Y')[0]} ({order})"
        for order, one in by_order.items()
    ]
    raise InputError(
        f"In {title}, '{cells.iloc[-1]}' could be {' or '.join(meanings)}. Give `date_order` "
        f"{' or '.join(by_order)}."
    )


def _share_of_breaks(times: Times) -> float:
    """The share of rows that lie more than a step from the row above."""
    clock = Clock.of([times], dated=True)
    return float((abs(np.diff(clock.places(times.min(), times))) > 1).mean()) if clock else 0


def _unreadable(title: str, heading: str, cells: pd.Series) -> InputError:
    """Name the first cell at which the column can no longer be read in one way."""
    readable, unreadable = 0, len(cells)
    while unreadable - readable > 1:
        middle = (readable + unreadable) // 2
        is_read = dates.read_dates(cells.iloc[:middle]) or cells.iloc[:middle].map(as_number).notna().all()
        readable, unreadable = (middle, unreadable) if is_read else (readable, middle)
    return InputError(
        f"{title}, row {cells.index[readable]}: '{cells.iloc[readable][:40]}' under {heading} is no time, "
        "or is spelled unlike those above it. Correct it, or choose another `time_column`."
    )
