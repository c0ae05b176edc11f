"""`read_images`: find the kind of data at a path, read it, and say what was found and skipped."""

import os
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from driftguide.data.cifar import is_cifar, read_cifar
from driftguide.data.idx import is_idx, read_idx
from driftguide.data.image_files import is_image, read_image_files
from driftguide.data.image_set import ROW, ImageSet
from driftguide.data.label_tables import TABLE_SUFFIXES
from driftguide.data.labels import name_numbers, number_classes
from driftguide.data.limits import check_pixels
from driftguide.data.numpy_files import is_numpy, read_numpy
from driftguide.data.parquet import is_parquet, read_parquet
from driftguide.data.parts import Part, Survey
from driftguide.data.pixels import EIGHT_BIT, ImageFormat
from driftguide.data.tree import Tree, is_sample_run
from driftguide.support.console import log, progress_bar
from driftguide.support.errors import InputError
from driftguide.support.files import exists, read_json
from driftguide.support.names import folder_name, listing

Size = int | tuple[int, int]
_KINDS: tuple[Callable[[str], bool], ...] = (is_parquet, is_idx, is_cifar, is_numpy, is_image)
_READABLE = "Give a folder or zip of images, or .npy, .npz, IDX, CIFAR or Parquet files"


def read_images(
    path: str | os.PathLike[str],
    *,
    size: Size | None = None,
    prefix_labels: bool = False,
    label_column: str | None = None,
    class_names: Sequence[str] | None = None,
) -> ImageSet:
    """Read a data set, all its splits together. Every image is checked now and read again when used.

    Args:
        size: A side, or a height and a width. Images are scaled to cover it, and the centre is kept.
        prefix_labels: Take classes from file names such as `cat_12.png`.
        label_column: The column of labels, if a CSV or Parquet file has several.
        class_names: Names for the labels 0, 1, 2 and so on.
    """
    path = Path(path).expanduser()
    parts = _read_parts(path, prefix_labels, label_column)
    with progress_bar("Reading", sum(len(part.images) for part in parts)) as advance:
        survey = Survey(advance)
        readable = [part.images.survey(survey) for part in parts]
    if not survey.sizes:
        damaged = f" These are damaged: {listing(survey.unreadable, 5)}." if survey.unreadable else ""
        raise InputError(f"No images found in {path}.{damaged} {_READABLE}.")
    if survey.unreadable:
        log.warning(
            f"Skipped {len(survey.unreadable)} truncated or unreadable: {listing(survey.unreadable, 10)}."
        )

    kept = list(zip(parts, readable, strict=True))
    labels = [part.labels[index] for part, indices in kept for index in indices]
    if path.is_dir() and is_sample_run(path):
        labels = _as_in_manifest(labels, read_json(path / "manifest.json").get("classes"))
    splits = [part.splits[index] for part, indices in kept for index in indices]
    split_names = list(dict.fromkeys(splits))
    listed = class_names or [name for part in parts for name in part.classes]
    classes, numbers = number_classes(name_numbers(labels, class_names) if class_names else labels, listed)
    unlabelled = int((numbers < 0).sum())
    if 0 < unlabelled < len(numbers):
        log.warning(f"{unlabelled:,} of {len(numbers):,} images have no label.")

    rows = np.empty(len(numbers), dtype=ROW)
    rows["source"] = np.repeat(np.arange(len(parts)), [len(indices) for indices in readable])
    rows["index"] = np.concatenate([np.asarray(indices, dtype=np.int64) for indices in readable])
    rows["label"], rows["split"] = numbers, [split_names.index(split) for split in splits]
    image_format = _choose_format(survey, size)
    return ImageSet(
        format=image_format,
        classes=classes if unlabelled < len(numbers) else None,
        sources=[part.images for part in parts],
        rows=rows,
        split_names=split_names,
        stored_sizes=frozenset(survey.sizes),
        byte_range=image_format.intensity if set(survey.extremes) == {"byte"} else EIGHT_BIT,
        content_digest=survey.digest.hexdigest(),
    )


def _as_in_manifest(labels: list[str | None], classes: object) -> list[str | None]:
    """A run's folders have encoded names where a class has a character that a path cannot hold."""
    names = {folder_name(str(name)): str(name) for name in classes} if isinstance(classes, list) else {}
    return [label and names.get(label, label) for label in labels]


