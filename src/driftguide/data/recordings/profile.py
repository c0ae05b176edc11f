"""What a model keeps of its recordings beside its network: scales, the rhythm and slow levels."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field

from driftguide.data.files.tree import evenly
from driftguide.data.recordings.calendar import Calendar, day_shapes
from driftguide.data.recordings.clock import WEEK, YEAR, Times
from driftguide.data.recordings.columns import Sensor, Values
from driftguide.data.recordings.layout import Layout, Recording
from driftguide.support.records import Record

_MAX_COURSES = 1000
_MAX_SHAPED_COURSES = 20
_STEPS_FOR_THE_RHYTHM = 100_000
# The pooled deviation counts as this many steps of each recording, so that a short or flat one has a scale.
_PRIOR_STEPS = 2
_RHYTHM_PENALTY = 1.0
_YEARS_AVERAGED = 2


class Scaling(Record):
    means: list[float]
    deviations: list[float]

    def standardised(self, channels: Values) -> Values:
        return (channels - self.means) / self.deviations

    def restored(self, standardised: Values) -> Values:
        return standardised.astype(np.float64) * self.deviations + self.means


class Course(Record):
    """One recording's scale, and its slow level: straight lines between evenly spaced knots."""

    name: str
    first: float
    last: float
    scale: Scaling
    levels: list[list[float]]
    """At each knot, each channel's weight for each of the calendar's `day_shapes`."""

    def level(self, times: Times, *, has_seasons: bool) -> Values:
        """The `levels` at those times. Outside the recording they are the same season's, or mirrored."""
        if len(self.levels) == 1:
            return np.tile(self.levels[0], (len(times), 1))
        spacing = (self.last - self.first) / (len(self.levels) - 1)
        places = (times - self.first) / spacing
        knots = np.arange(np.floor(places.min()), np.ceil(places.max()) + 1)
        sources = self._same_seasons(knots, YEAR / spacing) if has_seasons else self._mirrored(knots)[None]
        levels = _interpolated(sources, np.arange(len(self.levels), dtype=float), np.array(self.levels)).mean(
            0
        )
        return _interpolated(places, knots, levels)

    def _same_seasons(self, knots: Values, year: float) -> Values:
        """For each knot, its place in each of the nearest recorded years."""
        last = len(self.levels) - 1
        nearest = np.where(knots > last, last - (last - knots) % year, knots % year)
        further = nearest - np.sign(knots) * year * np.arange(_YEARS_AVERAGED)[:, None]
        sources = np.where((further >= 0) & (further <= last), further, nearest)
        return np.where((knots >= 0) & (knots <= last), knots, sources)

    def _mirrored(self, knots: Values) -> Values:
        last = len(self.levels) - 1
        return last - abs(knots % (2 * last) - last)


class Profile(Record):
    layout: Layout
    calendar: Calendar
    pooled: Scaling
    """The scale within a typical recording."""
    day_harmonics: int = 0
    """How finely a level follows the slow changes in the shape of the day."""
    rhythm_weights: list[list[float]] = Field(default_factory=list)
    courses: list[Course] = Field(default_factory=list)

    @classmethod
    def of(
        cls,
        layout: Layout,
        calendar: Calendar,
        training: Sequence[Recording],
        whole: Sequence[Recording],
        memory: int,
    ) -> Self:
        """Scales and rhythm are of the `training` parts. Levels serve no forecast, and span the `whole`."""
        # The shape of a few days would give those days away.
        has_shapes = memory * layout.clock.duration >= WEEK and len(whole) <= _MAX_SHAPED_COURSES
        harmonics = calendar.daily_harmonics if has_shapes else 0
        profile = cls(
            layout=layout, calendar=calendar, pooled=_pooled(layout, training), day_harmonics=harmonics
        )
        scales = {one.name: profile.own_scale(one) for one in [*whole, *training]}
        weights = _rhythm_weights(profile, training, scales)
        profile = profile.model_copy(update={"rhythm_weights": weights.tolist()})
        kept = set(evenly([one.name for one in whole], _MAX_COURSES))
        courses = [profile._course(one, scales[one.name], memory) for one in whole if one.name in kept]
        return profile.model_copy(update={"courses": courses})

    def scale(self, recording: Recording) -> Scaling:
        """The stored scale of that recording. A new one among several has its own."""
        if not self.layout.id_columns:
            return self.courses[0].scale
        known = (course.scale for course in self.courses if course.name == recording.name)
        return next(known, None) or self.own_scale(recording)

    def standardised_sensors(self, recording: Recording, values: Values) -> Values:
        """The sensors among `values`, on that recording's scale."""
        scale = self.scale(recording)
        channels = self.layout.sensor_channels
        return (values[..., self.layout.is_sensor] - np.take(scale.means, channels)) / np.take(
            scale.deviations, channels
        )

    def own_scale(self, recording: Recording) -> Scaling:
        means, squares, counts = _moments(self.layout.encoded(recording.values))
        prior = np.square(self.pooled.deviations)
        # A recording with enough steps may be far smaller than the others, so the prior must fade fast.
        weights = _PRIOR_STEPS / np.maximum(1, counts)
        deviations = np.sqrt((squares + weights * prior) / (counts + weights))
        return _for_sensors(self.layout, np.where(counts > 0, means, self.pooled.means), deviations)

    def rhythm(self, times: Times) -> Values:
        return np.dot(self.calendar.regressors(times), self.rhythm_weights)

    def level(self, course: Course, times: Times) -> Values:
        has_seasons = self.calendar.has_seasons and course.last - course.first > 0.7 * YEAR
        shapes = day_shapes(times, self.day_harmonics)
        weights = course.level(times, has_seasons=has_seasons).reshape(*shapes.shape, -1)
        return np.einsum("ts,tsc->tc", shapes, weights)

    def course(self, recording: Recording, memory: int) -> Course:
        """The level of the recording as it is given, on its `scale`."""
        return self._course(recording, self.scale(recording), memory)

    def _course(self, recording: Recording, scale: Scaling, memory: int) -> Course:
        """The recording's level, with a knot about every `memory` steps."""
        residuals = scale.standardised(self.layout.encoded(recording.values)) - self.rhythm(recording.times)
        count = 1 + len(residuals) // memory
        places = np.linspace(0, count - 1, len(residuals))
        means = _at_knots(residuals, places, count)
        residuals -= _interpolated(places, np.arange(count, dtype=float), means)
        _, *waves = day_shapes(recording.times, self.day_harmonics).T
        # A wave's mean square is a half. A recording of few days has no shape of its own.
        amplitudes = [2 * (count > 1) * _at_knots(residuals * wave[:, None], places, count) for wave in waves]
        levels = np.concatenate([means, *amplitudes], 1).round(3).tolist()
        first, last = recording.times[[0, -1]]
        return Course(name=recording.name, first=first, last=last, scale=scale, levels=levels)


