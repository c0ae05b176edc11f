"""Times as people spell them.

A spelling is a pattern of `strftime`, with which new times are written alike. It may also have %q for the
quarter and %3f for milliseconds, and a lone field such as %-d has no leading zero. Plain numbers are spelled
as `#.2`, with their decimal mark and places, as `#e3` for milliseconds since 1970, or as `#d.5` for a
spreadsheet's count of days.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from driftguide.data.files.numbers import as_number, evident_mark
from driftguide.data.recordings.clock import DAY, HOUR, Times

_OFFSET = r"(?P<sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?"
_ZONE = rf"(?P<zone> ?(?:Z|[A-Z]{{2,4}}T|UTC|(?:UTC|GMT)?{_OFFSET}))"
_TIME_OF_DAY = (
    r"(?P<hour>\d\d?)(?:(?P<mark>[:.]?)(?P<minute>\d\d)(?:(?P=mark)(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?)?"
    rf"(?P<half> ?[AaPp][Mm])?{_ZONE}?$"
)
# Bare digits are a time only after a whole date in digits. Else they are the year of `Jul 1 2016`.
_AFTER_A_DATE = (
    r"(?:(?<=\d{8})|(?<=\d[-/.]\d\d)|(?<=[-/.]\d{4})|(?=(?:T|,? +|_)\d\d?(?:[:.]\d\d| ?[AaPp][Mm])))"
    rf"(?P<joint>T|,? +|_){_TIME_OF_DAY}"
)
_FIELDS_BY_DIGITS = {
    1: ("%d", "%m"),
    2: ("%d", "%m", "%y"),
    4: ("%Y",),
    6: ("%Y%m", "%y%m%d"),
    8: ("%Y%m%d",),
    10: ("%Y%m%d%H",),
    12: ("%Y%m%d%H%M",),
    14: ("%Y%m%d%H%M%S",),
}
_ORDERS = ("ymd", "dmy", "mdy", "ym", "my", "y")
_MAX_PIECES = 13
_EPOCH_SECONDS = (3e8, 5e9)
_SERIAL_DAYS = (20_000, 80_000)
_SERIAL_OF_1970 = 25_569
_YEARS = (1600, 2300)
# Python takes the years 00 to 68 for this century.
_LAST_TWO_DIGIT_YEAR = 2050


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
    def is_dated(self) -> bool:
        return not self.spelling.startswith(("#.", "#,"))

    @property
    def is_day(self) -> bool:
        return bool(self.order) and not re.search("%[HI]", self.spelling)


def order_of(spelling: str) -> str:
    """The order of year, month and day, such as "dmy"."""
    letters = "".join(re.findall(r"%-?([YyGmbBqVd])", spelling))
    return letters.translate(str.maketrans("YGbBqV", "yymmmm"))


def looks_like_a_time(cell: str) -> bool:
    """Whether a cell is a date or a time of day that could not be taken for a number."""
    if not 4 <= len(cell) < 60 or not re.search(r"\d", cell) or as_number(cell) is not None:
        return False
    column = pd.Series([cell])
    return bool(read_times_of_day(column) or read_dates(column))


def read_dates(cells: pd.Series) -> list[Dates]:
    """Every reading that fits all cells, which are not empty. There are several if the order is open."""
    codes, days = pd.factorize(cells.str.replace(_AFTER_A_DATE, "", regex=True))
    of_day = _times_of_day(cells.str.extract(_AFTER_A_DATE))
    if of_day is None:
        return []
    readings: dict[bytes, Dates] = {}
    for spelling in _spellings(days[0]):
        with suppress(ValueError):
            times = _parsed(pd.Series(days), spelling)[codes] + of_day.times
            readings.setdefault(times.tobytes(), Dates(times, spelling + of_day.spelling, of_day.offsets))
    return list(readings.values())


def read_times_of_day(cells: pd.Series) -> Dates | None:
    """The seconds since midnight, if all cells are times with no date."""
    if not cells.str.contains(r":|\.\d+\.|[AaPp][Mm]").all() or not cells.str.fullmatch(_TIME_OF_DAY).all():
        return None
    return _times_of_day(cells.str.extract(_TIME_OF_DAY))


def read_numbers(cells: pd.Series, *, are_dates: bool) -> Dates | None:
    """Plain numbers or, where they have such a size, times since 1970 or a spreadsheet's days."""
    distinct = cells.unique()
    mark = evident_mark(distinct) or "."
    numbers = cells.map({cell: as_number(cell, mark) for cell in distinct}).to_numpy(np.float64)
    if np.isnan(numbers).any():
        return None
    for digits in (0, 3, 6, 9):
        seconds = numbers / 10**digits
        if _EPOCH_SECONDS[0] < seconds.min() and seconds.max() < _EPOCH_SECONDS[1]:
            return Dates(seconds, f"#e{digits}")
    places = max(len(cell.partition(mark)[2]) for cell in distinct)
    notation = f"{mark}{min(places, 9)}"
    if are_dates and _SERIAL_DAYS[0] < numbers.min() and numbers.max() < _SERIAL_DAYS[1]:
        return Dates(np.rint((numbers - _SERIAL_OF_1970) * DAY), f"#d{notation}")
    return Dates(numbers, f"#{notation}")


