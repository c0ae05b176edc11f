"""`read_images`: read the data at a path, and say what was found and skipped."""

import os
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from driftguide.data.files.limits import check_pixels
from driftguide.data.formats import READABLE, read_parts
from driftguide.data.image_set import ROW, ImageSet
from driftguide.data.label_agreement import FOLDERS
from driftguide.data.labels.attributes import joins_findings, named_classes, read_attributes
from driftguide.data.labels.classes import (
    LabelOptions,
    Labels,
    differ_only_in_spelling,
    name_numbers,
    number_classes,
)
from driftguide.data.parts import Part, Survey
from driftguide.data.pixels import EIGHT_BIT, ImageFormat
from driftguide.support.console import log, progress_bar
from driftguide.support.errors import InputError
from driftguide.support.files import user_path
from driftguide.support.names import fold, listing

Size = int | tuple[int, int]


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
        allow_gaps: Keep NaN in series, instead of refusing it.
        need_labels: If False, labels that conflict or cannot be read are left out instead of being an error.
    """
    path = user_path(path)
    numbers = _as_list(numeric)
    columns = [*(name for name in _as_list(label_column) if fold(name) not in map(fold, numbers)), *numbers]
    options = LabelOptions(
        prefixes=prefix_labels,
        column=columns[0] if len(columns) == 1 and not numbers else None,
        columns=columns,
        signals=signals,
        channels=channels,
        allows_gaps=allow_gaps,
        source=None if labels_from is None else os.fspath(labels_from),
        class_names=[name.strip() for name in class_names or ()],
        case_sensitive=case_sensitive,
    )
    parts = read_parts(path, options)
    # Before the images are decoded, so that a question about labels comes at once.
    try:
        cells = _attribute_cells(parts, options)
        labels = (
            Labels([None] * sum(len(part.images) for part in parts))
            if cells
            else _read_labels(parts, options)
        )
    except InputError as error:
        if need_labels:
            raise
        log.info(f"The images are read without labels. For a job that needs them: {error}")
        cells = {}
        labels = Labels([None] * sum(len(part.images) for part in parts))
    survey, readable = _survey(path, parts)

    rows = np.empty(sum(map(len, readable)), dtype=ROW)
    rows["source"] = np.repeat(np.arange(len(parts)), [len(indices) for indices in readable])
    rows["index"] = np.concatenate([np.asarray(indices, dtype=np.int64) for indices in readable])
    # The pages of a file share its label and split.
    lengths = np.array([len(part.images) for part in parts])
    starts = lengths.cumsum() - lengths
    places = (starts[rows["source"]] + rows["index"] % lengths[rows["source"]]).tolist()
    splits = [split for part in parts for split in part.splits]
    split_names = list(dict.fromkeys(splits[place] for place in places))
    rows["split"] = [split_names.index(splits[place]) for place in places]
    kept = [labels.values[place] for place in places]
    classes, rows["label"] = number_classes(kept, labels.classes, labels.case_sensitive)
    unlabelled = kept.count(None)
    if 0 < unlabelled < len(rows):
        log.warning(f"{unlabelled:,} of {len(rows):,} images have no label.")

    image_format = _choose_format(survey, size)
    images = ImageSet(
        format=image_format,
        classes=classes if unlabelled < len(rows) else None,
        sources=[part.images for part in parts],
        rows=rows,
        split_names=split_names,
        stored_sizes=frozenset(survey.sizes),
        byte_range=image_format.intensity if set(survey.extremes) == {"byte"} else EIGHT_BIT,
        value_range=(-1, 1) if survey.channels else _value_range(survey.extremes),
        deep_types=frozenset(survey.deep_types),
        content_digest=survey.digest.hexdigest(),
    )
    if not cells:
        return images
    kept_cells = {name: [column[place] for place in places] for name, column in cells.items()}
    attributes, values = read_attributes(kept_cells, numbers, case_sensitive)
    if named := named_classes(attributes):
        rows["label"] = np.nan_to_num(values[:, 0], nan=-1)
    return replace(images, classes=named or None, attributes=attributes, attribute_values=values)


def reading_as(kind: ImageFormat) -> dict[str, Any]:
    """The options under which data is read for a model of that format."""
    return {"signals": kind.is_series, "channels": kind.channels} if kind.units else {}


def _as_list(names: str | int | Sequence[str | int] | None) -> list[str]:
    return list(dict.fromkeys(map(str, [names] if isinstance(names, str | int) else names or ())))


def _attribute_cells(parts: Sequence[Part], options: LabelOptions) -> dict[str, list[str | None]]:
    """Each column's cells, unless all that is asked for is one column of classes."""
    if options.column and options.class_names:
        return {}
    found = {}
    for heading in options.columns:
        each = [part.read_column(heading) for part in parts]
        if any(each):
            found[heading] = [
                cell
                for part, cells in zip(parts, each, strict=True)
                for cell in cells or [None] * len(part.images)
            ]
        elif options.column:
            return {}
        elif fold(heading) in ("label", "class", FOLDERS):
            found[heading] = list(_read_labels(parts, options).values)
        else:
            raise InputError(
                f"The data has no column '{heading}'. Correct `label_column` or `numeric`. Class folders "
                "and an "
                "array's labels are called label."
            )
        if fold(heading) == "label" and options.class_names:
            found[heading] = list(name_numbers(found[heading], options.class_names, options.case_sensitive))
    return {} if options.column and not joins_findings(found[options.column]) else found