def _at_knots(values: Values, places: Values, count: int) -> Values:
    """The means of steps × channels near each knot. `places` are the steps' own, in knots."""
    before = places.astype(int)
    sums = np.zeros((2, values.shape[1], count + 1))
    for knots, weights in ((before, 1 - places % 1), (before + 1, places % 1)):
        for totals, summed in zip(sums, (np.nan_to_num(values), ~np.isnan(values)), strict=True):
            totals += [np.bincount(knots, weights * channel, count + 1) for channel in summed.T]
    return bridged((sums[0] / np.where(sums[1] > 0, sums[1], np.nan)).T[:count])


def bridged(values: Values) -> Values:
    """Steps × channels with straight lines across their gaps. An empty channel is 0."""
    bridged = np.nan_to_num(values)
    for channel, is_gap in zip(bridged.T, np.isnan(values).T, strict=True):
        if is_gap.any() and not is_gap.all():
            channel[is_gap] = np.interp(np.flatnonzero(is_gap), np.flatnonzero(~is_gap), channel[~is_gap])
    return bridged


def _interpolated(places: Values, knots: Values, levels: Values) -> Values:
    return np.stack([np.interp(places, knots, channel) for channel in levels.T], -1)


def _moments(channels: Values) -> tuple[Values, Values, Values]:
    """Each channel's mean, its sum of squares about that, and its count of values."""
    counts = (~np.isnan(channels)).sum(0)
    means = np.nansum(channels, 0) / np.maximum(1, counts)
    return means, np.nansum((channels - means) ** 2, 0), counts


def _pooled(layout: Layout, recordings: Sequence[Recording]) -> Scaling:
    means, squares, counts = np.stack([_moments(layout.encoded(one.values)) for one in recordings], 1)
    total = np.maximum(1, counts.sum(0))
    deviations = np.sqrt(squares.sum(0) / total)
    return _for_sensors(
        layout,
        (means * counts).sum(0) / total,
        np.where(deviations > 1e-13 * abs(means).max(0), deviations, 1),
    )


def _for_sensors(layout: Layout, means: Values, deviations: Values) -> Scaling:
    """That scale for the sensors. Attributes stay at ±1."""
    is_sensor = [isinstance(column, Sensor) for column in layout.columns for _ in range(column.width)]
    return Scaling(
        means=np.where(is_sensor, means, 0).tolist(), deviations=np.where(is_sensor, deviations, 1).tolist()
    )


def _rhythm_weights(profile: Profile, recordings: Sequence[Recording], scales: dict[str, Scaling]) -> Values:
    """Regress each channel on the calendar. A trend is fitted too, so that it is not taken for a season."""
    times = np.concatenate([one.times for one in recordings])
    trend = np.concatenate([np.linspace(-1, 1, len(one.times)) for one in recordings])
    values = np.concatenate(
        [scales[one.name].standardised(profile.layout.encoded(one.values)) for one in recordings]
    )
    rows = np.random.default_rng(0).permutation(len(times))[:_STEPS_FOR_THE_RHYTHM]
    regressors = np.column_stack([profile.calendar.regressors(times[rows]), trend[rows]])
    penalty = _RHYTHM_PENALTY * np.eye(regressors.shape[1])
    weights = []
    for channel in values[rows].T:
        known = regressors[~np.isnan(channel)]
        weights.append(np.linalg.solve(known.T @ known + penalty, known.T @ channel[~np.isnan(channel)])[:-1])
    return np.stack(weights, 1).round(5)
