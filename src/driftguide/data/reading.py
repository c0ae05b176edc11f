"""`read_images`: read the data at a path, and say what was found and skipped."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from driftguide.data.annotations import read_annotations
from driftguide.data.files.tables import Cells
from driftguide.data.formats import READABLE, read_parts
from driftguide.data.image_set import ROW, ImageSet
from driftguide.data.labels.attributes import read_attributes
from driftguide.data.labels.classes import Labels, number_classes
from driftguide.data.parts import Origin, Part
from driftguide.data.pixels import EIGHT_BIT, ImageFormat
from driftguide.data.read_options import ReadOptions
from driftguide.data.survey import Contents, Survey, report_pixels
from driftguide.support.console import log, progress_bar
from driftguide.support.errors import InputError
from driftguide.support.files import user_path
from driftguide.support.names import fold, listing

Size = int | tuple[int, int]
_DECIMAL_MARKS = {None: None, "point": ".", "comma": ","}


def sides(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def read_images(
    path: str | os.PathLike[str],
    *,
    size: Size | None = None,
    prefix_labels: bool = False,
    label_column: str | int | Sequence[str | int] | None = None,
    numeric: str | Sequence[str] | None = None,
    labels_from: str | None = None,
    class_names: Sequence[str] | None = None,
    case_sensitive: bool = False,
    signals: bool = False,
    channels: int | None = None,
    series_columns: str | Sequence[str] | None = None,
    decimal: str | None = None,
    need_labels: bool = True,
    allow_gaps: bool = False,
) -> ImageSet:
    """Read a data set, all its splits together. Every image is checked now and read again when used.

    Args:
        size: A side, or a height and a width. Images are scaled to cover it, and the centre is kept.
        prefix_labels: Take classes from file names such as `cat_12.png`.
        label_column: The column of labels in a table or Parquet file: its heading, or its number from 1.
            Several give `attributes`.
        numeric: Columns that hold numbers.
        labels_from: What to believe where sources differ: "folders", or a label file's name or path.
        class_names: Names for the labels 0, 1, 2 and so on.
        case_sensitive: Keep every spelling apart, as `A` and `a`, or `1.1` and `1.10`.
        signals: Read rows, or arrays of (N, L) or (N, C, L), as series.
        channels: How many an array's images or series have, where its shape leaves that open.
        series_columns: A table's steps, as "FIRST:LAST" by heading or number. Several give a channel each.
        decimal: A table's decimal mark, "point" or "comma", where its numbers leave that open.
        allow_gaps: Keep NaN in series, instead of refusing it.
        need_labels: If False, labels that conflict or cannot be read are left out instead of being an error.
    """
    if decimal not in _DECIMAL_MARKS:
        raise InputError(f"`decimal` is point or comma, not '{decimal}'.")
    numbers = _as_list(numeric)
    categorical = [name for name in _as_list(label_column) if fold(name) not in map(fold, numbers)]
    options = ReadOptions(
        prefixes=prefix_labels,
        source=None if labels_from is None else os.fspath(labels_from),
        columns=categorical + numbers,
        numeric=numbers,
        class_names=[name.strip() for name in class_names or ()],
        case_sensitive=case_sensitive,
        signals=signals or bool(series_columns),
        channels=channels,
        series_columns=_as_list(series_columns),
        decimal=_DECIMAL_MARKS[decimal],
        allows_gaps=allow_gaps,
    )
    path = user_path(path)
    parts = read_parts(path, options)
    if not options.columns and (targets := _as_list([part.target for part in parts if part.target])):
        options = replace(options, columns=targets, numeric=targets)
    # Before the images are decoded, so that a question about labels comes at once.
    labels, columns = read_annotations(parts, options, required=need_labels)
    contents = Contents()
    catalogue = _Catalogue(path, parts, labels, lambda source, index: contents)
    images = catalogue.image_set(contents, size)
    report_pixels([contents])
    if not columns:
        return images
    cells = {heading: catalogue.of_rows(column) for heading, column in columns.items()}
    return images.with_attributes(*read_attributes(cells, options.numeric, case_sensitive, options.decimal))


def read_each_alone(path: str | os.PathLike[str], size: Size) -> list[ImageSet]:
    """The images that `read_images` finds, each as a set of one in the format that its file would get alone.

    So the channels and the range of an image do not depend on the other files.
    """
    path = user_path(path)
    parts = read_parts(path, ReadOptions())
    labels, _ = read_annotations(parts, ReadOptions(), required=False)
    files: dict[Hashable, Contents] = defaultdict(Contents)

    def file_of(source: int, index: int) -> Hashable:
        return parts[source].file or (source, index % len(parts[source].images))

    catalogue = _Catalogue(path, parts, labels, lambda source, index: files[file_of(source, index)])
    sets = {file: catalogue.image_set(contents, size) for file, contents in files.items() if contents.sizes}
    report_pixels(files.values())
    stored = catalogue.rows[["source", "index"]].tolist()
    return [sets[file_of(source, index)].subset([row]) for row, (source, index) in enumerate(stored)]


def reading_options(kind: ImageFormat) -> dict[str, Any]:
    """The arguments with which `read_images` reads data for a model of that format."""
    return {"signals": kind.is_series, "channels": kind.channels} if kind.units else {}


def _as_list(names: str | int | Sequence[str | int] | None) -> list[str]:
    return list(dict.fromkeys(map(str, [names] if isinstance(names, str | int) else names or ())))


class _Catalogue:
    """A row for each readable image, from one pass over all parts.

    The pass adds each image to the `contents` for its part's number and its index in that part.
    """

    def __init__(
        self, path: Path, parts: Sequence[Part], labels: Labels, contents: Callable[[int, int], Contents]
    ) -> None:
        self._sources = [part.images for part in parts]
        self._origins = [Origin(part.file, part.tables, part.read_column) for part in parts]
        lengths = np.array(list(map(len, self._sources)), dtype=np.int64)
        # Pillow warns of odd metadata in files that it reads well.
        with progress_bar("Reading", int(lengths.sum())) as advance, warnings.catch_warnings(action="ignore"):
            survey = Survey(advance)
            readable = [part.images.survey(survey, partial(contents, at)) for at, part in enumerate(parts)]
        _report_unread(path, survey, found_any=any(readable))
        self._digest = survey.digest.hexdigest()

        self.rows = rows = np.empty(sum(map(len, readable)), dtype=ROW)
        rows["source"] = np.repeat(np.arange(len(parts)), list(map(len, readable)))
        rows["index"] = np.concatenate([np.asarray(indices, dtype=np.int64) for indices in readable])
        # The pages of a file share its label and split.
        starts = lengths.cumsum() - lengths
        self._entries = (starts[rows["source"]] + rows["index"] % lengths[rows["source"]]).tolist()

        splits = self.of_rows([split for part in parts for split in part.splits])
        self._split_names = list(dict.fromkeys(splits))
        rows["split"] = list(map(self._split_names.index, splits))

        values = self.of_rows(labels.values)
        classes, rows["label"] = number_classes(values, labels.classes, labels.case_sensitive)
        unlabelled = values.count(None)
        if 0 < unlabelled < len(rows):
            log.warning(f"{unlabelled:,} of {len(rows):,} images have no label.")
        self._classes = classes if unlabelled < len(rows) else None

    def of_rows(self, column: Cells) -> Cells:
        """From a value for each stored image or file, one for each row."""
        return [column[entry] for entry in self._entries]

    def image_set(self, contents: Contents, size: Size | None) -> ImageSet:
        """All rows, in the format that suits `contents`."""
        image_format = contents.format(None if size is None else sides(size))
        return ImageSet(
            format=image_format,
            classes=self._classes,
            sources=self._sources,
            rows=self.rows,
            split_names=self._split_names,
            stored_sizes=frozenset(contents.sizes),
            byte_range=image_format.intensity if set(contents.extremes) == {"byte"} else EIGHT_BIT,
            value_range=contents.value_range,
            deep_types=frozenset(contents.deep_types),
            content_digest=self._digest,
            origins=self._origins,
        )


def _report_unread(path: Path, survey: Survey, *, found_any: bool) -> None:
    """Name the files that were skipped. It is an error if no image is left."""
    reasons = " ".join(list(dict.fromkeys(survey.refused.values()))[:3])
    refused = f"Skipped {listing(list(survey.refused), 10)}. {reasons}" if survey.refused else ""
    damaged = survey.unreadable
    if not found_any:
        named = f"These are damaged: {listing(damaged, 5)}. " if damaged else ""
        raise InputError(f"No images found in {path}. {named}{refused or READABLE + '.'}")
    if refused:
        log.warning(refused)
    if damaged:
        log.warning(f"Skipped {len(damaged)} truncated or unreadable: {listing(damaged, 10)}.")
