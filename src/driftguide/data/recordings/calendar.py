"""The hour, the weekday and the season of a time, as numbers that a model can read."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from driftguide.data.recordings.clock import DAY, WEEK, YEAR, Clock, Times
from driftguide.support.records import Record

_MOST_DAILY_HARMONICS = 8
_PERIODS = {"hour": DAY, "weekday": WEEK, "season": YEAR}
_THURSDAY = 3
"""The weekday of 1 January 1970."""
_SATURDAY = 5


class Calendar(Record):
    """The cycles that the data spans, and that its steps are short enough to show."""

    daily_harmonics: int = 0
    has_weekdays: bool = False
    has_seasons: bool = False
    yearly_harmonics: int = 0
    """The yearly terms of the rhythm. Without them, the season is in a recording's slow level alone."""

    @classmethod
    def of(cls, clock: Clock, span: float) -> Self:
        if not clock.is_dated:
            return cls()
        step = clock.duration
        has_seasons = span >= 0.8 * YEAR and step < YEAR / 1.5
        # Under two years cannot tell a yearly rhythm from a drift.
        repeats_yearly = has_seasons and span + step >= 1.99 * YEAR
        return cls(
            daily_harmonics=min(_MOST_DAILY_HARMONICS, int(DAY / step / 2)) if span >= 2 * DAY else 0,
            has_weekdays=step < 2 * DAY and span >= 3 * WEEK,
            has_seasons=has_seasons,
            yearly_harmonics=min(6 if step >= WEEK else 2, round(YEAR / step) // 2) if repeats_yearly else 0,
        )

    @property
    def cycles(self) -> list[str]:
        known = {"hour": self.daily_harmonics, "weekday": self.has_weekdays, "season": self.has_seasons}
        return [name for name, is_known in known.items() if is_known]

    def shortest_cycle(self, clock: Clock) -> int:
        """The steps of the shortest cycle, or 1 if there is none."""
        return next((round(_PERIODS[name] / clock.duration) for name in self.cycles), 1)

    def regressors(self, times: Times) -> NDArray[np.float32]:
        """The terms of a linear model of the rhythm. A day's shape may differ by weekend and by season."""
        days = _waves(times, DAY, self.daily_harmonics)
        years = _waves(times, YEAR, self.yearly_harmonics)
        weekdays = self._weekdays(times)
        is_weekend = weekdays[..., _SATURDAY:].sum(-1, keepdims=True)
        seasons = _waves(times, YEAR, self.has_seasons)
        by_season = (days[..., :6, None] * seasons[..., None, :]).reshape(*times.shape, -1)
        return np.concatenate(
            [np.ones_like(is_weekend), days, weekdays, years, days * is_weekend, by_season], -1
        )

    def features(self, times: Times) -> NDArray[np.float32]:
        """The network's inputs. The season comes first, and is coarse, so that it gives no day away."""
        days = _waves(times, DAY, min(2, self.daily_harmonics))
        years = _waves(times, YEAR, self.has_seasons)
        is_weekend = self._weekdays(times)[..., _SATURDAY:].sum(-1, keepdims=True)
        return np.concatenate([years, days, is_weekend], -1)

    def _weekdays(self, times: Times) -> NDArray[np.float32]:
        weekdays = (times // DAY + _THURSDAY) % 7
        return (weekdays[..., None] == np.arange(7 if self.has_weekdays else 0)).astype(np.float32)


def day_shapes(times: Times, harmonics: int) -> NDArray[np.float32]:
    """A constant, and the waves of a day."""
    return np.concatenate([np.ones((len(times), 1), np.float32), _waves(times, DAY, harmonics)], 1)


def _waves(times: Times, period: float, harmonics: int) -> NDArray[np.float32]:
    """The sine and the cosine of each harmonic, in turn."""
    phases = (times % period / period).astype(np.float32)
    angles = 2 * np.pi * phases[..., None] * np.arange(1, harmonics + 1, dtype=np.float32)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(*times.shape, -1)
