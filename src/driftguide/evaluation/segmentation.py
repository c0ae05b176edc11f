"""Pixel AUROC and Dice from histograms of a map's values, which keep the memory constant."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# A float32's leading 20 bits keep its order, and its value to one part in 2,000.
_DROPPED_BITS = 12
_BINS = 2 ** (31 - _DROPPED_BITS)

Counts = NDArray[np.int64]
"""2 × bins: how many pixels have each value, outside the masks and inside."""


def rank_auroc(negatives: Sequence[float], positives: Sequence[float]) -> float:
    """As `auroc`, for scores of any sign."""
    ranked = np.sort(negatives)
    below = np.searchsorted(ranked, positives, "left") + np.searchsorted(ranked, positives, "right")
    return float(below.mean() / (2 * len(ranked)))


def counts(values: NDArray[np.float32], mask: NDArray[np.bool_]) -> Counts:
    """The histograms of a map's values, which must be finite and not negative."""
    bins = np.abs(values.astype(np.float32)).view(np.int32) >> _DROPPED_BITS
    return np.bincount((bins + _BINS * mask).ravel(), minlength=2 * _BINS).reshape(2, _BINS)


def auroc(found: Counts) -> float:
    """The area under the ROC curve: the chance that a pixel inside outranks one outside. Ties count half."""
    outside, inside = found / found.sum(1, keepdims=True)
    return float(inside @ (outside.cumsum() - outside / 2))


def average_precision(values: NDArray[np.float32], mask: NDArray[np.bool_]) -> float:
    """The mean, over the pixels of the mask, of the precision at each one's value."""
    inside = np.sort(values[mask])
    true = len(inside) - np.searchsorted(inside, inside)
    called = values.size - np.searchsorted(np.sort(values, None), inside)
    return float((true / called).mean())


def overlaps(found: Counts) -> tuple[Counts, Counts]:
    """Dice's numerator and denominator, for each bin as the lowest that is called a defect."""
    false, true = found[:, ::-1].cumsum(1)[:, ::-1]
    return 2 * true, true + false + true[0]


def best_bin(found: Counts) -> int:
    """The bin with the best Dice. Dice is flat between two values that occur, so this takes their middle."""
    shared, total = overlaps(found)
    dice = shared / np.maximum(total, 1)
    last = len(dice) - 1 - int(dice[::-1].argmax())
    first = int(np.flatnonzero(found.sum(0)[:last]).max(initial=last - 1)) + 1
    return _bin((threshold(first) + threshold(last)) / 2)


def dice(parts: list[Counts], bins: list[int]) -> float:
    """The Dice over all pixels together, with each part thresholded at its own bin."""
    each = [np.array(overlaps(part))[:, at] for part, at in zip(parts, bins, strict=True)]
    shared, total = np.sum(each, 0)
    return float(shared / total)


def threshold(at: int) -> float:
    """The lowest value of a bin."""
    return float(np.int32(at << _DROPPED_BITS).view(np.float32))


def _bin(value: float) -> int:
    return int(np.float32(value).view(np.int32)) >> _DROPPED_BITS
