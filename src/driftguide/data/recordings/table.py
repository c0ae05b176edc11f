"""A table read as recordings: which columns it has, and each recording's values at even steps."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from driftguide import options
from driftguide.data.files.numbers import decimal_mark
from driftguide.data.recordings import dates
from driftguide.data.recordings.cells import column_of, values_of
from driftguide.data.recordings.clock import Clock, Places
from driftguide.data.recordings.columns import Category, Sensor, Values
from driftguide.data.recordings.layout import Layout, Recording
from driftguide.data.recordings.sheets import MAX_CELLS, Sheet, Tabular, read_sheet
from driftguide.data.recordings.stamps import Stamps, find_stamps, id_column
from driftguide.results import Facts
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, listing

_STEP_TOLERANCE = 0.1


@dataclass(frozen=True)
class Table:
    sheet: Sheet
    layout: Layout
    """The columns under this table's own headings, and with its own spelling of dates."""
    decimal: str
    recordings: list[Recording]
    times: pd.Series
    """The time of each row, by its number."""
    steps: dict[str, pd.Series]
    """For each recording, the step of each of its rows."""

    def __str__(self) -> str:
        layout = self.layout
        steps = sum(len(one.times) for one in self.recordings)
        what = (
            f"{len(self.recordings):,} recordings, by {layout.id_column},"
            if layout.id_column
            else "a recording"
        )
        timed_by = f"by {listing(list(layout.stamps))}" if layout.stamps else "a row each"
        kinds = {"Sensors": Sensor, "Attributes": Category}
        names = {
            title: [one.name for one in layout.columns if isinstance(one, kind)]
            for title, kind in kinds.items()
        }
        columns = "".join(f" {title}: {listing(own, 12)}." for title, own in names.items() if own)
        length = f" of {layout.clock}" if layout.stamps else ""
        return f"{what} with {steps:,} steps{length}, {timed_by}.{columns}"

    def facts(self) -> Facts:
        steps = sum(len(one.times) for one in self.recordings)
        gaps = sum(int(np.isnan(one.values).sum()) for one in self.recordings)
        return {
            "kind": "data",
            "recordings": len(self.recordings),
            "steps": steps,
            "gaps": gaps,
            **self.layout.facts(),
        }


def read_table(source: Tabular, asked: options.RecordingReading, like: Layout | None = None) -> Table:
    """Read a table, either to learn its layout or with the columns of the layout `like`."""
    sheet = read_sheet(source)
    if sheet.cells.empty:
        raise InputError(f"{sheet.title} has no rows. Give a table with a row for each time.")
    asked = _named_by(like, sheet) | asked if like else asked
    stamps = find_stamps(sheet, asked, like.date_order if like else None)
    ids_heading = id_column(sheet, stamps, asked.get("id_column"))
    cells = sheet.cells.loc[stamps.times.index]
    ids = cells[ids_heading] if ids_heading else pd.Series("", cells.index)
    if not stamps.spellings:
        stamps = stamps._replace(times=ids.groupby(ids).cumcount().astype(np.float64))
    cells = cells.drop(columns=[*stamps.spellings, *filter(None, [ids_heading])])
    decimal = _decimal(sheet, cells, asked.get("decimal"))
    columns = _matched(sheet.title, cells, like) if like else list(_learned(sheet.title, cells, decimal))
    own_times = [times.to_numpy() for _, times in stamps.times.groupby(ids, sort=False)]
    kept = {*stamps.spellings, ids_heading, *(column.name for column in columns)}
    layout = Layout(
        headings=[heading for heading in sheet.cells if heading in kept],
        clock=_clock(sheet.title, Clock.of(own_times, dated=stamps.is_dated), stamps, like),
        stamps=stamps.spellings,
        date_order=dates.order_of(next(iter(stamps.spellings.values()), "")),
        utc_offset=stamps.utc_offset,
        id_column=ids_heading,
        columns=columns,
    )
    if not any(isinstance(column, Sensor) for column in columns):
        raise InputError(
            f"{sheet.title} has no column of numbers beside its time. Give it at least one sensor."
        )
    values = np.stack([values_of(sheet.title, column, cells[column.name], decimal) for column in columns], 1)
    placed = list(_on_even_steps(sheet.title, layout.clock, stamps.times, ids, values))
    steps = {one.name: own for one, own in placed}
    return Table(sheet, layout, decimal, [one for one, _ in placed], stamps.times, steps)


