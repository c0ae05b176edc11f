"""Parquet files in the layout of Hugging Face's data sets."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from driftguide.data.files.limits import check_expansion
from driftguide.data.files.parquet import holds_bytes, open_parquet
from driftguide.data.files.spool import Spool
from driftguide.data.files.tree import Tree
from driftguide.data.labels.classes import LABEL_WORDS, Labels, labels_from_array, split_of_file
from driftguide.data.parts import EncodedImages, Part
from driftguide.data.read_options import ReadOptions
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

_ROWS_AT_ONCE = 64


def read_parquet(tree: Tree, names: Sequence[str], options: ReadOptions) -> Iterator[Part]:
    for name in names:
        title = tree.describe(name)
        packed = tree.size(name, packed=True)
        with open_parquet(tree, name) as table:
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            unpacked = sum(group.total_byte_size + 8 * group.num_rows for group in groups)
            check_expansion(title, packed, unpacked)
            image_column = _image_column(title, table.schema_arrow)
            spool = Spool()
            for batch in table.iter_batches(_ROWS_AT_ONCE, columns=[image_column], use_threads=False):
                for cell in batch[0].to_pylist():
                    spool.append((cell["bytes"] if isinstance(cell, dict) else cell) or b"")
                # Repeated values are stored once, so the header alone can understate the size.
                check_expansion(title, packed, spool.size)
            count = table.metadata.num_rows
        images = EncodedImages([f"{name}[{row}]" for row in range(count)], spool.__getitem__)
        read_labels = partial(_labels, tree, name, options)
        yield Part(images, [split_of_file(name)] * count, read_labels, partial(_cells, tree, name), file=name)


def _class_lists(schema: pa.Schema) -> dict[str, list[str]]:
    """The class names of each column that has them."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    try:
        features = described.get("info", {}).get("features", {}).items()
        return {
            column: [str(name) for name in feature["names"]]
            for column, feature in features
            if isinstance(feature, dict) and "names" in feature and column in schema.names
        }
    except (AttributeError, TypeError) as error:
        raise ValueError("its 'huggingface' metadata is malformed") from error


def _image_column(title: str, schema: pa.Schema) -> str:
    found = [field.name for field in schema if holds_bytes(field.type)]
    found = [name for name in found if fold(name) in ("image", "img")] or found
    if len(found) != 1:
        raise InputError(
            f"{title} needs one column of image bytes named 'image'. It has: {listing(schema.names)}."
        )
    return found[0]


def _label_column(
    title: str, schema: pa.Schema, class_lists: dict[str, list[str]], asked: str | None
) -> str | None:
    wanted = (fold(asked),) if asked else (*LABEL_WORDS, "fine_label")
    found = [name for name in schema.names if fold(name) in wanted]
    if asked and not found:
        raise InputError(f"{title} has no column '{asked}'. It has: {listing(schema.names)}.")
    found = found or list(class_lists)
    if len(found) > 1:
        raise InputError(
            f"{title} could have its labels in any of: {listing(found)}. Choose with `label_column`."
        )
    return found[0] if found else None


def _cells(tree: Tree, name: str, heading: str) -> list[str | None] | None:
    with open_parquet(tree, name) as table:
        column = next((own for own in table.schema_arrow.names if fold(own) == fold(heading)), None)
        if column is None:
            return None
        names = dict(enumerate(_class_lists(table.schema_arrow).get(column, [])))
        cells = table.read([column])[0].to_pylist()
    return [_cell(value, names) for value in cells]


def _cell(value: Any, class_names: dict[int, str]) -> str | None:
    if isinstance(value, list):
        return "|".join(map(str, value)) + "|"  # The last bar marks even a list of one as findings.
    return None if value is None else str(class_names.get(value, value) if class_names else value)


def _labels(tree: Tree, name: str, options: ReadOptions) -> Labels:
    title = tree.describe(name)
    with open_parquet(tree, name) as table:
        class_lists = _class_lists(table.schema_arrow)
        column = _label_column(title, table.schema_arrow, class_lists, options.column)
        if column is None:
            return Labels([None] * table.metadata.num_rows)
        cells = table.read([column])[0].to_pylist()
    if any(isinstance(cell, list | dict) for cell in cells):
        log.warning(f"Ignored the labels of {title}: they are not one class for each image.")
        return Labels([None] * len(cells))
    absent = "" if any(isinstance(cell, str) for cell in cells) else np.nan
    values = np.array([absent if cell is None else cell for cell in cells])
    classes = class_lists.get(column, [])
    return labels_from_array(values, f"the labels of {title}", classes, options.class_names)
