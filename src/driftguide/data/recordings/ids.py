"""Which columns of a long table tell its recordings apart."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from driftguide.data.labels.classes import words
from driftguide.support.errors import InputError

_ID_WORDS = {"id", "unit", "series", "recording", "subject", "patient", "sample"}
_MOST_REPEATED_TIMES = 0.2
_HARMLESS_SHARE = 0.02
_MAX_CANDIDATES = 12


def id_columns(title: str, cells: pd.DataFrame, times: pd.Series) -> list[str]:
    """The column, or the two, within which time advances evenly. `cells` lack the columns of time."""
    # A row that stands twice says nothing about ids.
    is_first = ~cells.assign(**{"": times}).duplicated()
    cells, times = cells[is_first], times[is_first]
    groups = _candidates(cells)
    headed = list(filter(_is_headed_as_id, groups))

    def shares(*headings: str) -> tuple[float, float]:
        return _repeated_and_uneven(times, [cells[heading] for heading in headings])

    repeated, uneven = shares()
    choices = [*combinations(groups, 1), *combinations(groups, 2)] if uneven > _HARMLESS_SHARE else []
    if even := next((choice for choice in choices if _is_even(shares(*choice), uneven)), None):
        return [heading for heading in cells if heading in even]
    if repeated <= _MOST_REPEATED_TIMES:
        return [heading for heading in headed if _is_in_runs(cells[heading])][:1]
    # The times are uneven within the recordings too. A column with many values parts any rows.
    most = 2 * times.value_counts().max()
    for heading in groups:
        if (heading in headed or cells[heading].nunique() <= most) and shares(heading)[0] <= _HARMLESS_SHARE:
            return [heading]
    raise InputError(
        f"In {title}, many rows share their time, and no column tells them apart. Give the recordings' names "
        "as `id_column`, or a finer `time_column`."
    )


def _candidates(cells: pd.DataFrame) -> list[str]:
    """The columns whose values repeat, the likeliest ids first."""
    counts = cells.nunique()
    groups = [heading for heading, count in counts.items() if 1 < count <= len(cells) / 2]
    return sorted(groups, key=lambda heading: (not _is_headed_as_id(heading), counts[heading]))[
        :_MAX_CANDIDATES
    ]


def _is_headed_as_id(heading: str) -> bool:
    return not _ID_WORDS.isdisjoint(words(heading))


def _is_in_runs(cells: pd.Series) -> bool:
    return bool((cells != cells.shift()).sum() == cells.nunique())


def _is_even(shares: tuple[float, float], uneven_before: float) -> bool:
    repeated, uneven = shares
    return repeated <= _HARMLESS_SHARE / 4 and uneven <= uneven_before / 4


def _repeated_and_uneven(times: pd.Series, keys: Sequence[pd.Series]) -> tuple[float, float]:
    """The shares of rows that repeat a time of their group, and that lie no usual step after one."""
    in_order = times.sort_values(kind="stable")
    distances = (in_order.groupby(list(keys)) if keys else in_order).diff().dropna().to_numpy()
    if not distances.any():
        return float(len(distances) > 0), 1.0
    usual = np.median(distances[distances > 0])
    # A weekend or a missing row is no sign of another recording, but groups that leave many are no ids.
    is_uneven = (distances < usual / 2) | (distances > 3.5 * usual)
    return float((distances == 0).mean()), float(is_uneven.mean())
