"""Image files in folders or in a zip archive."""

from collections.abc import Sequence
from pathlib import Path

from driftguide.data.label_tables import read_label_tables
from driftguide.data.layout import prefix_label, splits_and_classes
from driftguide.data.parts import EncodedImages, Part
from driftguide.data.pixels import IMAGE_SUFFIXES
from driftguide.data.spool import Spool
from driftguide.data.tree import Tree, reading
from driftguide.support.errors import InputError

_MOST_FILE_BYTES = 2**30


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def read_image_files(
    tree: Tree, names: Sequence[str], tables: Sequence[str], *, prefix_labels: bool, label_column: str | None
) -> Part:
    """Labels come from the prefixes if asked, else from a table if there is one, else from the folders."""
    splits, labels = splits_and_classes(names)
    if prefix_labels:
        labels = [prefix_label(name) for name in names]
    elif tables:
        in_class_folders = len(set(labels) - {None}) > 1
        found = read_label_tables(tree, tables, names, label_column, optional=in_class_folders)
        if found.labels:
            labels = [found.labels.get(index) for index in range(len(names))]
        splits = [found.splits.get(index, split) for index, split in enumerate(splits)]
    elif label_column:
        raise InputError(f"--label-column needs a CSV file, and there is none in {tree.root}.")

    def content(index: int) -> bytes:
        if tree.size(names[index]) > _MOST_FILE_BYTES:
            raise InputError(f"{names[index]} is past the limit of {_MOST_FILE_BYTES:,} bytes. Remove it.")
        with tree.open(names[index]) as file:
            return file.read()

    if isinstance(tree.path(names[0]), Path):
        return Part(EncodedImages(names, content), splits, labels)
    spool = Spool()
    for index, name in enumerate(names):
        with reading(tree.describe(name), "a member of a zip archive"):
            spool.append(content(index))
    return Part(EncodedImages(names, spool.__getitem__), splits, labels)