def _read_parts(path: Path, prefix_labels: bool, label_column: str | None) -> list[Part]:
    tree, names = _open(path)
    # Previews and notes lie beside real data, so the kind with the most files is the data.
    kind = max(_KINDS, key=lambda claims: sum(map(claims, names)))
    chosen = [name for name in names if kind(name)]
    if not chosen:
        others = f" It holds {listing(names, 5)}." if names and path.is_dir() else ""
        raise InputError(f"No images found in {path}.{others} {_READABLE}; unpack other archives first.")
    tables = [name for name in names if kind is is_image and name.lower().endswith(TABLE_SUFFIXES)]
    if skipped := sorted({*names} - {*chosen, *tables} - {name for name in names if kind is is_cifar}):
        log.warning(f"Skipped {len(skipped)} other files: {listing(skipped, 5)}.")
    if kind is is_image:
        return [
            read_image_files(tree, chosen, tables, prefix_labels=prefix_labels, label_column=label_column)
        ]
    if prefix_labels or (label_column and kind is not is_parquet):
        raise InputError(f"{path} has no file names or columns to take labels from. Drop that option.")
    if kind is is_parquet:
        return list(read_parquet(tree, chosen, label_column))
    read = read_idx if kind is is_idx else read_cifar if kind is is_cifar else read_numpy
    return list(read(tree, chosen))


def _open(path: Path) -> tuple[Tree, list[str]]:
    """The files at hand, and those of them that the path asks for."""
    if not exists(path):
        raise InputError(f"{path} does not exist. {_READABLE}.")
    if path.is_dir():
        tree = Tree.of_folder(path / "images" if is_sample_run(path) else path)
    elif path.suffix.lower() == ".zip":
        tree = Tree.of_zip(path)
    elif path.suffix.lower() in TABLE_SUFFIXES:
        tree = Tree.of_folder(path.parent)
        return tree, [name for name in tree.names if is_image(name) or tree.path(name) == path.absolute()]
    else:
        tree = Tree.of_folder(path.parent, recursive=False)
        return tree, [name for name in tree.names if tree.path(name) == path.absolute()]
    return tree, tree.names


def _choose_format(survey: Survey, size: Size | None) -> ImageFormat:
    if size is None and len(survey.sizes) > 1:
        size = statistics.median_low(min(stored) for stored in survey.sizes.elements())
        shown = listing([f"{height}×{width}" for (height, width), _ in survey.sizes.most_common()], 5)
        log.warning(f"The sizes differ ({shown}), so the centres are read at {size}×{size}. See --size.")
    height, width = (
        (size, size) if isinstance(size, int) else next(iter(survey.sizes)) if size is None else size
    )
    check_pixels("The size", height, width)
    if survey.stored_as_colour and not survey.colour:
        log.info("Every pixel is gray, so the images are read with one channel.")
    values = {"channels": 3 if survey.colour else 1, "height": height, "width": width}
    return ImageFormat.parse(values | {"intensity": _choose_intensity(survey.extremes)}, "The size")


def _choose_intensity(extremes: dict[str, tuple[float, float]]) -> tuple[float, float]:
    """One range for the whole set: the narrowest usual one that holds every value."""
    deep = [pair for kind, pair in extremes.items() if kind != "byte"] or [extremes["byte"]]
    low, high = min(pair[0] for pair in deep), max(pair[1] for pair in deep)
    usual = [(0.0, 1.0), EIGHT_BIT, *((0.0, 2.0**bits - 1) for bits in (10, 12, 14, 16))]
    slack = 0.0
    if "float" in extremes:
        # Resizing and sampling overshoot a little. A maximum such as 4 is no 8-bit image.
        usual, slack = [(0.0, 1.0), (-1.0, 1.0), *(usual[1:] if high > 32 else [])], 0.05
    elif high == 0:
        usual = [EIGHT_BIT]
    fitting = (pair for pair in usual if pair[0] - slack * pair[1] <= low and high <= pair[1] * (1 + slack))
    chosen = next(fitting, (low, high if high > low else low + 1))
    if chosen != EIGHT_BIT:
        log.warning(
            f"Values run from {low:g} to {high:g}: {chosen[0]:g} is read as black, {chosen[1]:g} as white."
        )
    return chosen
