"""The time of each row of a table, from the columns that tell it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from driftguide.data.files.numbers import as_number
from driftguide.data.labels.classes import words
from driftguide.data.recordings import dates
from driftguide.data.recordings.clock import DAY, HOUR, Clock, Times
from driftguide.data.recordings.dates import Dates
from driftguide.data.recordings.time_columns import part_columns
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

_DERIVED = ("%Y", "%-m", "%-d", "%-H", "%-M", "%-w", "%-u", "%-j", "%A", "%a", "%B", "%b")
_LEAST_SHARE_OF_TIMES = 0.8
_MOST_BREAKS = 0.25
_FOOTER_ROWS = 5


class Stamps(NamedTuple):
    times: pd.Series
    """The time of each row that has one."""
    spellings: dict[str, str]
    """The columns that tell the time, each with its spelling. The first is the main one."""
    is_dated: bool = True
    utc_offset: float | None = None
    """How far `times` are ahead of UTC, if the table says so."""

    @property
    def order(self) -> str:
        return dates.order_of(next(iter(self.spellings.values()), ""))

    def at_offset(self, utc_offset: float | None) -> "Stamps":
        """The same instants on the wall clock of another offset. Whole days stay as they are."""
        if utc_offset is None or self.utc_offset in (None, utc_offset) or not (self.times % DAY).any():
            return self
        spellings = {heading: dates.with_offset(own, utc_offset) for heading, own in self.spellings.items()}
        return Stamps(self.times + utc_offset - self.utc_offset, spellings, True, utc_offset)


def read_stamps(
    title: str, cells: pd.DataFrame, heading: str, order: str | None, usual_order: str | None
) -> Stamps:
    """The times under that heading. The `usual_order` of day and month holds where nothing else decides."""
    cells = _timed_rows(title, cells, heading)
    readings = [_completed(cells, heading, one) for one in _readings(heading, cells[heading])]
    if not readings:
        raise _unreadable(title, heading, cells[heading])
    stamps = _chosen(title, cells[heading].iloc[-1], readings, order, usual_order)
    return (
        stamps._replace(spellings=stamps.spellings | _derived(cells, stamps)) if stamps.is_dated else stamps
    )


def _timed_rows(title: str, cells: pd.DataFrame, heading: str) -> pd.DataFrame:
    """The rows that may have a time. `Total` has no digit, and a footnote stands alone in its row."""
    cells = cells[(cells != "").any(axis=1)]
    own = cells[heading]
    has_time = own.str.contains(r"\d")
    for number, row in cells.iloc[-_FOOTER_ROWS:].iterrows():
        if (
            (row != "").sum() == 1
            and as_number(row[heading]) is None
            and not dates.looks_like_a_time(row[heading])
        ):
            has_time[number] = False
    if not has_time.any() or (has_time.mean() < _LEAST_SHARE_OF_TIMES and (~has_time).sum() > 1):
        raise _unreadable(title, heading, own[~has_time] if len(own) else pd.Series([""], [1]))
    if skipped := list(map(str, own.index[~has_time])):
        log.warning(f"Skipped the rows of {title} that have no {heading}: {listing(skipped, 5)}.")
    return cells[has_time]


def _readings(heading: str, cells: pd.Series) -> list[Dates]:
    first = cells.iloc[0]
    # Plain digits are a date only under a heading that says so, or if they are too many for a step's number.
    says_date = {"date", "datetime", "ds", "year", "yr", "month"} & set(words(heading))
    may_be_date = dates.looks_like_a_time(first) or (first.isdecimal() and (says_date or len(first) >= 8))
    if may_be_date and (readings := dates.read_dates(cells)):
        return readings
    if of_day := dates.read_times_of_day(cells):
        # With no date, a time that falls back by hours has passed midnight.
        days = np.cumsum(np.diff(of_day.times, prepend=0) < -DAY / 2)
        return [of_day._replace(times=of_day.times + DAY * days)]
    return list(filter(None, [dates.read_numbers(cells, are_dates=bool(says_date))]))


def _completed(cells: pd.DataFrame, heading: str, reading: Dates) -> Stamps:
    """Complete a year or a day from the columns that hold its month, its day or its time."""
    times, spelling, offsets = reading
    spellings = {heading: spelling}
    if spelling == "%Y":
        times, spellings = _from_parts(cells, heading) or (times, spellings)
    # Only a day that repeats needs a time. Beside daily rows, a time of day is a reading, such as sunrise.
    if reading.is_day and len(np.unique(times)) <= 0.75 * len(times):
        for name, of_day in _times_of_day(cells, heading):
            times = times + of_day.times
            offsets = of_day.offsets
            spellings[name] = of_day.spelling
    if offsets is None:
        return Stamps(pd.Series(times, cells.index), spellings, reading.is_dated)
    # A time of day stands for an instant. A midnight stands for its day, whatever the offset.
    shifts = offsets[-1] - offsets if (times % DAY).any() else 0
    return Stamps(pd.Series(times + shifts, cells.index), spellings, True, float(offsets[-1]))


def _from_parts(cells: pd.DataFrame, year: str) -> tuple[Times, dict[str, str]] | None:
    """The days of a year's column and of those for the month and the day, the quarter or the week."""
    parts = part_columns(cells)
    if "month" in parts:
        headings = [year, parts["month"], *filter(None, [parts.get("day")])]
        joint = "-"
    elif finer := parts.get("quarter") or parts.get("week"):
        headings = [year, finer]
        joint = "-Q" if "quarter" in parts else "-W"
    else:
        return None
    joined = cells[year].str.cat([cells[heading].str.lstrip("QW") for heading in headings[1:]], joint)
    if not (readings := dates.read_dates(joined)):
        return None
    fields = readings[0].spelling.replace("%m", "%_m").replace("%d", "%_d").split(joint)
    return readings[0].times, {
        name: field.replace("_", "-") for name, field in zip(headings, fields, strict=True)
    }


