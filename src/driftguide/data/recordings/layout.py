"""The columns of a table of recordings, and one recording's values."""

from itertools import compress
from typing import NamedTuple

import numpy as np
from pydantic import Field

from driftguide.data.recordings.clock import Clock, Times
from driftguide.data.recordings.columns import Column, Sensor, Values
from driftguide.results import Facts
from driftguide.support.names import listing
from driftguide.support.records import Record

ID_JOINT = " | "


class Layout(Record):
    """The columns of a table of recordings, and its clock."""

    headings: list[str]
    """All columns that results have, in the table's order."""
    clock: Clock
    stamps: dict[str, str]
    """The columns that tell the time, each with its spelling."""
    date_order: str = ""
    utc_offset: float | None = None
    id_columns: list[str] = Field(default_factory=list)
    decimal: str = "."
    columns: list[Column]

    def __str__(self) -> str:
        return f"recordings of {listing(self.names, 10)}, in steps of {self.clock}"

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def channels(self) -> list[slice]:
        """Where each column is among the channels of a model."""
        ends = np.cumsum([column.width for column in self.columns]).tolist()
        return [slice(end - column.width, end) for column, end in zip(self.columns, ends, strict=True)]

    @property
    def sensors(self) -> list[str]:
        return list(compress(self.names, self.is_sensor))

    @property
    def is_sensor(self) -> list[bool]:
        return [isinstance(column, Sensor) for column in self.columns]

    @property
    def sensor_channels(self) -> list[int]:
        return [own.start for own in compress(self.channels, self.is_sensor)]

    def ids_of(self, name: str) -> dict[str, str]:
        """The cells that name a recording, by their headings."""
        return dict(zip(self.id_columns, name.split(ID_JOINT, len(self.id_columns) - 1), strict=False))

    def facts(self) -> Facts:
        return {
            "time": list(self.stamps),
            "step": str(self.clock),
            "id_columns": self.id_columns,
            "sensors": self.sensors,
            "attribute_columns": {column.name: column.classes for column in self.columns if column.classes},
        }

    def extended(self, times: Times, values: Values, steps: int) -> tuple[Times, Values]:
        """A recording's times and values, with that many unknown steps after them."""
        later = self.clock.times(times[-1], np.arange(1, steps + 1))
        return np.append(times, later), np.pad(values, ((0, steps), (0, 0)), constant_values=np.nan)

    def encoded(self, values: Values) -> Values:
        """Values as channels. An attribute is ±1 for each of its classes."""
        return np.concatenate([one.encoded(values[..., at]) for at, one in enumerate(self.columns)], -1)

    def decoded(self, channels: Values) -> Values:
        pairs = zip(self.columns, self.channels, strict=True)
        return np.stack([column.decoded(channels[..., own]) for column, own in pairs], -1)


class Recording(NamedTuple):
    name: str
    """Its ids with `ID_JOINT` between them, or "" in a table without ids."""
    times: Times
    values: Values
    """Steps × columns. A step with no row is all NaN."""

    def part(self, steps: slice) -> "Recording":
        return self._replace(times=self.times[steps], values=self.values[steps])
