"""Continuing a recording."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from driftguide.data.recordings.columns import Values
from driftguide.data.recordings.layout import Recording
from driftguide.data.recordings.table import Table
from driftguide.recordings.bands import plot_bands
from driftguide.recordings.drawing import Draw, Drawer, with_classes
from driftguide.recordings.frames import Rows, quantiles_of
from driftguide.recordings.results import Forecast
from driftguide.recordings.targets import Targets
from driftguide.results import Manifest
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import listing

_PLOTTED_PAST = 3


def forecast(
    drawer: Drawer,
    table: Table,
    recordings: Sequence[Recording],
    targets: Targets,
    manifest: Manifest,
) -> Forecast:
    """The last steps of the `recordings`, which are the table's with their futures."""
    layout = table.layout
    count, horizon = manifest["n"], manifest["horizon"]
    known = ~np.concatenate([np.isnan(one.values[-horizon:]) for one in recordings])
    if known_names := [name for name, cells in zip(layout.names, known.T, strict=True) if cells.any()]:
        log.info(
            f"The last rows of {table.sheet.title} are taken as a future with known "
            f"{listing(known_names, 10)}."
        )
    if fixed := [layout.names[subject.column] for subject in targets.turns if known[:, subject.column].any()]:
        raise InputError(
            f"The table gives {fixed[0]} in the future, so it cannot be a target. Empty those cells."
        )
    samples = [futures(drawer, one, horizon, count, targets, number) for number, one in enumerate(recordings)]
    quantiles = [quantiles_of(layout, own) for own in samples]
    names = [one.name for one in recordings]
    times = [one.times[-horizon:] for one in recordings]
    numbers = np.tile(np.arange(count), len(names)).tolist()
    rows = Rows.of_samples(
        layout, np.repeat(names, count).tolist(), np.repeat(times, count, 0), np.concatenate(samples), numbers
    )
    shown = horizon + _PLOTTED_PAST * max(horizon, drawer.network.config.length)
    return Forecast(
        {**manifest, "known_columns": known_names},
        lambda: _plot(table, recordings[0].part(slice(-shown, None)), quantiles[0]),
        rows,
        Rows.of_quantiles(layout, names, times, quantiles),
    )


def futures(
    drawer: Drawer, recording: Recording, horizon: int, count: int, targets: Targets, number: int
) -> Values:
    """Samples of a recording's last `horizon` steps. Each `number` has noise of its own."""
    config = drawer.network.config
    course = drawer.profile.course(recording, config.memory)
    recent = recording.part(slice(-horizon - config.memory, None))
    origin = len(recent.times) - horizon
    past, future = np.split(recent.values, [origin])
    # Samples with the same targets share their values, and so their timeline.
    by_turn: dict[tuple[float, ...], Values] = {}
    draws = []
    for index in range(count):
        wanted = targets.of_sample(index)
        if (turn := tuple(wanted.values())) not in by_turn:
            by_turn[turn] = np.concatenate([past, with_classes(future, wanted)])
        draws.append(Draw(course, recent.times, by_turn[turn], wanted, 2 * count * number + index))
    # Gaps just before the origin are drawn too, as what they hide makes the future less sure.
    steps = range(max(0, origin - config.length // 2), len(recent.times))
    return drawer.continuations(draws, steps, first_steered=origin)[:, -horizon:]


def _plot(table: Table, recording: Recording, quantiles: Values) -> Image.Image:
    past = len(recording.times) - quantiles.shape[1]
    bands = np.pad(quantiles, ((0, 0), (past, 0), (0, 0)), constant_values=np.nan)
    bands[:, past - 1] = recording.values[past - 1]
    return plot_bands(table, recording, bands, f"and its next {quantiles.shape[1]:,} steps")
