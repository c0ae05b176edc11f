"""Which classes are rare."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftguide.data.image_set import ImageSet

# From this many on, a class can spare a tenth to be measured on.
_ENOUGH_TO_SPARE = 50


def rare_classes(data: ImageSet) -> dict[str, int]:
    """The size of each class that has items, but under half as many as the largest."""
    counts = data.class_counts
    largest = max(counts.values(), default=0)
    return {name: count for name, count in counts.items() if 0 < 2 * count < largest}


def scarce_classes(data: ImageSet) -> dict[str, int]:
    """The rare classes that need each of their items to learn from."""
    return {name: count for name, count in rare_classes(data).items() if count < _ENOUGH_TO_SPARE}


def is_scarce(data: ImageSet) -> NDArray[Any]:
    """For each item, whether its class is scarce."""
    scarce = scarce_classes(data)
    return np.isin(data.labels, [label for label, name in enumerate(data.class_counts) if name in scarce])