def _named_by(layout: Layout, sheet: Sheet) -> options.RecordingReading:
    """The columns of time and of ids that a model knows, if the sheet has them."""
    named: options.RecordingReading = {}
    headings = list(sheet.cells)
    if (time := next(iter(layout.stamps), None)) and find_name(time, headings) is not None:
        named["time_column"] = time
    if layout.id_column and find_name(layout.id_column, headings) is not None:
        named["id_column"] = layout.id_column
    return named


def _decimal(sheet: Sheet, cells: pd.DataFrame, asked: str | None) -> str:
    if asked:
        return {"point": ".", "comma": ","}[asked]
    distinct = (
        column[column.str.fullmatch(r"[-+−\d.,eE '’]+")].unique()[:1000] for _, column in cells.items()
    )
    return decimal_mark(sheet.title, [cell for column in distinct for cell in column], sheet.separator)


def _learned(title: str, cells: pd.DataFrame, decimal: str) -> Iterator[Sensor | Category]:
    skipped = []
    for heading, own in cells.items():
        name = str(heading)
        numbers_the_rows = (
            re.fullmatch(r"(?i)1|unnamed: 0|id|no|index|instant", name)
            and own.is_unique
            and own.str.isdecimal().all()
        )
        if not numbers_the_rows and (column := column_of(title, name, own, decimal)):
            yield column
        elif own.any() or not name.isdecimal():
            skipped.append(name)
    if skipped:
        log.warning(
            f"Left out the columns of {title} that are empty, number the rows or hold free text: "
            f"{listing(skipped)}."
        )


def _matched(title: str, cells: pd.DataFrame, like: Layout) -> list[Sensor | Category]:
    headings = list(cells)
    places = [find_name(name, headings) for name in like.names]
    if missing := [name for name, at in zip(like.names, places, strict=True) if at is None]:
        raise InputError(f"{title} lacks the model's columns {listing(missing)}. Add them, empty if need be.")
    return [
        one.model_copy(update={"name": headings[at or 0]})
        for one, at in zip(like.columns, places, strict=True)
    ]


def _clock(title: str, own: Clock | None, stamps: Stamps, like: Layout | None) -> Clock:
    if like is None:
        if own is None:
            raise InputError(
                f"Time does not move on in {title}. Give a row for each time, or another `time_column`."
            )
        return own
    clock = like.clock
    if clock.is_dated != stamps.is_dated:
        known = "dates" if clock.is_dated else "numbered steps"
        raise InputError(
            f"The model learned from {known}, and {title} has none. Add them, or give `time_column`."
        )
    are_days = own and {own.unit, clock.unit} == {"second", "weekday"} and own.step * clock.step == 86400
    if own and not are_days and abs(own.duration / clock.duration - 1) > _STEP_TOLERANCE:
        raise InputError(
            f"{title} has steps of {own}, and the model knows steps of {clock}. Resample the table."
        )
    return clock


def _on_even_steps(
    title: str, clock: Clock, times: pd.Series, ids: pd.Series, values: Values
) -> Iterator[tuple[Recording, pd.Series]]:
    """Each recording, with the step of each of its rows. Of rows that share a step, the first value holds."""
    all_times = times.to_numpy()
    steps = repeated = 0
    for name, rows in ids.groupby(ids, sort=False).indices.items():
        # The last time is the one that a forecast continues.
        origin = all_times[rows].max()
        places: Places = clock.places(origin, all_times[rows])
        count = 1 - int(places.min())
        steps += count
        if steps * values.shape[1] > MAX_CELLS:
            raise _too_sparse(title, clock, times.iloc[rows])
        even = np.full((count, values.shape[1]), np.nan)
        given_rows, given_columns = np.nonzero(~np.isnan(values[rows]))
        even[places[given_rows][::-1] + count - 1, given_columns[::-1]] = values[rows][
            given_rows, given_columns
        ][::-1]
        repeated += len(places) - len(np.unique(places))
        steps_of_rows = pd.Series(places + count - 1, times.index[rows])
        yield Recording(str(name), clock.times(origin, np.arange(1 - count, 1)), even), steps_of_rows
    if missing := steps - len(times) + repeated:
        log.info(f"In {title}, {missing:,} of {steps:,} steps have no row, and count as gaps.")
    if repeated:
        log.info(f"In {title}, {repeated:,} rows repeat a time, as at a clock change. The first row holds.")


def _too_sparse(title: str, clock: Clock, times: pd.Series) -> InputError:
    row = times.sort_values().diff().idxmax()
    return InputError(
        f"In steps of {clock}, {title} is past the limit of {MAX_CELLS:,} cells. Its longest pause ends at "
        f"row {row}. Correct that time, or resample the table."
    )
