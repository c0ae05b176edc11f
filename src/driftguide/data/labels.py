"""Split names, label values and class lists, as every format needs them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "testset", "t10k"), "test"),
}
LABEL_WORDS = ("label", "labels", "class", "classes", "category", "target", "targets", "y")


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


def labels_from_array(values: NDArray[Any], title: str, names: Sequence[str] = ()) -> list[str | None]:
    """Labels from numbers (negative for none), one-hot rows or text. `names` names the numbers."""
    if values.ndim == 2 and values.shape[1] > 1:
        if not (np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all()):
            log.warning(f"Ignored {title}: it does not give exactly one class to each image.")
            return [None] * len(values)
        values = values.argmax(1)
    distinct, positions = np.unique(values.reshape(-1), return_inverse=True)
    if values.dtype.kind in "US":
        texts = [
            text.decode(errors="replace") if isinstance(text, bytes) else text for text in distinct.tolist()
        ]
        table = [text.strip() or None for text in texts]
    elif values.dtype.kind not in "buif" or not (np.isfinite(distinct).all() and (distinct % 1 == 0).all()):
        log.warning(f"Ignored {title}: its values are not whole class numbers.")
        return [None] * len(values)
    else:
        numbers = [int(number) for number in distinct]
        if names and numbers and numbers[-1] >= len(names):
            raise InputError(
                f"{title} holds the label {numbers[-1]}, but only {len(names)} classes are named."
            )
        table = [None if number < 0 else names[number] if names else str(number) for number in numbers]
    return [table[position] for position in positions.tolist()]


def number_classes(
    labels: Sequence[str | None], listed: Sequence[str]
) -> tuple[list[str], NDArray[np.int32]]:
    """One class list for all splits, and each label's place in it (−1 for none).

    Listed classes keep their order, and the others are sorted. Spellings that differ only in letter case
    are one class, under the commonest of them.
    """
    counts = Counter(label for label in labels if label is not None)
    spelling: dict[str, str] = {}
    for name in [*listed, *sorted(counts, key=lambda name: (-counts[name], name.swapcase()))]:
        spelling.setdefault(fold(name), unicodedata.normalize("NFC", name).strip())
    if merged := [name for name in counts if name.strip() != spelling[fold(name)]]:
        pairs = [f"'{name}' as '{spelling[fold(name)]}'" for name in merged]
        log.warning(f"Read class names that differ only in their spelling as one: {listing(pairs)}.")
    first = list(dict.fromkeys(map(fold, listed)))
    rest = sorted(
        spelling.keys() - set(first), key=lambda key: (int(key) if key.isdecimal() else np.inf, key)
    )
    places = {key: place for place, key in enumerate(first + rest)}
    numbers: dict[str | None, int] = {None: -1} | {name: places[fold(name)] for name in counts}
    return [spelling[key] for key in places], np.array([numbers[label] for label in labels], dtype=np.int32)


def name_numbers(labels: Sequence[str | None], names: Sequence[str]) -> list[str | None]:
    """Replace the labels 0, 1, 2 … with `names`."""
    if len(set(map(fold, names))) != len(names) or not all(map(fold, names)):
        raise InputError(f"Class names must be distinct and not empty, but they are: {listing(names)}.")
    table: dict[str | None, str | None] = {None: None}
    for label in sorted({label for label in labels if label is not None}):
        if not label.isdecimal() or int(label) >= len(names):
            raise InputError(
                f"{len(names)} class names stand for the labels 0 to {len(names) - 1}, but the data has the "
                f"label '{label}'. Give one name for each number, in order, or none."
            )
        table[label] = names[int(label)]
    return [table[label] for label in labels]
