"""Scoring maps against true masks, over all pixels together, in constant memory."""

import numpy as np
from numpy.typing import NDArray

# A float32's leading 20 bits keep its order, and its value to one part in 2,000.
_DROPPED_BITS = 12
_BINS = 2 ** (31 - _DROPPED_BITS)

Counts = NDArray[np.int64]
"""2 × bins: how many pixels have each value, outside the masks and inside."""


def counts(values: NDArray[np.float32], mask: NDArray[np.bool_]) -> Counts:
    """`values` are finite, and not negative."""
    bins = np.abs(values.astype(np.float32)).view(np.int32) >> _DROPPED_BITS
    return np.bincount((bins + _BINS * mask).ravel(), minlength=2 * _BINS).reshape(2, _BINS)


def auroc(found: Counts) -> float:
    """The chance that a pixel inside has a higher value than one outside. Ties count half."""
    outside, inside = found / found.sum(1, keepdims=True)
    return float(inside @ (outside.cumsum() - outside / 2))


def overlaps(found: Counts) -> tuple[Counts, Counts]:
    """Dice's numerator and denominator, for each bin as the lowest that is called a defect."""
    false, true = found[:, ::-1].cumsum(1)[:, ::-1]
    return 2 * true, true + false + true[0]


def best_bin(found: Counts) -> int:
    """Dice is level between two values that occur, so it is the middle of the best run of bins."""
    shared, total = overlaps(found)
    dice = shared / np.maximum(total, 1)
    last = len(dice) - 1 - int(dice[::-1].argmax())
    first = int(np.flatnonzero(found.sum(0)[:last]).max(initial=last - 1)) + 1
    return _bin((threshold(first) + threshold(last)) / 2)


def dice(halves: list[Counts], bins: list[int]) -> float:
    """Over all pixels, with each part cut at its own bin."""
    parts = [np.array(overlaps(half))[:, at] for half, at in zip(halves, bins, strict=True)]
    shared, total = np.sum(parts, 0)
    return float(shared / total)


def threshold(at: int) -> float:
    return float(np.int32(at << _DROPPED_BITS).view(np.float32))


def _bin(value: float) -> int:
    return int(np.float32(value).view(np.int32)) >> _DROPPED_BITS