def _read_labels(parts: Sequence[Part], options: LabelOptions) -> Labels:
    from_a_table = options.column is not None or options.source not in (None, FOLDERS)
    if [options.prefixes, options.source == FOLDERS, from_a_table].count(True) > 1:
        raise InputError("Labels come from `prefix_labels`, `labels_from` folders or a table. Choose one.")
    each = [part.read_labels() for part in parts]
    values = [label for labels in each for label in labels.values]
    case_sensitive = options.case_sensitive or any(labels.case_sensitive for labels in each)
    if names := options.class_names:
        return Labels(
            name_numbers(values, names, case_sensitive),
            names,
            case_sensitive or differ_only_in_spelling(names),
        )
    return Labels(values, [name for labels in each for name in labels.classes], case_sensitive)


def _survey(path: Path, parts: Sequence[Part]) -> tuple[Survey, list[Sequence[int]]]:
    """What the images hold, and the readable ones of each part."""
    total = sum(len(part.images) for part in parts)
    # Pillow warns of odd metadata in files that it reads well.
    with progress_bar("Reading", total) as advance, warnings.catch_warnings(action="ignore"):
        survey = Survey(advance)
        readable = [part.images.survey(survey) for part in parts]
    reasons = " ".join(list(dict.fromkeys(survey.refused.values()))[:3])
    refused = f"Skipped {listing(list(survey.refused), 10)}. {reasons}" if survey.refused else ""
    if not survey.sizes:
        damaged = f"These are damaged: {listing(survey.unreadable, 5)}. " if survey.unreadable else ""
        raise InputError(f"No images found in {path}. {damaged}{refused or READABLE + '.'}")
    if refused:
        log.warning(refused)
    if survey.unreadable:
        log.warning(
            f"Skipped {len(survey.unreadable)} truncated or unreadable: {listing(survey.unreadable, 10)}."
        )
    return survey, readable


def _choose_format(survey: Survey, size: Size | None) -> ImageFormat:
    if survey.channels and survey.extremes:
        raise InputError("The data mixes gray or colour images with arrays of other channels. Give one kind.")
    if survey.channels and survey.channels.axes.is_series:
        return ImageFormat.of_units(survey.channels.units())
    if size is None and len(survey.sizes) > 1:
        size = statistics.median_low(min(stored) for stored in survey.sizes.elements())
        shown = listing([f"{height}×{width}" for (height, width), _ in survey.sizes.most_common()], 5)
        log.warning(f"The sizes differ ({shown}), so the centres are read at {size}×{size}.")
    height, width = next(iter(survey.sizes)) if size is None else sides(size)
    check_pixels("The size", height, width)
    if survey.channels:
        return ImageFormat.of_units(survey.channels.units()).at_size(height, width)
    if survey.stored_as_colour and not survey.colour:
        log.info("Every pixel is gray, so the images are read with one channel.")
    values = {"channels": 3 if survey.colour else 1, "height": height, "width": width}
    return ImageFormat.parse(values | {"intensity": _choose_intensity(survey.extremes)}, "The size")


def _value_range(extremes: dict[str, tuple[float, float]]) -> tuple[float, float]:
    """That of the deep images if there are any, as 8-bit ones among them have a scale of their own."""
    deep = [pair for kind, pair in extremes.items() if kind != "byte"] or [extremes["byte"]]
    return min(low for low, _ in deep), max(high for _, high in deep)


def _choose_intensity(extremes: dict[str, tuple[float, float]]) -> tuple[float, float]:
    """One range for the whole set: the narrowest usual one that holds every value, or else their own."""
    low, high = _value_range(extremes)
    usual = [(0.0, 1.0), EIGHT_BIT, *((0.0, 2.0**bits - 1) for bits in (10, 12, 14, 16))]
    if "float" in extremes:
        # A maximum such as 4 is no 8-bit image, and 255.4 is no 10-bit one.
        overshoots = any(peak < high <= 1.05 * peak for _, peak in usual)
        usual = [(0.0, 1.0), (-1.0, 1.0), *(usual[1:] if high > 32 and not overshoots else [])]
    elif high == 0:
        usual = [EIGHT_BIT]
    fitting = (pair for pair in usual if pair[0] <= low and high <= pair[1])
    chosen = next(fitting, (low, high if high > low else low + 1))
    if chosen != EIGHT_BIT:
        log.warning(
            f"Values run from {low:g} to {high:g}: {chosen[0]:g} is read as black, {chosen[1]:g} as white."
        )
    return chosen
