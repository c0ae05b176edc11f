"""Filling every gap of a table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from PIL import Image

from driftguide.data.recordings import dates
from driftguide.data.recordings.cells import with_unit_signs
from driftguide.data.recordings.clock import Places
from driftguide.data.recordings.columns import Values
from driftguide.data.recordings.layout import Recording
from driftguide.data.recordings.table import Table
from driftguide.recordings.bands import plot_bands
from driftguide.recordings.drawing import Draw, Drawer
from driftguide.recordings.frames import Rows, quantiles_of
from driftguide.recordings.results import Filled, result_name
from driftguide.results import Manifest
from driftguide.support.errors import InputError

_MAX_STEPS_FOR_EACH_ROW = 10
_ALWAYS_ALLOWED_STEPS = 10_000
_VALUES_IN_A_PIECE = 2**16
_PLOTTED_WINDOWS = 3


def filled(drawer: Drawer, table: Table, manifest: Manifest) -> Filled:
    """The table with the median of the manifest's `n` samples in each gap."""
    _check_not_sparse(table)
    recordings = table.recordings
    quantiles = [_quantiles(drawer, one, manifest["n"], number) for number, one in enumerate(recordings)]
    rows = pd.concat([_new_cells(table, one, own[1]) for one, own in zip(recordings, quantiles, strict=True)])
    added = int((rows.index % 1 != 0).sum())
    cells = int((rows.reindex(columns=table.layout.names) != "").to_numpy().sum())
    manifest = {**manifest, "file": result_name(table.sheet), "filled_cells": cells, "added_rows": added}
    bands = Rows.of_quantiles(
        table.layout, [one.name for one in recordings], [one.times for one in recordings], quantiles
    )
    margin = _PLOTTED_WINDOWS * drawer.network.config.length
    return Filled(manifest, lambda: _plot(table, quantiles, margin), table.sheet.filled(rows), bands)


def _check_not_sparse(table: Table) -> None:
    for one, steps in zip(table.recordings, table.steps.values(), strict=True):
        if len(one.times) > max(_ALWAYS_ALLOWED_STEPS, _MAX_STEPS_FOR_EACH_ROW * len(steps)):
            raise InputError(
                f"{table.sheet.title} has {len(steps):,} rows for {len(one.times):,} steps, past the limit "
                f"of a row in {_MAX_STEPS_FOR_EACH_ROW}. Its longest pause ends at row "
                f"{steps.sort_values().diff().idxmax()}. Correct that time, or split the table there."
            )


def _quantiles(drawer: Drawer, recording: Recording, count: int, number: int) -> Values:
    """The quantiles of a recording's steps. It is drawn in pieces, which bounds the memory."""
    config = drawer.network.config
    course = drawer.profile.course(recording, config.memory)
    quantiles = np.stack([recording.values] * 3)
    for piece, steps in enumerate(_pieces(recording.values, config.length)):
        start = max(0, steps.start - config.memory)
        stop = steps.stop + 2 * config.length
        # A piece reads the medians of those before it, and the given values after it.
        values = np.concatenate([quantiles[1, start : steps.start], recording.values[steps.start : stop]])
        first_index = 2 * count * (number * 2**24 + piece)
        times = recording.times[start:stop]
        draws = [Draw(course, times, values, {}, first_index + at) for at in range(count)]
        samples = drawer.continuations(draws, range(steps.start - start, steps.stop - start))
        quantiles[:, steps.start : steps.stop] = quantiles_of(drawer.profile.layout, samples)
    return quantiles


def _pieces(values: Values, window: int) -> list[range]:
    """Runs of steps that hold all gaps. One ends where a window has none, or else at a limit of size."""
    open_steps = np.flatnonzero(np.isnan(values).any(1))
    most = max(window, _VALUES_IN_A_PIECE // values.shape[1])
    runs = np.split(open_steps, np.flatnonzero(np.diff(open_steps) > window) + 1)
    return [
        range(start, min(start + most, run[-1] + 1))
        for run in runs
        if len(run)
        for start in range(run[0], run[-1] + 1, most)
    ]


def steps_to_fill(table: Table, window: int) -> int:
    return sum(len(piece) for one in table.recordings for piece in _pieces(one.values, window))


def _new_cells(table: Table, recording: Recording, medians: Values) -> pd.DataFrame:
    """The text for a recording's empty cells and missing rows, as `Sheet.filled` takes it."""
    layout = table.layout
    row_steps = table.steps[recording.name]
    is_empty = table.sheet.cells.loc[row_steps.index, layout.names] == ""
    is_empty = is_empty[is_empty.any(axis=1)]
    missing = np.setdiff1d(np.arange(len(medians)), row_steps)
    steps = np.concatenate([row_steps[is_empty.index], missing]).astype(np.int64)
    numbers = np.concatenate([is_empty.index, _numbers_of_new_rows(table, recording, missing)])
    written = {
        one.name: one.written(medians[steps, at], layout.decimal) for at, one in enumerate(layout.columns)
    }
    for name in layout.sensors:
        written[name] = with_unit_signs(written[name], table.sheet.cells[name])
    cells = pd.DataFrame(written, numbers, dtype=str)
    cells.iloc[: len(is_empty)] = cells.iloc[: len(is_empty)].where(is_empty.to_numpy(), "")
    blank = [""] * len(is_empty)
    for heading, spelling in layout.stamps.items():
        cells[heading] = blank + dates.spelled(recording.times[missing], spelling)
    for heading, cell in layout.ids_of(recording.name).items():
        cells[heading] = blank + [cell] * len(missing)
    return cells.iloc[::-1] if _falls(row_steps) else cells


def _falls(row_steps: pd.Series) -> bool:
    return bool(row_steps.iloc[0] > row_steps.iloc[-1])


def _numbers_of_new_rows(table: Table, recording: Recording, steps: Places) -> Values:
    """Where those steps' rows belong: by time if the whole table is sorted, or else by their neighbour."""
    if table.times.is_monotonic_increasing:
        return (
            table.times.index[table.times.searchsorted(recording.times[steps], "right") - 1].to_numpy() + 0.5
        )
    row_steps = table.steps[recording.name]
    by_step = row_steps.sort_values(kind="stable")
    before = by_step.index[by_step.searchsorted(steps) - 1].to_numpy()
    return before + (-0.5 if _falls(row_steps) else 0.5)


def _plot(table: Table, quantiles: Sequence[Values], margin: int) -> Image.Image:
    """The stretch with the most gaps, of the recording with the most."""
    recording, own = max(
        zip(table.recordings, quantiles, strict=True), key=lambda pair: np.isnan(pair[0].values).sum()
    )
    is_gap = np.isnan(recording.values)
    nearness = 1 + margin - abs(np.arange(-margin, margin + 1))
    middle = int(np.convolve(is_gap.sum(1), nearness)[margin:-margin].argmax())
    shown = slice(max(0, middle - margin), middle + margin)
    beside_a_gap = is_gap | np.roll(is_gap, 1, 0) | np.roll(is_gap, -1, 0)
    bands = np.where(beside_a_gap, own, np.nan)[:, shown]
    return plot_bands(table, recording.part(shown), bands, "where it has the most gaps")
