"""What a user's targets and classes ask of recordings."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, cast

import numpy as np

from driftguide import options
from driftguide.aims.class_names import find_classes
from driftguide.aims.target_names import target_pairs
from driftguide.data.files.numbers import as_number
from driftguide.data.recordings.columns import Category, Sensor
from driftguide.data.recordings.layout import Layout
from driftguide.recordings.statistics import Measure
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, listing

_MEASURED = (
    r"(?P<name>.+)[.:_ ](?P<measure>mean|min|max)",
    r"(?P<measure>mean|min|max)[.:( ](?P<name>.+?)\)?",
)
# A number this far beyond the data, as a share of the data's range, is refused.
_FAR_OUTSIDE = 0.25


class Subject(NamedTuple):
    column: int
    measure: Measure | None
    """None is for an attribute, which has its class at every step."""


@dataclass(frozen=True)
class Targets:
    """The values of each subject take turns over the samples."""

    layout: Layout
    turns: dict[Subject, list[float]] = field(default_factory=dict)
    ids: dict[str, list[str]] = field(default_factory=dict)
    """The recordings to resemble, by the headings of a long table's ids."""

    @classmethod
    def of(cls, layout: Layout, asked: options.Targets, classes: options.Classes = None) -> Self:
        targets = cls(layout)
        for name, value in [*target_pairs(asked or []), *_class_pairs(layout, classes)]:
            if (at := find_name(name, layout.id_columns)) is not None:
                targets.ids.setdefault(layout.id_columns[at], []).append(str(value))
                continue
            subject = _subject(layout, name)
            column = layout.columns[subject.column]
            number = _number(column, value) if isinstance(column, Sensor) else _class(column, value)
            targets.turns.setdefault(subject, []).append(number)
        return targets

    def of_sample(self, index: int) -> dict[Subject, float]:
        return {subject: values[index % len(values)] for subject, values in self.turns.items()}

    @property
    def turn_count(self) -> int:
        return max([1, *map(len, self.ids.values()), *map(len, self.turns.values())])

    def described(self) -> dict[str, list[Any]]:
        described: dict[str, list[Any]] = dict(self.ids)
        for (at, measure), values in self.turns.items():
            column = self.layout.columns[at]
            name = f"{column.name}.{measure}" if measure else column.name
            described[name] = values if measure else column.written(np.array(values), ".")
        return described

    def check_order(self, count: int) -> None:
        """Refuse targets that cannot all hold in one of that many samples."""
        period = math.lcm(*map(len, self.turns.values()))
        for index in range(min(count, period)):
            own = self.of_sample(index)
            for column in {subject.column for subject in own}:
                values = [own[one] for measure in ("min", "mean", "max") if (one := (column, measure)) in own]
                if values != sorted(values):
                    name = self.layout.names[column]
                    raise InputError(
                        f"The targets for {name} cannot all hold: its mean lies between its min and max."
                    )


def _class_pairs(layout: Layout, classes: options.Classes) -> list[tuple[str, str]]:
    """Classes as targets for the first attribute that has them."""
    if classes is None or classes == []:
        return []
    names = [
        str(name)
        for name in (classes if isinstance(classes, Sequence) and not isinstance(classes, str) else [classes])
    ]
    attributes = [column for column in layout.columns if isinstance(column, Category)]
    if not attributes:
        raise InputError("These recordings have no column of classes. Steer a sensor with `targets`.")
    column = next((one for one in attributes if not np.isnan(one.numbers(names)).any()), attributes[0])
    return [(column.name, column.classes[label]) for label in find_classes(names, column.classes)]


def _subject(layout: Layout, text: str) -> Subject:
    matches = filter(None, (re.fullmatch(pattern, text.strip(), re.IGNORECASE) for pattern in _MEASURED))
    for name, measure in [(text, None), *((match["name"], match["measure"].lower()) for match in matches)]:
        if (at := find_name(name, layout.names)) is None:
            continue
        if isinstance(layout.columns[at], Sensor):
            return Subject(at, cast(Measure, measure or "mean"))
        if not measure:
            return Subject(at, None)
    raise InputError(
        f"There is no target '{text}'. Give a column, or a sensor's NAME.min or NAME.max. The columns are: "
        f"{listing(layout.names)}."
    )


def _class(column: Category, value: Any) -> float:
    (number,) = column.numbers([str(value)])
    if np.isnan(number):
        raise InputError(f"{column.name} cannot be '{value}'. Choose from: {listing(column.classes)}.")
    return float(number)


def _number(sensor: Sensor, value: Any) -> float:
    number = as_number(str(value))
    low, high = sensor.seen[0], sensor.seen[-1]
    data = f"The data runs from {low:g} to {high:g}."
    if number is None:
        raise InputError(f"{sensor.name} is a number, and cannot be '{value}'. {data}")
    beyond = max(low - number, number - high)
    floor, ceiling = sensor.limits
    if beyond > _FAR_OUTSIDE * (high - low) or not floor <= number <= ceiling:
        raise InputError(f"{sensor.name}={number:g} is beyond what the model can give. {data}")
    if beyond > 0:
        log.warning(f"{sensor.name}={number:g} is outside what the model has seen. {data}")
    return number
