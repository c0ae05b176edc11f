"""Split names, label values and class lists, as every format needs them."""

import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftguide.data.files.tables import MISSING, Cells, whole_number
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, fold, listing, name_key

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "testset", "t10k"), "test"),
}
CLASS_WORDS = frozenset({"label", "labels", "class", "classes", "category", "target", "targets"})
LABEL_WORDS = CLASS_WORDS | {"y"}
"""The names of labels where `y` cannot be a coordinate."""
YES_OR_NO = {
    **dict.fromkeys(("yes", "y", "true", "t", "1"), True),
    **dict.fromkeys(("no", "n", "false", "f", "0"), False),
}
# `?` and `Na` may name a class, as in a set of characters or of elements.
_NO_LABEL = MISSING - {"?", "na"} | {"-1"}
_POSSIBLE_CLASSES = {"-1", "na", "null"}


class Labels(NamedTuple):
    values: Cells
    """Each image's class, or None."""
    classes: Sequence[str] = ()
    """The class names in the file's own order, if it lists them."""
    case_sensitive: bool = False
    """Whether the data itself keeps names such as `A` and `a`, or `1.1` and `1.10`, apart."""


def words(name: str) -> list[str]:
    """The words of a name in snake case, camel case or any other, in lower case."""
    return [word.lower() for word in re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+|\d+", name)]


def split_in(name: str) -> str | None:
    """The split that a name such as `x_train`, `val2017` or `Test` speaks of, if it names just one."""
    found = {_SPLITS[word] for word in words(name) if word in _SPLITS}
    return found.pop() if len(found) == 1 else None


def split_of_file(path: str) -> str | None:
    """The split named by a file, or else by the nearest folder around it."""
    return next(filter(None, map(split_in, reversed(path.split("/")))), None)


def differ_only_in_spelling(names: Iterable[str]) -> bool:
    distinct = set(names)
    return len({name_key(name, True) for name in distinct}) > len(set(map(name_key, distinct)))


def is_number(name: str) -> bool:
    return isinstance(name_key(name), Decimal)


def missing_marks(values: Iterable[str], classes: Collection[str] = ()) -> set[str]:
    """The values in a column of labels that stand for "no label", unless they are known as `classes`.

    A mark that continues the series of the other labels is a class: −1 beside 1 alone or beside −2, and
    NA among codes such as EU and AS.
    """
    distinct = set(values)
    marks = {value for value in distinct if fold(whole_number(value)) in _NO_LABEL or value in ("NA", "na")}
    others = distinct - marks
    numbers = set(map(name_key, others))
    if numbers == {1} or -2 in numbers:
        marks = {mark for mark in marks if not is_number(mark)}
    for mark, in_same_case in (("NA", str.isupper), ("na", str.islower)):
        codes = [other for other in others if len(other) == 2 and other.isalpha() and in_same_case(other)]
        if codes and 2 * len(codes) >= len(others):
            marks.discard(mark)
    return marks.difference(classes)


def labels_in_cells(cells: Iterable[str], classes: Collection[str] = ()) -> list[str | None]:
    """The label in each cell of a column, or None for a mark of "no label"."""
    values = list(map(whole_number, cells))
    marks = missing_marks(values, classes)
    return [None if value in marks else value for value in values]


def check_marks(title: str, counts: Counter[str], marks: Collection[str], class_names: Sequence[str]) -> None:
    """Ask about a mark for "no label" that looks like the classes and is about as frequent as they are."""
    classes = sorted(counts.keys() - marks, key=_sort_key)
    # The user's class names settle it, unless there is one more than classes, which may be the mark's.
    if not classes or (class_names and len(class_names) != len(classes) + 1):
        return
    usual = statistics.median_low(counts[name] for name in classes)
    for mark in sorted(marks):
        alike = fold(mark) in _POSSIBLE_CLASSES and is_number(mark) == all(map(is_number, classes))
        if alike and counts[mark] >= max(2, usual / 2):
            shown = ",".join(classes) if len(classes) <= 30 else f"{classes[0]},…,{classes[-1]}"
            raise InputError(
                f"In {title}, '{mark}' could be a class or mean no label ({counts[mark]:,} images). Give "
                f"`class_names` {mark},{shown} to keep it, or `class_names` {shown} to leave them unlabelled."
            )


def labels_from_array(
    values: NDArray[Any], title: str, names: Sequence[str] = (), kept: Sequence[str] = ()
) -> Labels:
    """Labels from numbers, one-hot rows or text. `names` names the numbers.

    NaN is no label. Nor is a negative number, unless it is `kept` or one of a series such as −1 and 1.
    """
    if values.ndim == 2 and values.shape[1] > 1:
        if not (np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all()):
            log.warning(f"Ignored {title}: it does not give exactly one class to each image.")
            return Labels([None] * len(values))
        values = values.argmax(1)
    distinct, positions = np.unique(values.reshape(-1), return_inverse=True)
    if values.dtype.kind in "US":
        table = list(map(_text_label, distinct.tolist()))
    elif values.dtype.kind in "buif" and all(np.isnan(at) or float(at).is_integer() for at in distinct):
        numbers = list(map(int, distinct[~np.isnan(distinct)]))
        table = [*_number_labels(numbers, title, names, kept), None]  # NaN sorts last.
    else:
        log.warning(f"Ignored {title}: its values are not whole class numbers. `numeric` label reads them.")
        return Labels([None] * len(values))
    return Labels([table[position] for position in positions.tolist()], names, differ_only_in_spelling(names))


def _text_label(text: str | bytes) -> str | None:
    return (text.decode(errors="replace") if isinstance(text, bytes) else text).strip() or None


def _number_labels(numbers: list[int], title: str, names: Sequence[str], kept: Sequence[str]) -> Cells:
    """The label that each of the ascending `numbers` stands for."""
    if names and numbers and numbers[-1] >= len(names):
        raise InputError(f"{title} holds the label {numbers[-1]}, but only {len(names)} classes are named.")
    if names:
        return [names[number] if number >= 0 else None for number in numbers]
    signed = -1 in numbers and not missing_marks(map(str, numbers))
    listed = set(map(name_key, kept))
    return [str(number) if number >= 0 or signed or number in listed else None for number in numbers]


def number_classes(
    labels: Cells, listed: Sequence[str], case_sensitive: bool = False
) -> tuple[list[str], NDArray[np.int32]]:
    """One class list for all splits, and each label's index in it (−1 for none).

    Listed classes keep their order, and the others are sorted. Spellings of one name or number are one
    class, under the commonest of them.
    """
    counts = Counter(label for label in labels if label is not None)
    keys = {name: name_key(name, case_sensitive) for name in [*listed, *counts]}
    spelling: dict[str | Decimal, str] = {}
    for name in [*listed, *sorted(counts, key=lambda name: (-counts[name], name.swapcase()))]:
        written = name if case_sensitive else name.strip()
        spelling.setdefault(keys[name], unicodedata.normalize("NFC", written))
    if merged := [name for name in counts if name.strip() != spelling[keys[name]].strip()]:
        pairs = [f"'{name}' as '{spelling[keys[name]]}'" for name in merged]
        remedy = " `case_sensitive` keeps them apart." if differ_only_in_spelling(counts) else ""
        log.warning(f"Read class names that differ only in their spelling as one: {listing(pairs)}.{remedy}")
    ordered = [*listed, *sorted(spelling.values(), key=_sort_key)]
    order = dict.fromkeys(name_key(name, case_sensitive) for name in ordered)
    indices = {key: index for index, key in enumerate(order)}
    numbers: dict[str | None, int] = {None: -1} | {name: indices[keys[name]] for name in counts}
    return [spelling[key] for key in order], np.array(list(map(numbers.get, labels)), dtype=np.int32)


def _sort_key(name: str) -> tuple[float, str, str]:
    folded = fold(name)
    return int(folded) if folded.isdecimal() else np.inf, folded, name


def name_numbers(labels: Cells, names: Sequence[str], case_sensitive: bool) -> Cells:
    """Replace the labels 0, 1, 2 … with `names`, unless the labels are those names already."""
    if len({name_key(name, True) for name in names}) != len(names) or not all(map(fold, names)):
        raise InputError(f"Class names must be distinct and not empty, but they are: {listing(names)}.")
    distinct = sorted({label for label in labels if label is not None})
    if case_sensitive and len(set(map(name_key, distinct))) < len(distinct):
        if unlisted := [label for label in distinct if label not in names]:
            raise InputError(
                f"The data has the class '{unlisted[0]}'. Add it to `class_names`, or drop that."
            )
        return labels
    indices = _indices_of_names(distinct, names)
    return [None if label is None else names[indices[label]] for label in labels]


def _indices_of_names(labels: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """The index in `names` of each label, which is either one of the names or such an index."""
    numbers: dict[object, int] = {index: index for index in range(len(names))}
    by_name = {label: index for label in labels if (index := find_name(label, names)) is not None}
    # Labels that are exactly 0, 1, 2 … are indices, even into a list of numbers.
    if len(by_name) == len(labels) and set(map(name_key, labels)) != numbers.keys():
        return by_name
    if unnamed := [label for label in labels if name_key(label) not in numbers]:
        raise InputError(
            f"{len(names)} class names stand for the labels 0 to {len(names) - 1}, but the data has the "
            f"label '{unnamed[0]}'. Give `class_names` one name for each number, in order, or drop it."
        )
    return {label: numbers[name_key(label)] for label in labels}
