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

from driftguide.data.files.tables import whole_number
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, fold, listing, name_key

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "testset", "t10k"), "test"),
}
LABEL_WORDS = ("label", "labels", "class", "classes", "category", "target", "targets", "y")
_MISSING = {"", "-1", "nan", "n/a", "#n/a", "<na>", "null"}
_POSSIBLE_CLASSES = {"-1", "na", "null"}


class Labels(NamedTuple):
    values: Sequence[str | None]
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
    """Those of a table's labels that stand for "no label", unless they are known as `classes`.

    A mark that continues the series of the other labels is a class: −1 beside 1 alone or beside −2, and
    NA among codes such as EU and AS.
    """
    distinct = set(values)
    marks = {value for value in distinct if fold(whole_number(value)) in _MISSING or value in ("NA", "na")}
    others = distinct - marks
    numbers = set(map(name_key, others))
    if numbers == {1} or -2 in numbers:
        marks = {mark for mark in marks if not is_number(mark)}
    for mark, in_same_case in (("NA", str.isupper), ("na", str.islower)):
        codes = [other for other in others if len(other) == 2 and other.isalpha() and in_same_case(other)]
        if codes and 2 * len(codes) >= len(others):
            marks.discard(mark)
    return marks.difference(classes)


def check_marks(title: str, counts: Counter[str], marks: Collection[str], class_names: Sequence[str]) -> None:
    """Ask about a mark for "no label" that looks like the classes and is about as frequent as they are."""
    classes = sorted(counts.keys() - marks, key=_sort_key)
    # Names decide, unless the one that is left over may be meant for the mark.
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
        texts = [
            text.decode(errors="replace") if isinstance(text, bytes) else text for text in distinct.tolist()
        ]
        table = [text.strip() or None for text in texts]
    elif values.dtype.kind not in "buif" or not all(
        np.isnan(at) or float(at).is_integer() for at in distinct
    ):
        log.warning(f"Ignored {title}: its values are not whole class numbers. `numeric` label reads them.")
        return Labels([None] * len(values))
    else:
        numbers = [int(number) for number in distinct if not np.isnan(number)]
        if names and numbers and numbers[-1] >= len(names):
            raise InputError(
                f"{title} holds the label {numbers[-1]}, but only {len(names)} classes are named."
            )
        signed = not names and -1 in numbers and not missing_marks(map(str, numbers))
        listed = set() if names else set(map(name_key, kept))
        absent = {at for at in numbers if at < 0 and not signed and at not in listed}
        table = [None if at in absent else names[at] if names else str(at) for at in numbers]
        table.append(None)  # NaN sorts last.
    return Labels([table[position] for position in positions.tolist()], names, differ_only_in_spelling(names))


def number_classes(
    labels: Sequence[str | None], listed: Sequence[str], case_sensitive: bool = False
) -> tuple[list[str], NDArray[np.int32]]:
    """One class list for all splits, and each label's place in it (−1 for none).

    Listed classes keep their order, and the others are sorted. Spellings of one name or number are one
    class, under the commonest of them.
    """
    counts = Counter(label for label in labels if label is not None)
    keys = {name: name_key(name, case_sensitive) for name in [*listed, *counts]}
    spelling: dict[str | Decimal, str] = {}
    for name in [*listed, *sorted(counts, key=lambda name: (-counts[name], name.swapcase()))]:
        spelling.setdefault(
            keys[name], unicodedata.normalize("NFC", name if case_sensitive else name.strip())
        )
    if merged := [name for name in counts if name.strip() != spelling[keys[name]].strip()]:
        pairs = [f"'{name}' as '{spelling[keys[name]]}'" for name in merged]
        remedy = " `case_sensitive` keeps them apart." if differ_only_in_spelling(counts) else ""
        log.warning(f"Read class names that differ only in their spelling as one: {listing(pairs)}.{remedy}")
    first = list(dict.fromkeys(keys[name] for name in listed))
    rest = sorted(spelling.keys() - set(first), key=lambda key: _sort_key(spelling[key]))
    places = {key: place for place, key in enumerate(first + rest)}
    numbers: dict[str | None, int] = {None: -1} | {name: places[keys[name]] for name in counts}
    return [spelling[key] for key in places], np.array([numbers[label] for label in labels], dtype=np.int32)


def _sort_key(name: str) -> tuple[float, str, str]:
    folded = fold(name)
    return int(folded) if folded.isdecimal() else np.inf, folded, name


def name_numbers(
    labels: Sequence[str | None], names: Sequence[str], case_sensitive: bool
) -> Sequence[str | None]:
    """Replace the labels 0, 1, 2 … with `names`, unless the labels are those names already."""
    if len({name_key(name, True) for name in names}) != len(names) or not all(map(fold, names)):
        raise InputError(f"Class names must be distinct and not empty, but they are: {listing(names)}.")
    distinct = sorted({label for label in labels if label is not None})
    by_number: dict[object, str] = dict(enumerate(names))
    keys = set(map(name_key, distinct))
    if case_sensitive and len(keys) < len(distinct):
        if unlisted := [label for label in distinct if label not in names]:
            raise InputError(
                f"The data has the class '{unlisted[0]}'. Add it to `class_names`, or drop that."
            )
        return labels
    places = {label: place for label in distinct if (place := find_name(label, names)) is not None}
    # Labels that are exactly 0, 1, 2 … are places in the list, even in a list of numbers.
    if len(places) == len(distinct) and keys != by_number.keys():
        return [None if label is None else names[places[label]] for label in labels]
    if unnamed := [label for label in distinct if name_key(label) not in by_number]:
        raise InputError(
            f"{len(names)} class names stand for the labels 0 to {len(names) - 1}, but the data has the "
            f"label '{unnamed[0]}'. Give `class_names` one name for each number, in order, or drop it."
        )
    table = {label: by_number[name_key(label)] for label in distinct}
    return [None if label is None else table[label] for label in labels]
