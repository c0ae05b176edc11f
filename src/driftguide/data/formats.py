"""Which kind of data is at a path, and the reader for it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from driftguide.data.arrays.array_labels import (
    label_arrays,
    label_by_column,
    labelled_by_paths,
    refuse_labels,
)
from driftguide.data.arrays.cifar import is_cifar, read_cifar
from driftguide.data.arrays.idx import is_idx, read_idx
from driftguide.data.arrays.named_arrays import read_numpy
from driftguide.data.arrays.numpy_files import is_numpy
from driftguide.data.arrays.single_images import single_images
from driftguide.data.files.decoding import is_image
from driftguide.data.files.own_files import OwnFiles
from driftguide.data.files.parquet import is_parquet
from driftguide.data.files.tree import DAMAGE, Tree, reading
from driftguide.data.image_files import read_image_files
from driftguide.data.labels.tables import LABEL_FILE_SUFFIXES, LabelTable
from driftguide.data.masks import masks_among
from driftguide.data.parts import Part
from driftguide.data.read_options import ReadOptions
from driftguide.data.runs import read_sample_array, read_sample_files
from driftguide.data.series.columns import AS_WINDOWS, is_archive_file
from driftguide.data.series.files import read_series, series_files
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import exists
from driftguide.support.names import fold, listing

READABLE = "Give a folder or zip of images, or .npy, .npz, IDX, CIFAR or Parquet files; series need `signals`"
_MAX_PREVIEWS = 10
_MAX_STRAY_BYTES = 2**20
_CONTAINERS = (is_parquet, is_idx, is_cifar, is_numpy)
"""A test for the name of each kind of file that holds many images."""


def read_parts(path: Path, options: ReadOptions) -> list[Part]:
    if not exists(path):
        raise InputError(f"{path} does not exist. {READABLE}.")
    if path.is_dir():
        return _read_tree(Tree.of_folder(path), options)
    if path.suffix.lower() == ".zip":
        return _read_tree(Tree.of_zip(path), options)
    file = Tree.of_file(path)
    if not is_numpy(path.name) and (options.signals or path.suffix.lower() in (".ts", ".arff")):
        return [read_series(file, file.names[0], options)]
    if path.name.lower().endswith(LABEL_FILE_SUFFIXES):
        return [_read_by_table(path, file.names[0], options)]
    if is_image(path.name) or single_images(file, file.names, options):
        return [read_image_files(file, file.names, options)]
    if not any(claims(path.name) for claims in _CONTAINERS):
        raise InputError(f"No images found in {path}. {READABLE}; unpack other archives first.")
    # Labels and class names may be in the files beside it.
    return _read_containers(Tree.of_folder(path.parent, recursive=False), file.names, options)


def _read_by_table(path: Path, name: str, options: ReadOptions) -> Part:
    """The images around a table, labelled by it."""
    tree = Tree.of_folder(path.parent)
    names = _without_masks(OwnFiles(tree).others).names
    images = list(filter(is_image, names)) or single_images(tree, names, options)
    if is_archive_file(name) and name in tree and not images:
        return read_series(tree, name, options)
    if not images or name not in tree:
        raise InputError(f"No images found beside {path}. {READABLE}. {AS_WINDOWS}")
    chosen = options if options.source or options.prefixes else replace(options, source=name)
    # The other tables may hold images out, unless the user is asking for those very images.
    held_out = LabelTable(name).named_split not in (None, "train")
    return read_image_files(tree.only([*(images if held_out else names), name]), images, chosen)


def _read_tree(whole: Tree, options: ReadOptions) -> list[Part]:
    own = OwnFiles(whole)
    tree = own.others
    if manifest := own.manifest_of_sample_array():
        return [read_sample_array(whole, manifest, options)]
    if tables := series_files(tree.names, options):
        return _read_tables(tree, tables, options)
    tree = _without_masks(tree)
    files, containers = _by_format(tree, options)
    added = own.classes_among_samples(files)
    if own.samples and not containers and len(added) == len(files):
        return read_sample_files(whole, own, added, options)
    if not files and not containers:
        held = f" It holds {listing(whole.names, 5)}." if whole.names else ""
        raise InputError(f"No images found in {tree.root}.{held} {READABLE}; unpack other archives first.")
    if own.names:
        log.warning(f"Skipped {len(own.names):,} files that driftguide wrote: {listing(own.names, 3)}.")
    largest = _largest(tree, containers, len(files), options)
    parts, names = largest or ([read_image_files(tree, files, options)], files)
    skipped = sorted(set(tree.names).difference(_with_tables(names, parts)))
    if skipped and not is_cifar(names[0]):
        log.warning(f"Skipped {len(skipped):,} other files: {listing(skipped, 5)}.")
    return parts


def _read_tables(tree: Tree, names: Sequence[str], options: ReadOptions) -> list[Part]:
    """Tables of series, which have a column of labels or take them from their paths."""
    parts = [read_series(tree, name, options) for name in names]
    return parts if any(part.has_labels for part in parts) else labelled_by_paths(parts)


def _without_masks(tree: Tree) -> Tree:
    if not (masks := masks_among(tree)):
        return tree
    log.warning(f"Took {len(masks):,} files as masks, and not as images: {listing(sorted(masks), 3)}.")
    return tree.only(name for name in tree.names if name not in masks)


def _by_format(tree: Tree, options: ReadOptions) -> tuple[list[str], list[list[str]]]:
    """The files of one image each, and the files of each format that holds many."""
    arrays = single_images(tree, tree.names, options)
    others = sorted(set(tree.names) - set(arrays)) if arrays else tree.names
    containers = [names for claims in _CONTAINERS if (names := list(filter(claims, others)))]
    return max(list(filter(is_image, tree.names)), arrays, key=len), containers


def _with_tables(names: Sequence[str], parts: Sequence[Part]) -> list[str]:
    return [*names, *(table for part in parts for table in part.tables)]


def _largest(
    tree: Tree, containers: Sequence[list[str]], image_files: int, options: ReadOptions
) -> tuple[list[Part], list[str]] | None:
    """The parts and files of the format with the most images, or None if the image files are as many.

    Previews, features and statistics lie beside real data, so the format with the most images is the data.
    """
    largest = None
    max_count = image_files
    rivals = list(filter(is_image, tree.names))
    failures = []
    for names in containers:
        try:
            parts = _read_containers(tree, names, options)
        except InputError as error:
            failures.append((names, error))
            continue
        count = sum(len(part.images) for part in parts)
        if count > max_count or not (largest or image_files):
            largest = parts, names
            max_count = count
            rivals = _with_tables(names, parts)
    for names, failure in failures:
        # Data that cannot be read must not give way to a few previews, unlike a stray file of something else.
        min_bytes = 0 if isinstance(failure.__cause__, DAMAGE) else _MAX_STRAY_BYTES
        only_previews = max_count <= _MAX_PREVIEWS
        if not max_count or (only_previews and _bytes(tree, names) > max(min_bytes, _bytes(tree, rivals))):
            raise failure
    return largest


def _bytes(tree: Tree, names: Sequence[str]) -> int:
    with reading(tree.root, "a folder"):
        return sum(map(tree.size, names))


def _read_containers(tree: Tree, names: Sequence[str], options: ReadOptions) -> list[Part]:
    """The parts in files of one format, which have labels of their own or take them from around them."""
    if is_parquet(names[0]):
        from driftguide.data.arrays.parquet import read_parquet  # pyarrow is slow to import.

        parts = list(read_parquet(tree, names, options))
    elif is_numpy(names[0]):
        parts = list(read_numpy(tree, names, options))
    else:
        parts = list((read_idx if is_idx(names[0]) else read_cifar)(tree, names))
    title = tree.describe(names[0])
    if options.prefixes:
        return refuse_labels(title, parts, "prefix_labels")
    if parts and not any(part.has_labels for part in parts):
        return label_arrays(tree, parts, options)
    if options.source:
        return refuse_labels(title, parts, "labels_from")
    if options.column and fold(options.column) != "label" and not is_parquet(names[0]):
        return label_by_column(title, parts, options.column)
    return parts
