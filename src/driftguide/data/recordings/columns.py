"""A recording's columns: sensors and attributes, with the values that each can take."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import Field

from driftguide.data.files.numbers import as_number
from driftguide.data.files.tables import whole_number
from driftguide.data.labels.attributes import TRUTH
from driftguide.support.names import fold
from driftguide.support.records import Record

Values = NDArray[np.float64]
"""Readings, or the numbers of classes, with NaN for a gap."""

_MAX_DECIMALS = 10
_FLOAT32_DIGITS = 7
_MAX_SEEN_VALUES = 4096
_NEIGHBOURS = 5
_ODD_SHARE = 0.1
# A sensor is coarse if hardly any of its readings stands alone.
_MOST_UNREPEATED = 0.05
_LEAST_SHARE_AT_A_LIMIT = 0.02


class Sensor(Record):
    kind: Literal["sensor"] = "sensor"
    name: str
    seen: list[float]
    """The values of a coarse sensor, or else only the least and the greatest."""
    resolution: float
    """The distance between neighbouring values, or 0 if that is uneven."""
    decimals: int
    floor: float | None = None
    ceiling: float | None = None
    margins: tuple[float, float] = (0, 0)
    """How far beyond the floor and the ceiling the model places readings that rest there, as rain at 0 does.

    Its small errors then still round to the limit exactly.
    """

    @classmethod
    def of(cls, name: str, values: Values) -> Self:
        values = values[~np.isnan(values)]
        distinct, counts = np.unique(values, return_counts=True)
        decimals = _decimals(distinct)
        is_coarse = len(distinct) <= _MAX_SEEN_VALUES and (counts == 1).sum() <= _MOST_UNREPEATED * len(
            values
        )
        rests_low, rests_high = _rests_at_first(counts), _rests_at_first(counts[::-1])
        is_share = distinct[0] >= 0 and distinct[-1] in (1, 100) and counts[-1] > 1
        margin = float(values.std()) / 4
        usual = distinct[~_is_odd(counts)]
        return cls(
            name=name,
            seen=(usual if is_coarse else distinct[[0, -1]]).tolist(),
            resolution=_even_step(usual) if is_coarse else _common_step(distinct, decimals),
            decimals=decimals,
            floor=distinct[0] if rests_low else 0 if distinct[0] >= 0 else None,
            ceiling=distinct[-1] if rests_high or is_share else None,
            margins=(margin * rests_low, margin * rests_high),
        )

    @property
    def width(self) -> int:
        return 1

    @property
    def classes(self) -> list[str]:
        return []

    @property
    def is_flat(self) -> bool:
        return self.seen[0] == self.seen[-1]

    def encoded(self, values: Values) -> Values:
        below, above = self.margins
        return (values - below * (values == self.floor) + above * (values == self.ceiling))[..., None]

    def decoded(self, channels: Values) -> Values:
        """The nearest values that the sensor can give."""
        values = channels[..., 0].clip(*self.limits)
        seen = np.array(self.seen)
        midpoints = (seen[1:] + seen[:-1]) / 2
        nearest = seen[np.searchsorted(midpoints, values)]
        if not self.resolution:
            return np.where((seen[0] <= values) & (values <= seen[-1]), nearest, values.round(self.decimals))
        steps = np.rint((values - nearest) / self.resolution)
        stepped = (nearest + steps * self.resolution).round(self.decimals).clip(*self.limits)
        nearest = seen[np.searchsorted(midpoints, stepped)]
        return (
            np.where(abs(stepped - nearest) < self.resolution / 2, nearest, stepped) + 0.0
        )  # The sum turns −0 into 0.

    @property
    def limits(self) -> tuple[float, float]:
        return (
            -math.inf if self.floor is None else self.floor,
            math.inf if self.ceiling is None else self.ceiling,
        )

    def typed(self, values: Values) -> NDArray[np.generic]:
        is_whole = not self.decimals and not (values % 1).any() and abs(values).max(initial=0) < 2**63
        return values.astype(np.int64) if is_whole else values

    def written(self, values: Values, decimal: str) -> list[str]:
        """Values as cells. One that has more digits than the rest, as a float32 has, keeps them."""
        return [
            (f"{value:.{self.decimals}f}" if round(value, self.decimals) == value else repr(value)).replace(
                ".", decimal
            )
            for value in values.tolist()
        ]


class Category(Record):
    """An attribute: a column of text, or of 0 and 1."""

    kind: Literal["category"] = "category"
    name: str
    classes: list[str]

    @classmethod
    def of(cls, name: str, cells: Iterable[str]) -> Self:
        """The classes, each as the first of its cells spells it. No comes before yes."""
        spellings: dict[str, str] = {}
        for cell in cells:
            spellings.setdefault(_key(cell), cell)
        return cls(name=name, classes=sorted(spellings.values(), key=_key))

    @property
    def width(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    @property
    def is_flat(self) -> bool:
        return len(self.classes) == 1

    @property
    def is_yes_or_no(self) -> bool:
        return list(map(_key, self.classes)) == ["0", "1"]

    def numbers(self, cells: Iterable[str]) -> Values:
        """The number of each cell's class, or NaN if it has none of them."""
        known = {_key(name): number for number, name in enumerate(self.classes)}
        return np.array([known.get(_key(cell), np.nan) for cell in cells], np.float64)

    def encoded(self, values: Values) -> Values:
        is_class = values[..., None] == np.arange(len(self.classes))[-self.width :]
        return np.where(np.isnan(values)[..., None], np.nan, 2.0 * is_class - 1)

    def decoded(self, channels: Values) -> Values:
        return (channels[..., 0] > 0 if len(self.classes) == 2 else channels.argmax(-1)).astype(np.float64)

    def typed(self, values: Values) -> NDArray[np.generic]:
        typed = np.array(self.classes, object)
        if self.is_yes_or_no and as_number(self.classes[0]) is not None:
            typed = np.array([0, 1])
        elif self.classes == ["False", "True"]:
            typed = np.array([False, True])
        return typed[values.astype(np.int64)]

    def written(self, values: Values, decimal: str) -> list[str]:
        return [self.classes[int(value)] for value in values]


