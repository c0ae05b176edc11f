"""The settings of a new model of recordings: its window, memory and network, and the held-out time."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from driftguide.data.recordings.calendar import Calendar
from driftguide.data.recordings.clock import DAY, WEEK, Clock
from driftguide.data.recordings.columns import Sensor
from driftguide.data.recordings.layout import Layout, Recording
from driftguide.data.recordings.table import Table
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.networks.windows import WindowConfig
from driftguide.recipes.recipe import RecordingRecipe
from driftguide.recipes.timesteps import TimestepDensity
from driftguide.support.errors import InputError
from driftguide.training.overrides import RecordingOverrides

# The Gaussian has a matrix of this side, which every window factorises.
MAX_WINDOW_VALUES = 3072
_QUICK_WINDOW_VALUES = 1024
_NATURAL_STEPS = range(12, 97)
_USUAL_STEPS = 24
_WINDOWS_REMEMBERED = 14
_MAX_MEMORY = 672
_HELD_OUT_SHARE = 0.1
_WINDOWS_TO_HOLD_OUT_TIME = 4


def new_recipe(table: Table, fingerprint: str, overrides: RecordingOverrides) -> RecordingRecipe:
    layout = table.layout
    channels = layout.channels[-1].stop
    lengths = [len(one.times) for one in table.recordings]
    natural = _natural_window(layout.clock)
    window = overrides.window or _default_window(natural, channels, lengths)
    if window * channels > MAX_WINDOW_VALUES:
        most = MAX_WINDOW_VALUES // channels
        remedy = f"Give a `window` of at most {most}, or fewer columns" if most > 1 else "Give fewer columns"
        raise InputError(
            f"A window of {window:,} steps in {channels:,} channels is past the limit of "
            f"{MAX_WINDOW_VALUES:,} values. {remedy}."
        )
    if window >= max(lengths) + (len(lengths) > 1):
        raise InputError(
            f"{table.sheet.title} has at most {max(lengths):,} steps in a recording. Give a shorter "
            "`window`, or more rows."
        )
    # Each weight of the linear model needs many steps to be learned from.
    memory = min(_WINDOWS_REMEMBERED * natural, _MAX_MEMORY, sum(lengths) / 20, float(np.median(lengths)) / 4)
    times = np.concatenate([one.times[[0, -1]] for one in table.recordings])
    calendar = Calendar.of(layout.clock, np.ptp(times))
    network = WindowConfig(
        channels=channels,
        length=window,
        memory=window * max(1, int(memory // window)),
        calendar_features=calendar.features(times).shape[1],
        width=32 * min(8, max(3, math.ceil(channels / 4))),
        blocks=3,
        season_features=2 * calendar.has_seasons,
        dropout=0.2,
        jitter=0.3,
        exact_channels=_exact_channels(layout),
    )
    recipe = RecordingRecipe(
        data=fingerprint,
        network=network,
        calendar=calendar,
        schedule=ScheduleSpec(kind="cosine", timesteps=1000),
        density=TimestepDensity(kind="logistic", centre=-0.2, spread=0.7),
        batch_size=64,
        learning_rate=3e-3,
        decay_after=300,
        weight_decay=0.3,
        stops_early=True,
    )
    return recipe.changed(**replace(overrides, window=None).given())


def training_lengths(recordings: Sequence[Recording], window: int) -> list[int]:
    """How many first steps of each recording are learned from. Of short ones, the last are held out whole."""
    lengths = [len(one.times) for one in recordings]
    if np.median(lengths) < _WINDOWS_TO_HOLD_OUT_TIME * window:
        held_out = round(_HELD_OUT_SHARE * len(recordings))
        latest = np.argsort([one.times[-1] for one in recordings], kind="stable")[
            len(recordings) - held_out :
        ]
        return [0 if number in latest else length for number, length in enumerate(lengths)]
    # A long pause must not be all that is held out, so the share is one of the steps that have values.
    given = [np.flatnonzero(~np.isnan(one.values).all(1)) for one in recordings]
    return [
        min(int(steps[int((1 - _HELD_OUT_SHARE) * len(steps))]), length - window)
        if len(steps) and length >= _WINDOWS_TO_HOLD_OUT_TIME * window
        else length
        for steps, length in zip(given, lengths, strict=True)
    ]


def _exact_channels(layout: Layout) -> tuple[int, ...]:
    channels = range(layout.channels[-1].stop)
    pairs = zip(layout.columns, layout.channels, strict=True)
    exact = [own for column, own in pairs if not isinstance(column, Sensor) or any(column.margins)]
    return tuple(channel for own in exact for channel in channels[own])


def _natural_window(clock: Clock) -> int:
    """The steps of a day, a week, four weeks, half a year or a year: the first that are not too few."""
    durations = (DAY, WEEK, 4 * WEEK, 26 * WEEK, 52.18 * WEEK) if clock.is_dated else ()
    counts = [round(duration / clock.duration) for duration in durations]
    too_many = counts and counts[0] > _NATURAL_STEPS[-1]
    return (
        2 * _USUAL_STEPS
        if too_many
        else next((count for count in counts if count in _NATURAL_STEPS), _USUAL_STEPS)
    )


def _default_window(natural: int, channels: int, lengths: Sequence[int]) -> int:
    room = max(_QUICK_WINDOW_VALUES // channels, min(8, MAX_WINDOW_VALUES // channels))
    shared = natural // math.ceil(natural / max(1, room))
    return max(2, min(shared, int(np.median(lengths)), sum(lengths) // 8))
