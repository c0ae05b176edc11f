"""Calls take data as a path or as a set that is already read."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from driftguide import options
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import Size, read_images, reading_options
from driftguide.data.series.columns import is_archive_file
from driftguide.generation.samples import Samples
from driftguide.options import Source
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import read_json, user_path

Data = ImageSet | Samples | Source
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
_OF_RECORDINGS = options.Windowing.__annotations__.keys() - options.Reading.__annotations__.keys()


def is_recording(data: object, asked: Mapping[str, Any]) -> bool:
    """Whether data is a table whose time runs down the rows, as its options declare or as it shows."""
    if type(data).__module__.startswith("pandas") or asked.keys() & _OF_RECORDINGS:
        return True
    if not isinstance(data, str | os.PathLike) or asked.get("series_columns"):
        return False
    path = user_path(data)
    if path.suffix.lower() not in _TABLE_SUFFIXES or is_archive_file(path.name):
        return False
    from driftguide.data.recordings.detection import runs_down_the_rows  # Images would wait for pandas.

    return runs_down_the_rows(path, signals=bool(asked.get("signals")))


def manifest_of(samples: object) -> Mapping[str, Any]:
    """The manifest of a result, or of the run at a path. It is empty if there is none.

    The path may be the run's folder, a file in it, its `images`, or the folder of a class in that.
    """
    if not isinstance(samples, str | os.PathLike):
        return getattr(samples, "manifest", {})
    path = user_path(samples).absolute()
    own = path if os.path.isdir(path) else path.parent  # noqa: PTH112
    for folder in (own, *(one.parent for one in (own, own.parent) if one.name == "images")):
        with suppress(InputError):
            return read_json(folder / "manifest.json")
    return {}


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