def _times_of_day(cells: pd.DataFrame, day: str) -> Iterator[tuple[str, Dates]]:
    """A column of times that follows the day's or is headed as one, or else those of hours and minutes."""
    headings = list(cells)
    following = headings[headings.index(day) + 1 :][:1]
    for heading in [*(one for one in headings if fold(one) in ("time", "hour")), *following]:
        if cells[heading].nunique() > 1 and (of_day := dates.read_times_of_day(cells[heading])):
            yield heading, of_day
            return
    parts = {part: name for part, name in part_columns(cells).items() if cells[name].str.isdecimal().all()}
    for part, seconds, spelling in (("hour", HOUR, "%-H"), ("minute", 60, "%-M")):
        if parts.keys() >= {part, "hour"}:
            yield parts[part], Dates(cells[parts[part]].to_numpy(np.float64) * seconds, spelling)


def _derived(cells: pd.DataFrame, stamps: Stamps) -> dict[str, str]:
    """The other columns that only repeat a part of the date, such as its month or its weekday."""
    times = stamps.times.iloc[:: 1 + len(stamps.times) // 499]
    parts = {spelling: dates.spelled(times.to_numpy(), spelling) for spelling in _DERIVED}
    headed = part_columns(cells).values()
    return {
        str(heading): spelling
        for heading, own in cells.loc[times.index].drop(columns=list(stamps.spellings)).items()
        for spelling, part in reversed(parts.items())
        if own.tolist() == part and (len(set(part)) > 1 or heading in headed)
    }


def _chosen(title: str, example: str, readings: list[Stamps], asked: str | None, usual: str | None) -> Stamps:
    """The only reading, or that in the order asked for, or the one whose dates follow each other best."""
    by_order = {one.order: one for one in readings}
    if len(by_order) == 1 or asked in by_order:
        return by_order.get(asked or "", readings[0])
    if asked:
        raise InputError(f"The dates of {title} cannot be in the order {asked}. Drop `date_order`.")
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
        f"In {title}, '{example}' could be {' or '.join(meanings)}. Give `date_order` "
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
        is_read = cells.iloc[:middle].all() and _readings(heading, cells.iloc[:middle])
        readable, unreadable = (middle, unreadable) if is_read else (readable, middle)
    fault = "is no time, or is spelled unlike those above it" if readable else "is no time that can be read"
    return InputError(
        f"{title}, row {cells.index[readable]}: '{cells.iloc[readable][:40]}' under {heading} {fault}. "
        "Write it as 2024-07-01 06:00, or choose another `time_column`."
    )