def spelled(times: Times, spelling: str) -> list[str]:
    if spelling.startswith("#e"):
        microseconds = np.rint(times * 1e6).astype(np.int64).tolist()
        return [f"{Decimal(own).scaleb(int(spelling[2:]) - 6).normalize():f}" for own in microseconds]
    if spelling.startswith("#d"):
        return spelled(times / DAY + _SERIAL_OF_1970, f"#{spelling[2:]}")
    if spelling.startswith("#"):
        return [f"{number:z.{spelling[2:]}f}".replace(".", spelling[1]) for number in times.tolist()]
    # Samples often share their dates, and `strftime` is slow.
    distinct, codes = np.unique(times, return_inverse=True)
    dates = as_dates(distinct).round("us" if "%f" in spelling else "ms" if "%3f" in spelling else "s")
    if "%q" in spelling:
        cells = dates.to_period("Q").strftime(spelling)
    else:
        cells = dates.strftime(spelling.replace("%-", "%").replace("%3f", "%f#")).str.replace(
            r"\d{3}#", "", regex=True
        )
    return list((cells.astype(int).astype(str) if spelling.startswith("%-") else cells)[codes])


def with_offset(spelling: str, utc_offset: float) -> str:
    """A spelling with another offset in the place of its own."""
    zone = datetime.min.replace(tzinfo=timezone(timedelta(seconds=utc_offset))).isoformat()[-6:]
    return re.sub(rf"(?<=%[MSfpH])(?:{_ZONE})$|(?<=%3f)(?:Z|[+-][\d:]+)$", zone, spelling)


def as_dates(times: Times, utc_offset: float | None = None) -> pd.DatetimeIndex:
    zone = None if utc_offset is None else timezone(timedelta(seconds=utc_offset))
    return pd.DatetimeIndex(np.rint(times * 1e6).astype(np.int64).astype("datetime64[us]")).tz_localize(zone)


def _spellings(day: str) -> Iterator[str]:
    """The patterns that a date such as `1 Jul 16` could have."""
    if re.fullmatch(r"(?i)\d{4}[- ]?q[1-4]|q[1-4][- ]\d{4}", day):
        yield re.sub(r"\d", "%q", re.sub(r"\d{4}", "%Y", day))
        return
    if re.fullmatch(r"\d{4}-?W\d\d?", day):
        yield f"%G{day[4 : day.index('W')]}W%V"
        return
    pieces = re.split(r"(\d+|[A-Za-z]{3,})", day.replace("%", "%%"))
    if len(pieces) > _MAX_PIECES or re.search("[A-LN-Za-z]", "".join(pieces[::2])):
        return
    choices = [_fields(piece) if at % 2 else (piece,) for at, piece in enumerate(pieces)]
    for spelling in map("".join, product(*choices)):
        # 01-31 could be a month and a day.
        is_too_short = "%y" in spelling and "%m" in spelling and "%d" not in spelling
        if order_of(spelling) in _ORDERS and spelling.lower().count("%a") < 2 and not is_too_short:
            yield spelling


def _fields(piece: str) -> tuple[str, ...]:
    return _FIELDS_BY_DIGITS.get(len(piece), ()) if piece.isdecimal() else ("%b", "%B", "%a", "%A")


def _parsed(days: pd.Series, spelling: str) -> Times:
    if "%q" in spelling:
        fields = days.str.extract(r"(?i)(?=.*q([1-4])).*(\d{4})").astype(int)
        dates = pd.to_datetime({"year": fields[1], "month": 3 * fields[0] - 2, "day": 1})
    elif "%V" in spelling:
        dates = pd.to_datetime(days + " 1", format=f"{spelling} %u")
    else:
        dates = pd.to_datetime(days, format=spelling)
    if dates.isna().any() or not dates.dt.year.between(*_YEARS).all():
        raise ValueError(spelling)
    if "%y" in spelling:
        dates = dates.mask(dates.dt.year > _LAST_TWO_DIGIT_YEAR, dates - pd.DateOffset(years=100))
    return dates.to_numpy("datetime64[us]").astype(np.int64) / 1e6


def _times_of_day(fields: pd.DataFrame) -> Dates | None:
    """The times in the groups of `_TIME_OF_DAY`. A row with none is midnight, as spreadsheets write it."""
    timed = fields.dropna(subset="hour")
    if timed.empty:
        return Dates(np.zeros(len(fields)), "")

    def number(name: str) -> Times:
        return fields[name].fillna("0").str.replace(",", ".").to_numpy(np.float64)

    half = fields["half"].fillna("").str.strip().str.lower()
    hours = np.where(half == "", number("hour"), number("hour") % 12 + 12 * (half == "pm"))
    if hours.max() > 24 or number("minute").max() >= 60:
        return None
    seconds = hours * HOUR + number("minute") * 60 + number("second") + number("fraction")
    zone = timed["zone"].fillna("").iloc[-1]
    spelling = _spelling_of_times(timed) + zone
    # The name of a zone is no offset. Its times are the wall clock's.
    if not re.search("Z$|UTC|GMT|[+-]", zone):
        return Dates(seconds, spelling)
    signs = np.where(fields["sign"] == "-", -1, 1)
    return Dates(seconds, spelling, signs * (number("zone_hours") * HOUR + number("zone_minutes") * 60))


def _spelling_of_times(fields: pd.DataFrame) -> str:
    last = fields.ffill().iloc[-1].fillna("")
    spelling = last.get("joint", "") + ("%I" if last["half"] else "%H")
    spelling += "".join(
        last["mark"] + field for name, field in (("minute", "%M"), ("second", "%S")) if last[name]
    )
    if last["fraction"]:
        spelling += last["fraction"][0] + ("%3f" if fields["fraction"].str.len().max() <= 4 else "%f")
    return spelling + re.sub(r"\w+", "%p", last["half"])
