"""Calls take data as a path or as a set that is already read."""

import os
from typing import Any

from driftguide.data.image_set import ImageSet
from driftguide.data.reading import read_images
from driftguide.pipeline.samples import Samples
from driftguide.support.console import log
from driftguide.support.errors import InputError

Data = ImageSet | Samples | str | os.PathLike[str]


def as_images(data: Data, **reading: Any) -> ImageSet:
    if not isinstance(data, ImageSet | Samples):
        data = read_images(data, **reading)
    elif reading.keys() - {"size"}:
        raise InputError("Options for reading labels belong in the call of `read_images` that made the data.")
    images = data.as_data() if isinstance(data, Samples) else data
    log.info(f"Found {images!r}.")
    return images
