"""Calls take data as a path or as a set that is already read."""

from collections.abc import Mapping
from typing import Any

from driftguide import options
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import Size, read_images, reading_options
from driftguide.generation.samples import Samples
from driftguide.options import Source
from driftguide.support.console import log
from driftguide.support.errors import InputError

Data = ImageSet | Samples | Source


def as_images(
    data: Data,
    asked: Mapping[str, Any],
    *,
    size: Size | None = None,
    need_labels: bool = True,
    like: ImageFormat | None = None,
) -> ImageSet:
    """Data as a set, read with the reading options of `asked`, for a model of the format `like`."""
    reading = {name: asked[name] for name in options.Reading.__annotations__ if asked.get(name)}
    if isinstance(data, ImageSet | Samples):
        if reading:
            raise InputError(f"`{min(reading)}` belongs in the call of `read_images` that made the data.")
        images = data.as_data() if isinstance(data, Samples) else data
    else:
        images = read_images(
            data, size=size, need_labels=need_labels, **(reading_options(like) if like else {}) | reading
        )
    log.info(f"Found {images!r}.")
    return images
