"""Scoring forecasts on time that the model never learned from, beside two plain forecasters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driftguide.checkpoints.specs import RecordingSpec
from driftguide.data.recordings.columns import Values
from driftguide.data.recordings.layout import Recording
from driftguide.data.recordings.table import Table
from driftguide.recordings.baselines import Baselines
from driftguide.recordings.drawing import Drawer
from driftguide.recordings.forecasts import futures
from driftguide.recordings.frames import QUANTILES, quantiles_of
from driftguide.recordings.targets import Targets
from driftguide.results import ForecastScores, Manifest
from driftguide.support.errors import InputError

_MAX_ORIGINS = 72


class _Trial(NamedTuple):
    hidden: Recording
    """A recording that ends with the steps to forecast, which are emptied."""
    truth: Values


class Backtest:
    """Forecasts from origins that are spread over a table's held-out time."""

    def __init__(self, spec: RecordingSpec, table: Table, horizon: int) -> None:
        self.profile = spec.profile
        self.horizon = horizon
        firsts = [(one, _first_held_out(spec, one)) for one in table.recordings]
        origins = [(one, step) for one, first in firsts for step in _origins(one, first, horizon)]
        if not origins:
            raise InputError(
                f"{table.sheet.title} has less than a horizon that the model did not learn from. Give a "
                "table with later rows, or a shorter `horizon`."
            )
        # Even distances could put every origin on the same hour of the day.
        shares = (np.arange(_MAX_ORIGINS) + np.random.default_rng(0).random(_MAX_ORIGINS)) / _MAX_ORIGINS
        memory = spec.network.memory
        chosen = np.unique((shares * len(origins)).astype(int))
        self.trials = [_trial(*origins[at], horizon, 2 * memory) for at in chosen]
        self.baselines = Baselines(
            spec.profile, [one.part(slice(first)) for one, first in firsts], horizon, memory
        )

    def scores(self, drawer: Drawer, count: int) -> Manifest:
        """Each score is a mean over the sensors, in their deviations."""
        layout = self.profile.layout
        standardised = self.profile.standardised_sensors
        truth = np.stack([standardised(*trial) for trial in self.trials])
        samples = []
        quantiles = []
        for number, (hidden, _) in enumerate(self.trials):
            drawn = futures(drawer, hidden, self.horizon, count, Targets(layout), number)
            samples.append(standardised(hidden, drawn))
            quantiles.append(standardised(hidden, quantiles_of(layout, drawn)))
        own = _scores(np.stack(samples, 1), np.stack(quantiles, 1), truth)
        baselines = {
            name: _scores(theirs, np.quantile(theirs, QUANTILES, axis=0), truth)
            for name, theirs in self.baselines.samples([trial.hidden for trial in self.trials]).items()
        }
        beaten_by = [
            name
            for name, other in baselines.items()
            if other["mae"] < own["mae"] or other["crps"] < own["crps"]
        ]
        return {
            "mae": own["mae"],
            "crps": own["crps"],
            "coverage": own["coverage"],
            "baselines": baselines,
            "beaten_by": beaten_by,
            "origins": len(self.trials),
        }


def crps(samples: Values, truth: Values) -> Values:
    """E|X − y| − ½·E|X − X′| for each value. The samples are on the first axis."""
    count = len(samples)
    half_spread = np.tensordot(2 * np.arange(count) + 1 - count, np.sort(samples, 0), 1) / count**2
    return abs(samples - truth).mean(0) - half_spread


def _first_held_out(spec: RecordingSpec, recording: Recording) -> int:
    """The first step to score. A recording that is new to the model gives its first half to the baselines."""
    name = recording.name if spec.profile.layout.id_columns else ""
    learned = np.searchsorted(recording.times, spec.learned_until.get(name, -np.inf), "right")
    return max(int(learned), len(recording.times) // 2, 1)


def _origins(recording: Recording, first: int, horizon: int) -> Iterator[int]:
    is_empty = np.asarray(np.isnan(recording.values).all(1))
    steps = range(first, len(recording.times) - horizon + 1)
    return (step for step in steps if not is_empty[step - 1 : step + 1].any())


def _trial(recording: Recording, origin: int, horizon: int, past: int) -> _Trial:
    part = recording.part(slice(max(0, origin - past), origin + horizon))
    values = part.values.copy()
    values[-horizon:] = np.nan
    return _Trial(part._replace(values=values), part.values[-horizon:])


def _scores(samples: Values, quantiles: Values, truth: Values) -> ForecastScores:
    low, median, high = quantiles
    is_real = ~np.isnan(truth)
    return {
        "mae": float(abs(median - truth)[is_real].mean()),
        "crps": float(crps(samples, truth)[is_real].mean()),
        "coverage": float(((low <= truth) & (truth <= high))[is_real].mean()),
    }
