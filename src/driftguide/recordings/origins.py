"""Where a table's past ends, and its future begins."""

import numpy as np

from driftguide.data.recordings.layout import Recording
from driftguide.data.recordings.table import Table
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import listing

_USUALLY_GIVEN = 0.9


def with_futures(table: Table, horizon: int, start: float | None) -> list[Recording]:
    """Each recording, cut or extended to end `horizon` steps after its past. That ends before any `start`."""
    return [_with_future(table, one, horizon, start) for one in table.recordings]


def _with_future(table: Table, recording: Recording, horizon: int, start: float | None) -> Recording:
    title = f"{table.sheet.title} {recording.name}".strip()
    past = (
        _past_length(table, recording, horizon)
        if start is None
        else int(np.searchsorted(recording.times, start))
    )
    if np.isnan(recording.values[:past]).all():
        raise InputError(f"{title} has no values to continue. To start from nothing, use driftguide sample.")
    clock = table.layout.clock
    if start is not None and start > clock.times(recording.times[-1], np.array([1]))[0]:
        raise InputError(f"{title} ends before `from_date`. Drop that, and give a longer `horizon`.")
    added = max(0, past + horizon - len(recording.times))
    extended = Recording(recording.name, *table.layout.extended(recording.times, recording.values, added))
    with_future = extended.part(slice(past + horizon))
    if not np.isnan(with_future.values[past:]).any():
        raise InputError(f"{title} gives every value from `from_date` on. Empty the cells to forecast.")
    return with_future


def _past_length(table: Table, recording: Recording, horizon: int) -> int:
    """The steps until half the sensors end, or until any ends just a horizon before the table does."""
    layout = table.layout
    is_given = ~np.isnan(recording.values[:, layout.is_sensor])
    ends = np.where(is_given.any(0), len(is_given) - is_given[::-1].argmax(0), 0)
    given_rows = np.append(0, is_given.any(1).cumsum())
    # A sensor that is often silent says nothing by its silence.
    is_steady = (ends > 0) & (is_given.sum(0) >= _USUALLY_GIVEN * given_rows[ends])
    if not is_steady.any():
        return int(ends.max())
    if len(is_given) - horizon in ends[is_steady]:
        return len(is_given) - horizon
    past = int(np.quantile(ends[is_steady], 0.5, method="lower"))
    if early := list(np.array(layout.sensors)[is_steady & (ends < past)]):
        log.info(
            f"The last cells of {listing(early, 5)} are taken as gaps. If they are the future, give "
            "`from_date`."
        )
    return past
