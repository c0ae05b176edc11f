"""The real items on which the worth of samples is scored. No stage learns from them."""

from typing import NamedTuple

import numpy as np

from driftguide.data.image_set import ImageSet
from driftguide.diffusion.noise import Stream, generator
from driftguide.kinds.registry import kind_of
from driftguide.support.errors import InputError
from driftguide.support.names import listing


class Division(NamedTuple):
    training: ImageSet
    scored: ImageSet


def scoring_split(data: ImageSet, filled: list[str]) -> str | None:
    """The test or the validation split, if it has items of all `filled` classes and of some other."""
    if not data.spare_split():
        return None
    for name in filter(data.splits.__contains__, ("test", "validation")):
        if {one for one, count in data.split(name).class_counts.items() if count} > set(filled):
            return name
    return None


def folds(training: ImageSet, filled: list[str], seed: int) -> list[Division]:
    """Divisions of the training items, in each of which another part of every class is held out."""
    if all(training.class_counts[name] < 2 for name in filled):
        raise InputError(
            f"With only one item of {listing(filled)}, none is left to score on. Add one, or a test split."
        )
    plan = kind_of(training.format).augmenting
    rng = generator(seed, 0, Stream.HELD_OUT)
    fold = np.full(len(training), -1)
    for group in training.members_by_class():
        if len(group) > 1:
            fold[rng.permutation(group)] = np.arange(len(group)) % plan.folds
    held = (fold == number for number in range(min(plan.scored_folds, fold.max() + 1)))
    return [Division(*(training.subset(np.flatnonzero(part)) for part in (~one, one))) for one in held]
