"""Dates as people spell them. A spelling is a pattern of `strftime`, so new dates can be written alike."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta, timezone
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from driftguide.data.recordings.clock import HOUR, Times

EPOCH_SECONDS = "%s"
EPOCH_MILLISECONDS = "%Q"
NUMBER = "%g"
_QUARTER = "%q"
_TIME_OF_DAY = (
    r"(?P<hour>\d\d?)(?P<mark>[:.])(?P<minute>\d\d)"
    r"(?:(?P=mark)(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?(?P<half> ?[AaPp][Mm])?"
    r"(?P<zone> ?(?:Z|UTC|GMT|(?P<sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?))?$"
)
_AFTER_A_DATE = f"(?P<joint>T|,? +|_){_TIME_OF_DAY}"
_FIELDS_BY_DIGITS = {1: ("%d", "%m"), 2: ("%d", "%m", "%y"), 4: ("%Y",), 6: ("%Y%m",), 8: ("%Y%m%d",)}
_FIELDS_BY_DIGITS |= {12: ("%Y%m%d%H%M",), 14: ("%Y%m%d%H%M%S",)}
_ORDERS = ("ymd", "dmy", "mdy", "ym", "my", "y")
_MAX_FIELDS = 4


class Dates(NamedTuple):
    """One reading of a column."""

    times: Times
    spelling: str
    offsets: Times | None = None
    """How far each time is ahead of UTC, if the cells say so."""

    @property
    def order(self) -> str:
        return order_of(self.spelling)

    @property
    def has_time_of_day(self) -> bool:
        return "%M" in self.spelling


def looks_like_a_time(cell: str) -> bool:
    """Whether a cell is a date with marks between its fields, or a time of day with a colon."""
    has_fields = re.search(
        r"\d\d:\d\d|\d:\d\d|\d[-/]\w|\d\.\d+\.\d|[A-Za-z]{3}[-. /]+\d|\d[. ]*[A-Za-z]", cell
    )
    column = pd.Series([cell])
    return bool(has_fields and len(cell) < 60 and (read_times_of_day(column) or read_dates(column)))


def read_dates(cells: pd.Series) -> list[Dates]:
    """Every reading that fits all cells, which are not empty. There are several if the order is open."""
    codes, days = pd.factorize(cells.str.replace(_AFTER_A_DATE, "", regex=True))
    of_day = _times_of_day(cells.str.extract(_AFTER_A_DATE))
    readings: dict[bytes, Dates] = {}
    for spelling in _spellings(days[0]):
        with suppress(ValueError):
            times = _parsed(pd.Series(days), spelling)[codes] + of_day.times
            readings.setdefault(times.tobytes(), Dates(times, spelling + of_day.spelling, of_day.offsets))
    return list(readings.values())


def read_times_of_day(cells: pd.Series) -> Dates | None:
    """The seconds since midnight, if all cells are times with no date."""
    if not cells.str.fullmatch(_TIME_OF_DAY).all() or not cells.str.contains(r":|\.\d+\.").all():
        return None
    return _times_of_day(cells.str.extract(_TIME_OF_DAY))


def spelled(times: Times, spelling: str) -> list[str]:
    if spelling in (NUMBER, EPOCH_SECONDS, EPOCH_MILLISECONDS):
        numbers = times * (1000 if spelling == EPOCH_MILLISECONDS else 1)
        return [f"{number:.15g}" for number in numbers.round(9).tolist()]
    # Samples often share their dates, and `strftime` is slow.
    distinct, codes = np.unique(times, return_inverse=True)
    dates = as_dates(distinct)
    if _QUARTER in spelling:
        cells = dates.to_period("Q").strftime(spelling)
    else:
        cells = dates.strftime(spelling.replace("%-", "%"))
    if spelling.startswith("%-"):
        cells = cells.astype(int).astype(str)
    return list(cells[codes])


def as_dates(times: Times, utc_offset: float | None = None) -> pd.DatetimeIndex:
    zone = None if utc_offset is None else timezone(timedelta(seconds=utc_offset))
    return pd.DatetimeIndex(np.rint(times * 1e6).astype(np.int64).astype("datetime64[us]")).tz_localize(zone)


def as_times(dates: pd.Series | pd.DatetimeIndex) -> Times:
    return dates.to_numpy("datetime64[us]").astype(np.int64) / 1e6


def _spellings(day: str) -> Iterator[str]:
    """The patterns that a date such as `1 Jul 16` could have."""
    if re.fullmatch(r"(?i)\d{4}[- ]?q[1-4]", day):
        yield f"%Y{day[4:-1]}{_QUARTER}"
        return
    pieces = re.split(r"(\d+|[^\W\d_]+)", day.replace("%", "%%"))
    if len(pieces) > 2 * _MAX_FIELDS + 1:
        return
    choices = [_fields(piece) if at % 2 else (piece,) for at, piece in enumerate(pieces)]
    for spelling in map("".join, product(*choices)):
        if order_of(spelling) in _ORDERS and spelling.lower().count("%a") < 2:
            yield spelling


def _fields(piece: str) -> tuple[str, ...]:
    return _FIELDS_BY_DIGITS.get(len(piece), ()) if piece.isdecimal() else ("%b", "%B", "%a", "%A")


def order_of(spelling: str) -> str:
    letters = "".join(re.findall(r"%([YymbBd])", spelling))
    return letters.lower().replace("b", "m")


def _parsed(days: pd.Series, spelling: str) -> Times:
    if _QUARTER in spelling:
        return as_times(pd.PeriodIndex(days.str.replace(" ", ""), freq="Q").to_timestamp())
    return as_times(pd.to_datetime(days, format=spelling))


def _times_of_day(fields: pd.DataFrame) -> Dates:
    """The times in the groups of `_TIME_OF_DAY`. A row with none is midnight, as spreadsheets write it."""
    timed = fields.dropna(subset="hour")
    if timed.empty:
        return Dates(np.zeros(len(fields)), "")

    def number(name: str) -> Times:
        return fields[name].fillna("0").str.replace(",", ".").to_numpy(np.float64)

    half = fields["half"].fillna("").str.strip().str.lower()
    hours = np.where(half == "", number("hour"), number("hour") % 12 + 12 * (half == "pm"))
    seconds = hours * HOUR + number("minute") * 60 + number("second") + number("fraction")
    last = timed.iloc[-1].fillna("")
    spelling = f"{last.get('joint', '')}{'%I' if last['half'] else '%H'}{last['mark']}%M"
    if timed["second"].notna().any():
        spelling += f"{last['mark']}%S" + (".%f" if timed["fraction"].notna().any() else "")
    spelling += re.sub(r"\w+", "%p", last["half"]) + last["zone"]
    if not last["zone"]:
        return Dates(seconds, spelling)
    signs = np.where(fields["sign"] == "-", -1, 1)
    return Dates(seconds, spelling, signs * (number("zone_hours") * HOUR + number("zone_minutes") * 60))
