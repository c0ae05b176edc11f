"""Squares cut from images at their own resolution."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.diffusion.noise import Stream, generator
from driftguide.support.console import progress_bar

# Each pixel lies in about this many crops, unless they would then hold more values than the limit.
_COVER = 8
_MAX_VALUES = 2**29
_MIN_CROPS = 1024


def mirrored(places: Tensor, side: int) -> Tensor:
    """Indices reflected at the edges until they lie from 0 to `side` − 1."""
    places = places % (2 * side)
    return places.where(places < side, 2 * side - 1 - places)


def cropped_once(data: ImageSet) -> ImageSet:
    """Random crops of the set's format, in a temporary file, so that no step has to decode a large image."""
    side = data.format.height
    most = max(1, _MAX_VALUES // (math.prod(data.format.shape) * len(data)))

    def crops() -> Iterator[tuple[int, Tensor]]:
        with progress_bar("Cropping", len(data)) as advance:
            for index in range(len(data)):
                image = data.whole(index)
                height, width = image.shape[1:]
                wanted = max(_COVER * height * width // side**2, math.ceil(_MIN_CROPS / len(data)))
                distinct = max(1, height - side + 1) * max(1, width - side + 1)
                count = min(wanted, distinct, most)
                rng = generator(0, index, Stream.CROPS)
                rows = crop_indices(height, side, count, rng)
                columns = crop_indices(width, side, count, rng)
                yield index, image[:, rows[:, :, None], columns[:, None, :]].transpose(0, 1)
                advance(1)

    return data.spooled(crops())


def crop_indices(length: int, side: int, count: int, rng: np.random.Generator) -> Tensor:
    """The indices of `count` crops along one axis. Some touch an edge, as the outer tiles of an edit do."""
    last = max(0, length - side)
    starts = rng.integers(-side // 2, last + side // 2 + 1, count).clip(0, last)
    return mirrored(torch.from_numpy(starts)[:, None] + torch.arange(side), length)
