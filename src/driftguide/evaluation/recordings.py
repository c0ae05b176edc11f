"""How close synthetic recordings are to real ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from driftguide.data.recordings import dates
from driftguide.data.recordings.clock import DAY, WEEK, Times
from driftguide.data.recordings.columns import Sensor, Values
from driftguide.data.recordings.table import Table
from driftguide.evaluation.scorer import Embedded
from driftguide.evaluation.values import told_apart
from driftguide.results import Json, RecordingScores
from driftguide.support.errors import InputError

_COMPARED = 1000
_SEARCHED_VALUES = 2**25
_WINDOWS_IN_A_BLOCK = 2
_LEAST_PAIRS = 30
# A copy lies this much closer to one real window than to any that does not overlap it.
_COPY_RATIO = 1 / 3


class _Windows(NamedTuple):
    """Windows with no gaps, in the order of their recordings and of time."""

    values: Tensor
    times: Times
    places: Tensor
    """Where each begins, if the recordings are laid end to end."""

    def rows(self, chosen: Any) -> "_Windows":
        return _Windows(self.values[chosen], self.times[chosen], self.places[chosen])

    def at_random(self, count: int, rng: np.random.Generator) -> "_Windows":
        return self.rows(np.sort(rng.permutation(len(self.times))[:count]))

    def embedded(self) -> Embedded:
        """The values, and the differences between steps, which give away a sensor's resolution."""
        values = self.values[np.argsort(self.times, kind="stable")]
        return Embedded(torch.cat([values, values.diff(dim=2)], 2).flatten(1), [None] * len(values))


