"""Going through a set of images behind a progress bar."""

import math
from collections.abc import Iterator

from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.support.console import progress_bar


def tracked_batches(
    title: str, images: ImageSet, size: int, max_values: int | None = None
) -> Iterator[tuple[range, Tensor]]:
    """Batches of `size` images with their indices, or of fewer if that many would pass `max_values`."""
    if max_values:
        size = max(1, min(size, max_values // math.prod(images.format.shape)))
    with progress_bar(title, len(images)) as advance:
        for indices, batch in images.batches(size):
            yield indices, batch
            advance(len(indices))
