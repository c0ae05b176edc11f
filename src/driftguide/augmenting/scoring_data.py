"""The real items on which the worth of samples is scored. No stage learns from them."""

from collections import Counter
from contextlib import suppress
from itertools import filterfalse
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftguide.data.files.tables import Cells
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.noise import Stream, generator
from driftguide.kinds.registry import kind_of
from driftguide.support.errors import InputError
from driftguide.support.names import listing

_SUBJECT_HEADINGS = [
    noun + ending
    for noun in ("subject", "patient", "participant", "person", "speaker", "user")
    for ending in ("", "s", "_id", "_ids", " id", "id")
]


class Subjects(NamedTuple):
    heading: str
    cells: Cells


class Division(NamedTuple):
    training: ImageSet
    scored: ImageSet


def scoring_split(data: ImageSet, filled: list[str]) -> str | None:
    """The test or the validation split, if it has items of all `filled` classes and of some other."""
    if not data.spare_split():
        return None
    for name in filter(data.splits.__contains__, ("test", "validation")):
        if _classes(data.split(name)) > set(filled):
            return name
    return None


def subjects_of(training: ImageSet, heading: str | None) -> Subjects | None:
    """The column of that `heading`, or else one that is headed as subjects are."""
    if heading:
        if not any(cells := training.column(heading)):
            raise InputError(
                f"The training data has no column or array '{heading}'. Correct `subject_column`."
            )
        return Subjects(heading, cells)
    for usual in _SUBJECT_HEADINGS:
        with suppress(InputError):  # Tables need not agree on a column that nobody asked for.
            if any(cells := training.column(usual)):
                return Subjects(usual, cells)
    return None


def folds(
    training: ImageSet, filled: list[str], seed: int, subjects: Subjects | None = None
) -> list[Division]:
    """Divisions of the training items, in each of which another part of every class is held out.

    The items of a subject stay together. It is empty if too few `subjects` have the `filled` classes.
    """
    if all(training.class_counts[name] < 2 for name in filled):
        raise InputError(
            f"With only one item of {listing(filled)}, none is left to score on. Add one, or a test split."
        )
    plan = kind_of(training.format).augmenting
    fold = _fold_numbers(training, subjects.cells if subjects else [None] * len(training), plan.folds, seed)
    divisions = [
        Division(*(training.subset(np.flatnonzero(part)) for part in (fold != number, fold == number)))
        for number in range(plan.folds)
    ]
    divisions = [one for one in divisions if _classes(one.training) == _classes(training) and len(one.scored)]
    divisions = divisions[: plan.scored_folds]
    scored = {name for one in divisions for name in _classes(one.scored)}
    return [] if subjects and (len(scored) < 2 or scored.isdisjoint(filled)) else divisions


def _fold_numbers(training: ImageSet, subjects: Cells, count: int, seed: int) -> NDArray[np.int64]:
    """Each item's fold, or −1. From the smallest class on, each class is spread evenly over the folds."""
    names = [f"subject {name}" if name else f"item {at}" for at, name in enumerate(subjects)]
    _, owners = np.unique(names, return_inverse=True)
    rng = generator(seed, 0, Stream.HELD_OUT)
    fold_of: dict[int, int] = {}
    for members in sorted(training.members_by_class(), key=len):
        sizes = Counter(owners[rng.permutation(members)].tolist())
        if len(sizes) == 1:  # Without its only subject, a class could not be learned.
            fold_of |= dict.fromkeys(sizes, -1)
        loads = [sum(size for one, size in sizes.items() if fold_of.get(one) == at) for at in range(count)]
        for subject in filterfalse(fold_of.__contains__, sizes):
            fold_of[subject] = loads.index(min(loads))
            loads[fold_of[subject]] += sizes[subject]
    return np.array([fold_of.get(owner, -1) for owner in owners.tolist()])


def _classes(data: ImageSet) -> set[str]:
    return {name for name, count in data.class_counts.items() if count}