Column = Annotated[Sensor | Category, Field(discriminator="kind")]


def _key(cell: str) -> str:
    word = fold(whole_number(cell))
    return str(int(TRUTH[word])) if word in TRUTH else word


def _decimals(distinct: Values) -> int:
    """The decimal places that the values have, within what float32 can tell apart."""
    was_float32 = np.allclose(distinct.astype(np.float32), distinct, 1e-14, 0) and len(distinct) > 1
    tolerance = 1e-7 if was_float32 and abs(distinct).max() < 2**16 else 1e-14
    exact = (
        places
        for places in range(_MAX_DECIMALS)
        if np.allclose(distinct.round(places), distinct, tolerance, 0)
    )
    spread = np.ptp(distinct) or abs(distinct[0]) or 1
    return next(exact, max(1, _FLOAT32_DIGITS - math.ceil(math.log10(spread))))


def _rests_at_first(counts: NDArray[np.int64]) -> bool:
    if len(counts) == 1:
        return True
    return bool(counts[0] >= max(5, _LEAST_SHARE_AT_A_LIMIT * counts.sum(), 2 * counts[1]))


def _is_odd(counts: NDArray[np.int64]) -> NDArray[np.bool]:
    """Whether each value is far rarer than some on either side. Rounding to it would make it common."""
    nearby = sliding_window_view(np.pad(counts, _NEIGHBOURS), _NEIGHBOURS).max(1)
    return counts < _ODD_SHARE * np.minimum(nearby[: len(counts)], nearby[_NEIGHBOURS + 1 :])


def _even_step(distinct: Values) -> float:
    """The distance between neighbours, if most of them have it."""
    if len(distinct) == 1:
        return 0.0
    distances = np.diff(distinct)
    step = np.quantile(distances, 0.5, method="lower")
    is_step = np.isclose(distances, step, rtol=0.1, atol=0)
    return float(distances[is_step].mean()) if is_step.mean() >= 0.5 and distances.min() > step / 2 else 0.0


def _common_step(distinct: Values, decimals: int) -> float:
    """The greatest step on which all values lie, such as 0.25 or 10."""
    units = np.rint(np.diff(distinct) * 10.0**decimals)
    has_enough = len(units) >= 10 and units.max() < 2**53
    return float(max(1, np.gcd.reduce(units.astype(np.int64))) if has_enough else 1) / 10**decimals
