"""Placing a table's rows on the even steps of its clock."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from driftguide.data.recordings.clock import Clock
from driftguide.data.recordings.columns import Values
from driftguide.data.recordings.layout import Recording
from driftguide.data.recordings.sheets import MAX_CELLS
from driftguide.support.console import log
from driftguide.support.errors import InputError


def on_even_steps(
    title: str, clock: Clock, times: pd.Series, ids: pd.Series, values: Values
) -> Iterator[tuple[Recording, pd.Series]]:
    """Each recording, with the step of each of its rows. Of rows that share a step, the first value holds."""
    total = repeated = 0
    for name, rows in ids.groupby(ids, sort=False).indices.items():
        own_times = times.to_numpy()[rows]
        steps = clock.steps_of_rows(own_times)
        count = int(steps.max()) + 1
        total += count
        if total * values.shape[1] > MAX_CELLS:
            raise _too_sparse(title, clock, times.iloc[rows])
        even = np.full((count, values.shape[1]), np.nan)
        # Of several values for one cell, NumPy keeps the last.
        given_rows, columns = (places[::-1] for places in np.nonzero(~np.isnan(values[rows])))
        even[steps[given_rows], columns] = values[rows[given_rows], columns]
        given_steps, firsts = np.unique(steps, return_index=True)
        repeated += len(steps) - len(given_steps)
        even_times = clock.times(own_times.max(), np.arange(1 - count, 1))
        drift = np.interp(np.arange(count), given_steps, own_times[firsts] - even_times[given_steps])
        even_times += drift if clock.unit in ("second", "number") else 0
        yield Recording(str(name), even_times, even), pd.Series(steps, times.index[rows])
    if missing := total - len(times) + repeated:
        log.info(f"In {title}, the steps that have no row count as gaps: {missing:,} of {total:,}.")
    if repeated:
        log.warning(
            f"In {title}, a row that repeats a time, as at a clock change, yields to the first: "
            f"{repeated:,} of {len(times):,}."
        )


def _too_sparse(title: str, clock: Clock, times: pd.Series) -> InputError:
    row = times.sort_values().diff().idxmax()
    return InputError(
        f"In steps of {clock}, {title} is past the limit of {MAX_CELLS:,} cells. Its longest pause ends at "
        f"row {row}. Correct that time, or resample the table."
    )
