"""Which kind of data is at a path, and the reader for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from driftguide.data.array_labels import label_arrays
from driftguide.data.arrays.numpy_files import is_numpy, load_array, read_numpy, single_images
from driftguide.data.cifar import is_cifar, read_cifar
from driftguide.data.files.decoding import is_image
from driftguide.data.files.own_files import OwnFiles
from driftguide.data.files.tables import whole_number
from driftguide.data.files.tree import DAMAGE, Tree, reading
from driftguide.data.idx import is_idx, read_idx
from driftguide.data.image_files import encoded_images, read_image_files
from driftguide.data.label_tables import LABEL_FILE_SUFFIXES, LabelTable
from driftguide.data.labels.classes import LabelOptions, Labels, differ_only_in_spelling
from driftguide.data.parquet import is_parquet, read_parquet
from driftguide.data.parts import Part
from driftguide.data.series_tables import is_archive_file, read_series, series_files
from driftguide.data.units import Axes
from driftguide.data.value_arrays import ValueArrays
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import exists
from driftguide.support.names import fold, listing

READABLE = "Give a folder or zip of images, or .npy, .npz, IDX, CIFAR or Parquet files; series need `signals`"
_MAX_PREVIEWS = 10
_MAX_STRAY_BYTES = 2**20
_CONTAINERS: tuple[Callable[[str], bool], ...] = (is_parquet, is_idx, is_cifar, is_numpy)


def read_parts(path: Path, options: LabelOptions) -> list[Part]:
    if not exists(path):
        raise InputError(f"{path} does not exist. {READABLE}.")
    if path.is_dir():
        return _read_tree(Tree.of_folder(path), options)
    if path.suffix.lower() == ".zip":
        return _read_tree(Tree.of_zip(path), options)
    file = Tree.of_file(path)
    if not is_numpy(path.name) and (options.signals or path.suffix.lower() == ".ts"):
        return [read_series(file, file.names[0], options)]
    if path.name.lower().endswith(LABEL_FILE_SUFFIXES):
        return _read_by_table(path, file.names[0], options)
    if is_image(path.name) or single_images(file, file.names, options):
        return [read_image_files(file, file.names, options)[0]]
    if not any(claims(path.name) for claims in _CONTAINERS):
        raise InputError(f"No images found in {path}. {READABLE}; unpack other archives first.")
    # Labels and class names may be in the files beside it.
    return _read_containers(Tree.of_folder(path.parent, recursive=False), file.names, options)


def _read_by_table(path: Path, name: str, options: LabelOptions) -> list[Part]:
    """The images around a table, labelled by it."""
    tree = Tree.of_folder(path.parent)
    names = sorted({*tree.names} - {*OwnFiles(tree).names})
    images = [other for other in names if is_image(other)] or single_images(tree, names, options)
    if is_archive_file(name) and name in tree and not images:
        return [read_series(tree, name, options)]
    if not images or name not in tree:
        raise InputError(f"No images found beside {path}. {READABLE}.")
    chosen = options if options.source or options.prefixes else replace(options, source=name)
    # The other tables may hold images out, unless the user is asking for those very images.
    held_out = LabelTable(name).named_split not in (None, "train")
    return [read_image_files(tree.only([*images, name] if held_out else {*names, name}), images, chosen)[0]]


def _read_tree(whole: Tree, options: LabelOptions) -> list[Part]:
    own = OwnFiles(whole)
    tree = whole.only({*whole.names} - {*own.names}) if own.names else whole
    if manifest := own.run_of_values():
        return [_read_values(whole, manifest)]
    holds_arrays = any(map(is_numpy, tree.names))
    only_archives = any(map(is_archive_file, tree.names)) and not any(map(is_image, tree.names))
    if (options.signals or only_archives) and not holds_arrays and (tables := series_files(tree.names)):
        return [read_series(tree, name, options) for name in tables]
    arrays = single_images(tree, tree.names, options)
    files = max([name for name in tree.names if is_image(name)], arrays, key=len)
    others = sorted({*tree.names} - {*arrays}) if arrays else tree.names
    groups = [group for claims in _CONTAINERS if (group := [name for name in others if claims(name)])]
    added = own.classes_among_samples(files)
    if own.samples and not groups and len(added) == len(files):
        # Tables may speak of the pictures that the user added.
        tables = [name for name in tree.names if added and name.lower().endswith(LABEL_FILE_SUFFIXES)]
        return [_read_samples(whole, own.samples | added, tables, options)]
    if not files and not groups:
        held = f" It holds {listing(whole.names, 5)}." if whole.names else ""
        raise InputError(f"No images found in {tree.root}.{held} {READABLE}; unpack other archives first.")
    if own.names:
        log.warning(f"Skipped {len(own.names):,} files that driftguide wrote: {listing(own.names, 3)}.")

    parts, used = _largest(tree, groups, len(files), options)
    if not parts:
        part, tables = read_image_files(tree, files, options)
        parts = [part]
        used = [*files, *tables]
    if (skipped := sorted({*tree.names} - {*used})) and not is_cifar(used[0]):
        log.warning(f"Skipped {len(skipped):,} other files: {listing(skipped, 5)}.")
    return parts


def _largest(
    tree: Tree, groups: Sequence[list[str]], image_files: int, options: LabelOptions
) -> tuple[list[Part], list[str]]:
    """The parts and files of the format with the most images, or none if the image files are as many.

    Previews, features and statistics lie beside real data, so the kind with the most images is the data.
    """
    largest: tuple[list[Part], list[str]] = [], []
    max_count = image_files
    failures = []
    for names in groups:
        try:
            parts = _read_containers(tree, names, options)
        except InputError as error:
            failures.append((names, error))
            continue
        if (count := sum(len(part.images) for part in parts)) > max_count or not (largest[0] or image_files):
            largest = parts, [*names, *(table for part in parts for table in part.tables)]
            max_count = count
    rivals = largest[1] or [name for name in tree.names if is_image(name)]
    for names, failure in failures:
        # Data that cannot be read must not give way to a few previews, unlike a stray file of something else.
        min_bytes = 0 if isinstance(failure.__cause__, DAMAGE) else _MAX_STRAY_BYTES
        if not max_count or (
            max_count <= _MAX_PREVIEWS and _bytes(tree, names) > max(min_bytes, _bytes(tree, rivals))
        ):
            raise failure
    return largest


def _bytes(tree: Tree, names: Sequence[str]) -> int:
    with reading(tree.root, "a folder"):
        return sum(map(tree.size, names))


def _read_containers(tree: Tree, names: Sequence[str], options: LabelOptions) -> list[Part]:
    if is_parquet(names[0]):
        parts = list(read_parquet(tree, names, options))
    elif is_numpy(names[0]):
        parts = list(read_numpy(tree, names, options))
    else:
        parts = list((read_idx if is_idx(names[0]) else read_cifar)(tree, names))
    if parts and all(part.unlabelled_file for part in parts) and not options.prefixes:
        return label_arrays(tree, parts, options)
    asked = {"`prefix_labels`": options.prefixes, "`labels_from`": options.source}
    asked["`label_column`"] = not is_parquet(names[0]) and options.column
    if options.column and not is_parquet(names[0]) and (columns := _as_labels(parts, options.column)):
        parts = columns
        del asked["`label_column`"]
    unusable = [flag for flag, value in asked.items() if value]

    def refuse() -> Labels:
        raise InputError(
            f"{tree.describe(names[0])} has no file names or tables to label by. Drop {unusable[0]}."
        )

    return [replace(part, read_labels=refuse) if unusable else part for part in parts]


def _as_labels(parts: Sequence[Part], heading: str) -> list[Part] | None:
    """Arrays labelled by one of the arrays beside them, if there is one of that name."""
    if fold(heading) == "label":
        return list(parts)
    columns = [part.read_column(heading) or [] for part in parts]
    labels = [partial(Labels, [whole_number(str(cell)) for cell in cells]) for cells in columns]
    return (
        [replace(part, read_labels=own) for part, own in zip(parts, labels, strict=True)]
        if all(columns)
        else None
    )


def _read_values(tree: Tree, manifest: dict[str, Any]) -> Part:
    """What `sample` or `edit` wrote as one array."""
    axes = Axes.parse(manifest["axes"], tree.describe("manifest.json"))
    items = ValueArrays.of_stack("samples", load_array(tree, "samples.npy"), axes)
    classes = list(islice(cycle(manifest["classes"] or [None]), len(items)))
    return Part(items, [None] * len(items), lambda: Labels(classes))


def _read_samples(
    tree: Tree, samples: dict[str, str | None], tables: list[str], options: LabelOptions
) -> Part:
    """What `sample` or `edit` made, with the classes of its manifest, and the pictures put among them."""
    if tables:
        return read_image_files(tree.only([*samples, *tables]), sorted(samples), options)[0]
    at_top = all(name.startswith("images/") for name in samples)
    images = tree.only(samples, "images/" if at_top else "")
    if options.prefixes or options.column or options.source:
        return read_image_files(images, images.names, options)[0]
    classes = [samples[name] for name in sorted(samples)]
    labels = Labels(classes, (), differ_only_in_spelling(filter(None, classes)))
    return Part(encoded_images(images, images.names), [None] * len(classes), lambda: labels)
