"""Image files in folders or in a zip archive, with the files beside them that name them."""

import posixpath
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from driftguide.data.arrays.band_files import band_files
from driftguide.data.arrays.numpy_files import is_numpy
from driftguide.data.arrays.single_images import image_array, picture_form, value_files
from driftguide.data.files.parquet import is_parquet
from driftguide.data.files.spool import Spool
from driftguide.data.files.tables import Column, split_rows, table_text
from driftguide.data.files.tree import Tree, reading, stem
from driftguide.data.forms.form import Form
from driftguide.data.labels.classes import Labels, words
from driftguide.data.labels.columns import column_cells, declared_columns
from driftguide.data.labels.image_finder import ImageFinder
from driftguide.data.labels.layout import prefix_label, splits_and_classes
from driftguide.data.labels.sources import LabelSources
from driftguide.data.labels.splits import splits_with_tables
from driftguide.data.labels.tables import CSV_SUFFIXES, LABEL_FILE_SUFFIXES, LabelTable, read_label_table
from driftguide.data.parts import EncodedImages, Images, Part
from driftguide.data.read_options import FOLDERS, ReadOptions
from driftguide.support.errors import InputError
from driftguide.support.files import exists, user_path
from driftguide.support.names import listing

_FOR_PEOPLE = {"readme", "license", "licence", "licenses", "credits", "attribution", "notes"}


def read_image_files(tree: Tree, names: Sequence[str], options: ReadOptions) -> Part:
    images = (
        value_files(tree, names, options) or band_files(tree, names, options) or encoded_images(tree, names)
    )
    return label_image_files(tree, names, images, options)


def label_image_files(tree: Tree, names: Sequence[str], images: Images, options: ReadOptions) -> Part:
    """The `images` in the files `names`, with the splits and labels that folders and tables give them."""
    splits, folders = splits_and_classes(names)
    tables = _read_tables(tree, names, options.source)
    tables += _cub_splits(tree, tables)
    splits = splits_with_tables(splits, tables, options.column)
    labels = partial(_labels, tree, names, splits, folders, tables, options)
    chosen = [*_chosen_files(tree, options.source), options.source]
    column = partial(column_cells, [table for table in tables if table.name in chosen] or tables, len(names))
    return Part(images, splits, labels, column, tables=[table.name for table in tables])


def encoded_images(tree: Tree, names: Sequence[str]) -> EncodedImages:
    def content(index: int) -> bytes:
        name = names[index]
        inner, key = image_array(tree, name) if is_numpy(name) else (tree, name)
        return inner.read(key)

    def array_form(index: int) -> Form | None:
        return picture_form(tree, names[index]) if is_numpy(names[index]) else None

    if tree.path(names[0]):
        return EncodedImages(names, content, array_form)
    spool = Spool()
    for name in names:
        with reading(tree.describe(name), "a member of a zip archive"):
            try:
                spool.append(tree.read(name))
            except (zipfile.BadZipFile, zlib.error):
                spool.append(b"")  # It is then named and skipped, like any damaged image.
    return EncodedImages(names, spool.__getitem__, array_form)


def _read_tables(tree: Tree, images: Sequence[str], source: str | None) -> list[LabelTable]:
    chosen = _chosen_files(tree, source)
    located = [(tree, name) for name in sorted({*_candidates(tree, images), *chosen})]
    if source and source != FOLDERS and not chosen and exists(path := user_path(source)):
        located.append((Tree(Path(), {source: str(path)}), source))
    if not located:
        return []
    finder = ImageFinder(images)
    tables = filter(None, (read_label_table(place, name, finder) for place, name in located))
    return [
        table
        for table in tables
        if table.name in (source, *chosen)
        or _FOR_PEOPLE.isdisjoint(table.name_words)
        or declared_columns(table)
    ]


def _candidates(tree: Tree, images: Sequence[str]) -> list[str]:
    """The files that may label the images, without Kaggle's made-up example of a submission."""
    files = [name for name in tree.names if name.lower().endswith(LABEL_FILE_SUFFIXES) or is_parquet(name)]
    files = [name for name in files if "submission" not in words(stem(name))]
    # Captions and boxes come as one small file for each image.
    not_csv = [name for name in files if not name.lower().endswith(CSV_SUFFIXES)]
    stems = set(map(stem, images)) if len(not_csv) > 1 else set()
    sidecars = {name for name in not_csv if stem(name) in stems}
    return [name for name in files if name not in sidecars]


def _chosen_files(tree: Tree, source: str | None) -> list[str]:
    """The files that `labels_from` names. One name may stand for a file in each split's folder."""
    if source is None or source == FOLDERS:
        return []
    if source in tree:
        return [source]
    path = user_path(source).resolve()
    alike = [name for name in tree.names if posixpath.basename(name) == Path(source).name]
    at_path = [name for name in alike if (found := tree.path(name)) and found.resolve() == path]
    return at_path or [name for name in alike if f"/{name}".endswith(f"/{Path(source).as_posix()}")]


def _cub_splits(tree: Tree, tables: Sequence[LabelTable]) -> list[LabelTable]:
    """CUB's `train_test_split.txt` as a table. It marks the images by their numbers in `images.txt`."""
    found = []
    for table in tables:
        name = table.name.removesuffix("images.txt") + "train_test_split.txt"
        if name in tree and len(table.columns) == 1:
            flags = {row[0]: row[-1] for row in split_rows(table_text(tree, name), " ") if row}
            cells = [flags.get(number, "") for number in table.columns[0].cells]
            found.append(replace(table, name=name, columns=[Column(2, "is_train", cells)]))
    return found


def _labels(
    tree: Tree,
    names: Sequence[str],
    splits: Sequence[str | None],
    folders: Labels,
    tables: Sequence[LabelTable],
    options: ReadOptions,
) -> Labels:
    if options.prefixes:
        return Labels([prefix_label(name) for name in names])
    if options.source == FOLDERS:
        return folders
    if options.source is not None:
        tables = _chosen_tables(tree, tables, options.source)
    elif not tables and len(set(folders.values) - {None}) < 2:
        _refuse_unmatched_labels(tree)
    return LabelSources(names, splits, folders, options).labels(tables)


def _chosen_tables(tree: Tree, tables: Sequence[LabelTable], source: str) -> list[LabelTable]:
    """The tables that `labels_from` names."""
    names = _chosen_files(tree, source) or [source]
    if chosen := [table for table in tables if table.name in names]:
        return chosen
    found = names[0] in tree or exists(source)
    problem = "has no column that names the images" if found else "does not exist"
    others = listing([FOLDERS, *(table.name for table in tables)], 10)
    raise InputError(f"{source} {problem}. `labels_from` can be: {others}.")


def _refuse_unmatched_labels(tree: Tree) -> None:
    """Raise if a file such as `labels.csv` is there, although no table names the images."""
    csv_files = (name for name in tree.names if name.lower().endswith(CSV_SUFFIXES))
    if found := [name for name in csv_files if LabelTable(name).is_called_labels]:
        raise InputError(
            f"{tree.describe(found[0])} has no column that names the images beside it. "
            "Correct it, or give `labels_from` folders to do without it."
        )
