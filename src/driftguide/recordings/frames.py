"""Results as tables with the data's own headings and dates."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from driftguide.data.files.tables import as_text
from driftguide.data.recordings import dates
from driftguide.data.recordings.clock import Times
from driftguide.data.recordings.columns import Category, Sensor, Values
from driftguide.data.recordings.layout import Layout

QUANTILES = (0.05, 0.5, 0.95)
_SUFFIXES = ("_low", "", "_high")


def quantiles_of(layout: Layout, samples: Values) -> Values:
    """The band's low end, the median and the band's high end of samples × steps × columns.

    Each is a value that the column can take. An attribute of text has only its most common class.
    """
    # The k-th of n sorted samples lies above a new one with the probability k / (n + 1).
    quantiles = np.quantile(samples, QUANTILES, axis=0, method="weibull")
    for at, column in enumerate(layout.columns):
        own = quantiles[..., at]
        if isinstance(column, Sensor):
            is_given = np.ptp(samples[..., at], axis=0) == 0
            own[:] = np.where(is_given, own, column.decoded(own[..., None]))
        elif column.is_yes_or_no:
            own[:] = own.round()
        else:
            own[:] = (samples[..., at, None] == np.arange(len(column.classes))).sum(0).argmax(-1)
    return quantiles


@dataclass(frozen=True)
class Rows:
    """The rows of a table of results."""

    layout: Layout
    times: Times
    ids: NDArray[Any]
    columns: Mapping[str, Mapping[str, Values]]
    """For each of the data's columns, the values under each heading that stands for it."""
    numbers: NDArray[Any] | None = None
    """The sample that each row belongs to."""

    @classmethod
    def of_samples(
        cls, layout: Layout, ids: Sequence[str], times: Times, samples: Values, numbers: Sequence[int]
    ) -> Self:
        """The rows of samples × steps × columns. `times` are those of each sample."""
        length = samples.shape[1]
        columns = {name: {name: samples[..., at].ravel()} for at, name in enumerate(layout.names)}
        return cls(layout, times.ravel(), np.repeat(ids, length), columns, np.repeat(numbers, length))

    @classmethod
    def of_quantiles(
        cls, layout: Layout, ids: Sequence[str], times: Sequence[Times], quantiles: Sequence[Values]
    ) -> Self:
        """The rows of the `quantiles_of` each recording."""
        joined = np.concatenate(quantiles, 1)
        columns = {}
        for at, column in enumerate(layout.columns):
            is_ordered = not isinstance(column, Category) or column.is_yes_or_no
            parts = (1, 0, 2) if is_ordered else (1,)
            columns[column.name] = {column.name + _SUFFIXES[part]: joined[part, :, at] for part in parts}
        return cls(layout, np.concatenate(times), np.repeat(ids, list(map(len, times))), columns)

    def frame(self) -> pd.DataFrame:
        """A data frame, whose dates are dates."""
        frame = self._frame()
        layout = self.layout
        for heading in [*layout.stamps, *layout.id_columns]:
            spelling = layout.stamps.get(heading, "")
            if len(dates.order_of(spelling)) > 1:
                frame[heading] = dates.as_dates(self.times, layout.utc_offset)
            elif (
                frame[heading]
                .str.fullmatch(r"-?(0|[1-9]\d*)([.,]\d+)?" if spelling else r"0|-?[1-9]\d{0,17}")
                .all()
            ):
                frame[heading] = pd.to_numeric(frame[heading].str.replace(",", "."))
        return frame

    def csv(self) -> bytes:
        """A CSV file, whose dates are spelled as the data's are."""
        frame = self._frame()
        for heading in frame.select_dtypes(exclude=["number", "bool"]):
            frame[heading] = frame[heading].map({cell: as_text(cell) for cell in frame[heading].unique()})
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerow(map(as_text, frame))
        frame.to_csv(text, index=False, header=False, lineterminator="\n")
        return text.getvalue().encode()

    def _frame(self) -> pd.DataFrame:
        layout = self.layout
        by_name = {column.name: column for column in layout.columns}
        columns: list[tuple[str, Any]] = []
        if not layout.stamps:
            columns.append((unused_heading("step", layout), self.times.astype(np.int64)))
        for heading in layout.headings:
            if heading in layout.stamps:
                columns.append((heading, dates.spelled(self.times, layout.stamps[heading])))
            elif heading in layout.id_columns:
                names, rows = np.unique(self.ids, return_inverse=True)
                columns.append((heading, np.array([layout.ids_of(name)[heading] for name in names])[rows]))
            else:
                columns += [
                    (
                        name if name == heading else unused_heading(name, layout),
                        by_name[heading].typed(values),
                    )
                    for name, values in self.columns[heading].items()
                ]
        if self.numbers is not None:
            columns.append((unused_heading("sample", layout), self.numbers))
        return pd.DataFrame(dict(columns))


def unused_heading(wanted: str, layout: Layout) -> str:
    return unused_heading(f"{wanted}_", layout) if wanted in layout.headings else wanted


def axis_of(layout: Layout, times: Times) -> NDArray[Any]:
    """Times as a plot shows them."""
    return dates.as_dates(times).to_numpy() if layout.clock.is_dated else times