def score_recordings(made: Table, real: Table, window: int, seed: int) -> RecordingScores:
    """All measures are of the sensors, in the real data's deviations."""
    sensors = [
        at
        for at, column in enumerate(real.layout.columns)
        if isinstance(column, Sensor) and not column.is_flat
    ]
    if not sensors:
        raise InputError(
            f"No sensor of {real.sheet.title} varies, so there is nothing to compare. Give other data."
        )
    pooled = np.concatenate([one.values[:, sensors] for one in real.recordings])
    # A sensor that is mostly silent would leave no whole window.
    is_steady = np.isnan(pooled).mean(0) <= 0.1 + np.isnan(pooled).mean(0).min(initial=1)
    sensors, pooled = np.array(sensors, int)[is_steady], pooled[:, is_steady]
    made_values, real_values = (
        [(one.values[:, sensors] - np.nanmean(pooled, 0)) / np.nanstd(pooled, 0) for one in table.recordings]
        for table in (made, real)
    )
    window = min(window, max(map(len, made_values)), max(map(len, real_values)))
    rng = np.random.default_rng(seed)
    samples = _windows(made, made_values, window, rng)
    # Windows of a long sample that overlap would count as more evidence than they are.
    samples = samples.at_random(min(_COMPARED, sum(map(len, made_values)) // window), rng)
    every = _windows(real, real_values, window, rng)
    alike = _at_like_times(every, samples.times) if real.layout.clock.is_dated else every
    in_even_blocks = (alike.places // (_WINDOWS_IN_A_BLOCK * window) % 2 == 0).numpy()
    halves = [
        alike.rows(half).at_random(len(samples.times), rng).embedded()
        for half in (in_even_blocks, ~in_even_blocks)
    ]
    stand_ins = every.at_random(_COMPARED, rng)
    names = [real.layout.names[at] for at in sensors]
    real_values = _within_span(real, real_values, made)
    return {
        "count": len(samples.times),
        "window": window,
        "sensors": names,
        "told_apart": told_apart(samples.embedded(), alike.at_random(len(samples.times), rng).embedded()),
        "floor": {"told_apart": told_apart(*halves) if all(halves) else None},
        "autocorrelation": _autocorrelations(made_values, real_values, _lags(real, window)),
        "correlation": _correlations(made_values, real_values, names),
        "copies": _copies(samples.values, every),
        "copy_check": {
            "threshold": round(_COPY_RATIO, 3),
            "real_windows": len(stand_ins.times),
            "real_copies": _copies(stand_ins.values, every, stand_ins.places),
        },
        "out": None,
    }


def _windows(table: Table, values: Sequence[Values], length: int, rng: np.random.Generator) -> _Windows:
    """All whole windows or, if they are too many, a random part."""
    joined = np.concatenate([np.pad(own, ((0, 1), (0, 0)), constant_values=np.nan) for own in values])
    times = np.concatenate([np.append(one.times, 0) for one in table.recordings])
    starts = np.flatnonzero(~sliding_window_view(np.isnan(joined).any(1), length).any(1))
    if not len(starts) or not joined.size or length < 2:
        raise InputError(
            f"{table.sheet.title} has no {max(2, length)} steps in a row without gaps. Fill them with "
            "`driftguide edit`."
        )
    starts = np.sort(rng.permutation(starts)[: _SEARCHED_VALUES // (length * joined.shape[1])])
    windows = sliding_window_view(joined.astype(np.float32), length, 0)[starts]
    return _Windows(torch.from_numpy(windows), times[starts], torch.from_numpy(starts))


def _at_like_times(real: _Windows, times: Times) -> _Windows:
    """The real windows at the samples' times of day, within their span or else in their months."""
    within = (times.min() <= real.times) & (real.times <= times.max())
    months = np.isin(dates.as_dates(real.times).month, dates.as_dates(times).month)
    hours = np.isin(real.times % DAY // 3600, times % DAY // 3600)
    choices = (within & hours, months & hours, hours)
    return next((real.rows(chosen) for chosen in choices if chosen.sum() >= len(times)), real)


def _within_span(real: Table, values: list[Values], made: Table) -> list[Values]:
    """The real values of the samples' own span, if they have one that the recording covers."""
    first = min(one.times[0] for one in made.recordings)
    last = max(one.times[-1] for one in made.recordings)
    inside = [
        own[(first <= one.times) & (one.times <= last)]
        for one, own in zip(real.recordings, values, strict=True)
    ]
    return (
        inside
        if sum(map(len, inside)) >= max(_COMPARED, *(len(one.times) for one in made.recordings))
        else values
    )


def _lags(real: Table, window: int) -> list[int]:
    clock = real.layout.clock
    cycles = [round(period / clock.duration) for period in (DAY, WEEK)] if clock.is_dated else []
    return sorted({1, window // 2, window, *cycles} - {0})


def _correlation(first: Values, second: Values) -> float:
    both = ~np.isnan(first + second)
    if both.sum() < _LEAST_PAIRS or not (np.ptp(first[both]) and np.ptp(second[both])):
        return np.nan
    return float(np.corrcoef(first[both], second[both])[0, 1])


def _autocorrelations(made: Sequence[Values], real: Sequence[Values], lags: Sequence[int]) -> list[Json]:
    """The mean over the sensors and the widest miss of one, at each lag that the samples allow."""

    def at_lag(recordings: Sequence[Values], lag: int) -> Values:
        earlier = np.concatenate([own[:-lag] for own in recordings])
        later = np.concatenate([own[lag:] for own in recordings])
        return np.array(list(map(_correlation, earlier.T, later.T)))

    rows = []
    for lag in lags:
        own, theirs = at_lag(made, lag), at_lag(real, lag)
        if (both := ~np.isnan(own + theirs)).any():
            miss = float(abs(own - theirs)[both].max())
            rows.append(
                {
                    "lag": lag,
                    "samples": float(own[both].mean()),
                    "real": float(theirs[both].mean()),
                    "widest_miss": miss,
                }
            )
    return rows


def _correlations(made: Sequence[Values], real: Sequence[Values], names: Sequence[str]) -> Json | None:
    """How far the correlations between sensors miss: on average, and for the worst pair."""
    pairs = np.triu_indices(len(names), 1)
    own, theirs = (pd.DataFrame(np.concatenate(side)).corr().to_numpy()[pairs] for side in (made, real))
    misses = abs(own - theirs)
    if np.isnan(misses).all():
        return None
    worst = np.nanargmax(misses)
    pair = [names[sensors[worst]] for sensors in pairs]
    return {
        "mean_miss": float(np.nanmean(misses)),
        "worst_pair": pair,
        "samples": float(own[worst]),
        "real": float(theirs[worst]),
    }


def _copies(windows: Tensor, real: _Windows, own_places: Tensor | None = None) -> int:
    """How many windows copy a real one. Real ones ignore all that overlap their `own_places`."""
    length = windows.shape[2]
    count = 0
    for rows in torch.arange(len(windows)).split(64):
        distances = torch.cdist(windows[rows].flatten(1), real.values.flatten(1))
        if own_places is not None:
            distances[abs(own_places[rows, None] - real.places) < length] = torch.inf
        least, nearest = distances.min(1)
        distances[abs(real.places[nearest, None] - real.places) < length] = torch.inf
        next_least = distances.amin(1)
        count += int(((least < _COPY_RATIO * next_least) & next_least.isfinite()).sum())
    return count
