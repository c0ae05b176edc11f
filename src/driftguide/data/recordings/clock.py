"""The even steps of a recording's time, and the calendar at each."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from driftguide.support.records import Record

Times = NDArray[np.float64]
"""Seconds since 1970 on the recording's own wall clock or, without dates, the table's numbers."""
Places = NDArray[np.int64]
"""Numbers of steps from an origin."""

HOUR = 3600
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 365.2425 * DAY
_UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": 60, "second": 1}
_LEAST_SHARE_OF_USUAL_STEP = 0.3
_WEEKDAYS_TO_MISS_WEEKENDS = 10
_ROUNDING = 0.002
_Days = NDArray[np.datetime64]


class Clock(Record):
    unit: Literal["second", "weekday", "month", "number"]
    """A weekday is a day from Monday to Friday. A number is whatever a table without dates counts in."""
    step: PositiveFloat = 1
    ends_months: bool = False

    @classmethod
    def of(cls, recordings: Sequence[Times], *, dated: bool) -> Self | None:
        """The clock by which those recordings advance, if any has two times."""
        distances = np.concatenate([np.diff(np.unique(times)) for times in recordings])
        if not len(distances):
            return None
        step = _usual(distances)
        if not dated:
            return cls(unit="number", step=step)
        months = round(12 * step / YEAR)
        days = np.unique(_days(np.concatenate(recordings)))
        if months and abs(step - months * YEAR / 12) < 2.5 * DAY and step != 4 * WEEK:
            return cls(unit="month", step=months, ends_months=bool(_is_first(days + 1).all()))
        if step == DAY and len(days) >= _WEEKDAYS_TO_MISS_WEEKENDS and np.is_busday(days).all():
            return cls(unit="weekday")
        return cls(unit="second", step=step)

    def __str__(self) -> str:
        unit: str = self.unit
        count = self.step
        if unit == "number":
            return f"{count:g}"
        if unit == "second":
            unit = next((name for name, size in _UNITS.items() if count % size == 0), unit)
            count /= _UNITS[unit]
        return f"{count:g} {unit}{'' if count == 1 else 's'}"

    @property
    def is_dated(self) -> bool:
        return self.unit != "number"

    @property
    def duration(self) -> float:
        """The mean length of a step, in the terms of `Times`."""
        return self.step * {"weekday": WEEK / 5, "month": YEAR / 12}.get(self.unit, 1)

    def places(self, origin: float, times: Times) -> Places:
        """The step that is nearest to each time."""
        if self.unit == "weekday":
            return np.busday_count(_days(origin), _days(times - origin % DAY + DAY / 2))
        return np.rint((times - origin) / self.duration).astype(np.int64)

    def steps_of_rows(self, times: Times) -> Places:
        """Each row's step, from 0. A logger's clock may drift, so each is counted from the row before."""
        distinct, rows = np.unique(times, return_inverse=True)
        advances = np.rint(np.diff(distinct) / self.duration).astype(np.int64)
        if self.unit != "weekday" and advances.all():
            return np.append(0, advances.cumsum())[rows]
        places = self.places(distinct[-1], times)
        return places - places.min()

    def times(self, origin: float, places: Places) -> Times:
        if self.unit == "weekday":
            days = np.busday_offset(_days(origin), places, roll="forward")
        elif self.unit == "month":
            days = self._months_later(_days(origin), places * round(self.step))
        else:
            return origin + places * self.step
        return days.astype(np.float64) * DAY + origin % DAY

    def _months_later(self, day: _Days, months: Places) -> _Days:
        month = day.astype("datetime64[M]")
        last_days = (month + months + 1).astype("datetime64[D]") - 1
        same_days = (month + months).astype("datetime64[D]") + (day - month)
        return last_days if self.ends_months else np.minimum(same_days, last_days)


def _usual(distances: Times) -> float:
    """The most common distance or, where times are rounded or jitter, the mean of those near it."""
    values, counts = np.unique(distances.round(6), return_counts=True)
    is_common = counts.max() >= _LEAST_SHARE_OF_USUAL_STEP * len(distances) and values[counts.argmax()]
    usual = values[counts.argmax()] if is_common else np.median(distances)
    near = distances[abs(distances / usual - 1) < 0.5]
    mean = near.mean() if len(near) else usual
    rounded = (usual, float(f"{mean:.3g}")) if is_common else (float(f"{mean:.3g}"),)
    return float(next((step for step in rounded if abs(step / mean - 1) < _ROUNDING), mean))


def _days(times: Times | float) -> _Days:
    return np.asarray(times // DAY).astype(np.int64).astype("datetime64[D]")


def _is_first(days: _Days) -> NDArray[np.bool]:
    return days.astype("datetime64[M]") == days
