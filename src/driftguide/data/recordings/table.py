"""A table read as recordings: which columns it has, and each recording's values at even steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from driftguide import options
from driftguide.data.files.numbers import decimal_mark, evident_mark
from driftguide.data.recordings.cells import UNIT_SIGNS, learned_columns, values_of
from driftguide.data.recordings.clock import DAY, Clock
from driftguide.data.recordings.columns import Category, Sensor
from driftguide.data.recordings.dates import as_dates
from driftguide.data.recordings.ids import id_columns
from driftguide.data.recordings.layout import ID_JOINT, Layout, Recording
from driftguide.data.recordings.placing import on_even_steps
from driftguide.data.recordings.sheet_files import Tabular, read_sheet
from driftguide.data.recordings.sheets import Sheet
from driftguide.data.recordings.stamps import Stamps, read_stamps
from driftguide.data.recordings.time_columns import time_column
from driftguide.results import Facts
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, listing

_STEP_TOLERANCE = 0.1


@dataclass(frozen=True)
class Table:
    sheet: Sheet
    layout: Layout
    """The columns under this table's own headings, and with its own spelling of dates."""
    recordings: list[Recording]
    times: pd.Series
    """The time of each row, by its number."""
    steps: dict[str, pd.Series]
    """For each recording, the step of each of its rows."""

    def __str__(self) -> str:
        layout = self.layout
        steps = sum(len(one.times) for one in self.recordings)
        what = (
            f"{len(self.recordings):,} recordings, by {listing(layout.id_columns)},"
            if layout.id_columns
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
    title = sheet.title
    if sheet.cells.empty:
        raise InputError(f"{title} has no rows. Give a table with a row for each time.")
    stamps = _stamps(sheet, asked, like)
    cells = sheet.cells.loc[stamps.times.index].drop(columns=list(stamps.spellings))
    id_headings = _id_headings(title, cells, stamps.times, asked.get("id_column"), like)
    ids = _ids(title, cells[id_headings])
    if not stamps.spellings:
        stamps = stamps._replace(times=ids.groupby(ids).cumcount().astype(np.float64))
    cells = cells.drop(columns=id_headings)
    decimal = _decimal(sheet, cells, asked.get("decimal"), like)
    columns = (
        _matched(title, cells, like)
        if like
        else learned_columns(title, cells, decimal, dated=stamps.is_dated)
    )
    own_times = [times.to_numpy() for _, times in stamps.times.groupby(ids, sort=False)]
    kept = {*stamps.spellings, *id_headings, *(column.name for column in columns)}
    layout = Layout(
        headings=[heading for heading in sheet.cells if heading in kept],
        clock=_clock(title, Clock.of(own_times, dated=stamps.is_dated), stamps, like),
        stamps=stamps.spellings,
        date_order=stamps.order,
        utc_offset=stamps.utc_offset,
        id_columns=id_headings,
        decimal=decimal,
        columns=columns,
    )
    values = np.stack([values_of(title, column, cells[column.name], decimal) for column in columns], 1)
    placed = list(on_even_steps(title, layout.clock, stamps.times, ids, values))
    return Table(
        sheet, layout, [one for one, _ in placed], stamps.times, {one.name: own for one, own in placed}
    )


def _stamps(sheet: Sheet, asked: options.RecordingReading, like: Layout | None) -> Stamps:
    """The time of each row. Without a column for it, rows are steps."""
    # A column that a model learned as a sensor stays one, whatever it looks like here.
    cells = sheet.cells.drop(columns=_found(like.names if like else [], sheet.cells))
    named = asked.get("time_column")
    known = (
        [_named(sheet.title, cells, named, "time_column")]
        if named
        else _found(list(like.stamps)[:1] if like else [], cells)
    )
    heading = known[0] if known else time_column(cells)
    if heading is None:
        return Stamps(pd.Series(np.arange(len(cells), dtype=np.float64), cells.index), {}, is_dated=False)
    stamps = read_stamps(
        sheet.title, cells, heading, asked.get("date_order"), like.date_order if like else None
    )
    return stamps.at_offset(like.utc_offset) if like else stamps


def _found(names: Sequence[str], cells: pd.DataFrame) -> list[str]:
    """The headings of those names that the cells have."""
    headings = list(cells)
    return [headings[at] for name in names if (at := find_name(name, headings)) is not None]


def _named(title: str, cells: pd.DataFrame, name: str, option: str) -> str:
    if not (found := _found([name], cells)):
        raise InputError(f"{title} has no column '{name}' for `{option}`. It has: {listing(list(cells))}.")
    return found[0]


def _id_headings(
    title: str, cells: pd.DataFrame, times: pd.Series, named: str | Sequence[str] | None, like: Layout | None
) -> list[str]:
    if named:
        return [
            _named(title, cells, name, "id_column") for name in ([named] if isinstance(named, str) else named)
        ]
    if like is None:
        return id_columns(title, cells, times)
    known = _found(like.id_columns, cells)
    return known or id_columns(title, cells.drop(columns=_found(like.names, cells)), times)


def _ids(title: str, cells: pd.DataFrame) -> pd.Series:
    for heading, own in cells.items():
        if not own.all():
            raise InputError(
                f"{title}, row {(own == '').idxmax()}: {heading} is empty or reads as a gap, as NA does. "
                "Give that row's recording a name."
            )
    first, *others = [own for _, own in cells.items()] or [pd.Series("", cells.index)]
    return first.str.cat(others, ID_JOINT) if others else first


def _decimal(sheet: Sheet, cells: pd.DataFrame, asked: str | None, like: Layout | None) -> str:
    if asked:
        return {"point": ".", "comma": ","}[asked]
    bare = (own.drop_duplicates().iloc[:1000].str.strip(UNIT_SIGNS) for _, own in cells.items())
    distinct = (own[own.str.fullmatch(r"[-+−\d.,eE '’]+")] for own in bare)
    numbers = [cell for own in distinct for cell in own]
    return evident_mark(numbers) or (
        like.decimal if like else decimal_mark(sheet.title, numbers, sheet.separator)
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
    if clock.unit == "weekday" and own and own.duration == DAY:
        # A short table cannot show that it has no weekends.
        own = clock if (as_dates(stamps.times.to_numpy()).dayofweek < 5).all() else own
    are_days = own and own.unit == "weekday" and clock.duration == DAY
    if own and not are_days and abs(own.duration / clock.duration - 1) > _STEP_TOLERANCE:
        raise InputError(
            f"{title} has steps of {own}, and the model knows steps of {clock}. Resample the table."
        )
    return clock
