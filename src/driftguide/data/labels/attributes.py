"""Several facts about each image, each a class or a number, read from the columns that the user names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, model_validator

from driftguide.data.files.numbers import as_number, decimal_mark
from driftguide.data.files.tables import MISSING, Cells, counts_up
from driftguide.data.labels.classes import YES_OR_NO, labels_in_cells, missing_marks, number_classes
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing
from driftguide.support.records import Record

NO_YES = ["no", "yes"]
TRUTH = YES_OR_NO | {"-1": False}
# In a column of numbers these cannot be the name of a class.
_NO_NUMBER = MISSING | {"none", "-"}
_MAX_FINDINGS = 100
_FEW_VALUES = 20


class Range(Record):
    mean: float
    deviation: PositiveFloat
    low: float
    high: float


class Attribute(Record):
    """One fact about each image: a class, a number, or a finding that is there or not."""

    name: str
    classes: list[str] | None = None
    range: Range | None = None
    """The spread of a number, in the data's units."""
    column: str | None = None
    """The column that lists this finding among others, as in `spot|crack`."""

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
        """The number of a classifier's outputs: a logit for each class, or a mean and a log-variance."""
        return len(self.classes) if self.classes else 2

    def facts(self, score: float | None = None) -> dict[str, Any]:
        measured = {} if score is None else {"error" if self.range else "accuracy": score}
        return self.model_dump(exclude_none=True) | measured

    def __str__(self) -> str:
        if self.range:
            return f"{self.name} ({self.range.low:g} to {self.range.high:g})"
        return f"{self.name} ({listing(self.classes or [], 10)})"


def named_classes(attributes: Sequence[Attribute]) -> list[str]:
    """The classes of the first attribute, unless they are only no and yes."""
    return [] if not attributes or attributes[0].is_yes_or_no else attributes[0].classes or []


def output_slices(attributes: Sequence[Attribute]) -> list[slice]:
    ends = np.cumsum([attribute.outputs for attribute in attributes]).tolist()
    return [slice(end - attribute.outputs, end) for attribute, end in zip(attributes, ends, strict=True)]


def joins_findings(cells: Cells) -> bool:
    """Whether the cells list several findings each, with bars between them."""
    return any("|" in cell for cell in set(cells) if cell)


def read_attributes(
    columns: Mapping[str, Cells], numeric: Sequence[str], case_sensitive: bool, decimal: str | None = None
) -> tuple[list[Attribute], NDArray[np.float64]]:
    """The attributes, and an images × attributes array of class indices or numbers, NaN where missing.

    The first attribute with named classes comes first, and gives the set's `classes`.
    """
    found: list[tuple[Attribute, NDArray[Any]]] = []
    for name, cells in columns.items():
        texts = [(cell or "").strip() for cell in cells]
        if name in numeric:
            found.append(_number(name, texts, decimal))
        elif joins_findings(texts):
            found += _findings(name, texts)
        else:
            found.append(_classes(name, texts, case_sensitive))
    names = [fold(attribute.name) for attribute, _ in found]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"'{repeated[0]}' names two attributes. Rename one, or drop it from `label_column`.")
    first = next((one for one in found if named_classes([one[0]])), found[0])
    attributes, values = zip(first, *(one for one in found if one is not first), strict=True)
    return list(attributes), np.stack(values, 1)


def check_not_continuous(column: str | None, counts: dict[str, int]) -> None:
    """Refuse, or warn of, classes that look like measurements. `counts` gives the size of each class."""
    numbers = sorted(number for name in counts if (number := as_number(name)) is not None)
    if len(numbers) < len(counts):
        return
    remedy = f"Give `numeric` {column or 'COLUMN'} to steer towards a number"
    fractions = not all(map(float.is_integer, numbers))
    if len(counts) > _FEW_VALUES and (fractions or 3 * len(counts) > sum(counts.values())):
        raise InputError(
            f"The labels are {len(counts):,} different numbers, such as {listing(list(counts), 3)}, "
            f"which look like measurements and not classes. {remedy}, or give the classes names."
        )
    is_numbering = counts_up(numbers)
    if fractions or (len(counts) > _FEW_VALUES and not is_numbering):
        log.warning(f"The {len(counts):,} numbers among the labels become classes with no order. {remedy}.")


def _number(name: str, cells: Sequence[str], decimal: str | None) -> tuple[Attribute, NDArray[Any]]:
    decimal = decimal or decimal_mark(f"the column {name}", cells)
    parsed = {
        cell: np.nan if fold(cell) in _NO_NUMBER else as_number(cell, decimal)
        for cell in dict.fromkeys(cells)
    }
    if bad := [cell for cell, number in parsed.items() if number is None or np.isinf(number)]:
        raise InputError(f"The column {name} holds '{bad[0][:40]}', which is no number. Correct or empty it.")
    values = np.array([parsed[cell] for cell in cells], dtype=np.float64)
    known = values[~np.isnan(values)]
    if len(np.unique(known)) < 2:
        raise InputError(f"The column {name} has under two different numbers, so there is nothing to learn.")
    spread = Range(mean=known.mean(), deviation=known.std(), low=known.min(), high=known.max())
    return Attribute(name=name, range=spread), values


def _classes(column: str, cells: Sequence[str], case_sensitive: bool) -> tuple[Attribute, NDArray[Any]]:
    names = labels_in_cells(cells)
    if {TRUTH.get(fold(name)) for name in set(names) if name} == {False, True}:
        values = [TRUTH[fold(name)] if name else np.nan for name in names]
        return Attribute(name=column, classes=NO_YES), np.array(values, dtype=np.float64)
    classes, labels = number_classes(names, [], case_sensitive)
    if len(classes) < 2:
        raise InputError(f"The column {column} has under two classes, so there is nothing to learn.")
    check_not_continuous(column, dict(zip(classes, np.bincount(labels[labels >= 0]).tolist(), strict=True)))
    return Attribute(name=column, classes=classes), np.where(labels < 0, np.nan, labels)


def _findings(column: str, cells: Sequence[str]) -> Iterator[tuple[Attribute, NDArray[Any]]]:
    """An attribute of no or yes for each finding. An empty cell leaves them all unknown."""
    marks = missing_marks(cells)
    listed = {cell: list(filter(None, re.split(r"\s*\|\s*", cell))) for cell in set(cells) - marks}
    spellings = {fold(name): name for cell in sorted(listed, reverse=True) for name in listed[cell]}
    if len(spellings) > _MAX_FINDINGS:
        raise InputError(
            f"The column {column} has {len(spellings):,} findings, past the limit of {_MAX_FINDINGS}."
        )
    for key, name in sorted(spellings.items()):
        present = {cell: float(key in map(fold, names)) for cell, names in listed.items()}
        values = np.array([present.get(cell, np.nan) for cell in cells])
        yield Attribute(name=name, classes=NO_YES, column=column), values
