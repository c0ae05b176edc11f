"""Several facts about each image, each a class or a number, read from the columns that the user names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, model_validator

from driftguide.data.files.tables import Cells, as_number, whole_number
from driftguide.data.labels.classes import missing_marks, number_classes
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing
from driftguide.support.records import Record

NO_YES = ["no", "yes"]
TRUTH = {
    **dict.fromkeys(("yes", "y", "true", "t", "1"), True),
    **dict.fromkeys(("no", "n", "false", "f", "0", "-1"), False),
}
_NO_NUMBER = {"", "na", "nan", "n/a", "#n/a", "<na>", "null", "none", "?", "-"}
_MAX_FINDINGS = 100
_FEW_VALUES = 20


class Range(Record):
    mean: float
    deviation: PositiveFloat
    low: float
    high: float


class Attribute(Record):
    name: str
    classes: list[str] | None = None
    range: Range | None = None
    """Of a number, in the data's units."""
    column: str | None = None
    """Of a finding: the column in which it stands among others."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.range is None) == (self.classes is None):
            raise ValueError("an attribute has either classes or a range")
        return self

    @property
    def is_yes_or_no(self) -> bool:
        return self.classes == NO_YES

    @property
    def outputs(self) -> int:
        """A logit for each class, or a number's mean and log-variance."""
        return len(self.classes) if self.classes else 2

    def facts(self, score: float | None = None) -> dict[str, Any]:
        measured = {} if score is None else {"error" if self.range else "accuracy": score}
        return self.model_dump(exclude_none=True) | measured

    def __str__(self) -> str:
        values = (
            f"{self.range.low:g} to {self.range.high:g}" if self.range else listing(self.classes or [], 10)
        )
        return f"{self.name} ({values})"


class Attributes(NamedTuple):
    described: list[Attribute]
    """The first one that has classes of its own names is at the front. It is the set's `classes`."""
    values: NDArray[np.float64]
    """Images × attributes: a class's place, or the number. NaN is a missing cell."""


def named_classes(attributes: Sequence[Attribute]) -> list[str]:
    """Those that `classes` asks for."""
    return [] if not attributes or attributes[0].is_yes_or_no else attributes[0].classes or []


def output_slices(attributes: Sequence[Attribute]) -> list[slice]:
    ends = np.cumsum([attribute.outputs for attribute in attributes]).tolist()
    return [slice(end - attribute.outputs, end) for attribute, end in zip(attributes, ends, strict=True)]


def joins_findings(cells: Cells) -> bool:
    return any("|" in cell for cell in set(cells) if cell)


def read_attributes(columns: Mapping[str, Cells], numeric: Sequence[str], case_sensitive: bool) -> Attributes:
    found: list[tuple[Attribute, NDArray[Any]]] = []
    for name, cells in columns.items():
        texts = [(cell or "").strip() for cell in cells]
        if name in numeric:
            found.append(_number(name, texts))
        elif joins_findings(texts):
            found += _findings(name, texts)
        else:
            found.append(_classes(name, texts, case_sensitive))
    names = [fold(attribute.name) for attribute, _ in found]
    for name in {name for name in names if names.count(name) > 1}:
        raise InputError(f"'{name}' names two attributes. Rename one, or drop it from `label_column`.")
    first = next((one for one in found if named_classes([one[0]])), found[0])
    attributes, values = zip(first, *(one for one in found if one is not first), strict=True)
    return Attributes(list(attributes), np.stack(values, 1))


def check_not_continuous(column: str | None, counts: dict[str, int]) -> None:
    """`counts` are those of the classes that a column would give."""
    numbers = [as_number(name) for name in counts]
    if not numbers or None in numbers:
        return
    remedy = f"Give `numeric` {column or 'COLUMN'} to steer towards a number"
    fractions = any(not float(number or 0).is_integer() for number in numbers)
    if len(counts) > _FEW_VALUES and (fractions or 3 * len(counts) > sum(counts.values())):
        raise InputError(
            f"The labels are {len(counts):,} different numbers, such as {listing(list(counts), 3)}, which "
            "look "
            f"like measurements and not classes. {remedy}, or give the classes names."
        )
    is_numbering = sorted(numbers) in ([*range(start, start + len(counts))] for start in (0, 1))  # type: ignore[type-var]
    if fractions or (len(counts) > _FEW_VALUES and not is_numbering):
        log.warning(f"The {len(counts):,} numbers among the labels become classes with no order. {remedy}.")


def _number(name: str, cells: Sequence[str]) -> tuple[Attribute, NDArray[Any]]:
    parsed = {cell: np.nan if fold(cell) in _NO_NUMBER else as_number(cell) for cell in dict.fromkeys(cells)}
    for cell in (cell for cell, number in parsed.items() if number is None or np.isinf(number)):
        raise InputError(f"The column {name} holds '{cell[:40]}', which is no number. Correct or empty it.")
    values = np.array([parsed[cell] for cell in cells], dtype=np.float64)
    known = values[~np.isnan(values)]
    if len(np.unique(known)) < 2:
        raise InputError(f"The column {name} has under two different numbers, so there is nothing to learn.")
    spread = Range(mean=known.mean(), deviation=known.std(), low=known.min(), high=known.max())
    return Attribute(name=name, range=spread), values


def _classes(name: str, cells: Sequence[str], case_sensitive: bool) -> tuple[Attribute, NDArray[Any]]:
    cells = list(map(whole_number, cells))
    marks = missing_marks(cells)
    words = {fold(cell) for cell in set(cells) - marks}
    if words <= TRUTH.keys() and {TRUTH[word] for word in words} == {False, True}:
        values = [np.nan if cell in marks else TRUTH[fold(cell)] for cell in cells]
        return Attribute(name=name, classes=NO_YES), np.array(values, dtype=np.float64)
    classes, labels = number_classes([None if cell in marks else cell for cell in cells], [], case_sensitive)
    if len(classes) < 2:
        raise InputError(f"The column {name} has under two classes, so there is nothing to learn.")
    check_not_continuous(name, dict(zip(classes, np.bincount(labels[labels >= 0]).tolist(), strict=True)))
    return Attribute(name=name, classes=classes), np.where(labels < 0, np.nan, labels)


def _findings(column: str, cells: Sequence[str]) -> Iterator[tuple[Attribute, NDArray[Any]]]:
    """Each is there or not, in every image whose cell is filled."""
    marks = missing_marks(cells)
    listed = {cell: list(filter(None, re.split(r"\s*\|\s*", cell))) for cell in set(cells) - marks}
    spellings = {fold(name): name for cell in sorted(listed, reverse=True) for name in listed[cell]}
    if len(spellings) > _MAX_FINDINGS:
        raise InputError(
            f"The column {column} has {len(spellings):,} findings, past the limit of {_MAX_FINDINGS}."
        )
    for key, name in sorted(spellings.items()):
        present = {cell: float(key in map(fold, names)) for cell, names in listed.items()}
        yield (
            Attribute(name=name, classes=NO_YES, column=column),
            np.array([present.get(cell, np.nan) for cell in cells]),
        )
