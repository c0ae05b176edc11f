"""Adding to files that hold many items. The new ones come after all the real ones."""

import gzip
import io
import pickle
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftguide.data.arrays.array_labels import row_separator
from driftguide.data.arrays.cifar import pickled_batch
from driftguide.data.arrays.idx import labels_file, load_idx
from driftguide.data.arrays.named_arrays import arrays_about, column_heading
from driftguide.data.arrays.numpy_files import is_npy, load_array, members
from driftguide.data.arrays.pixel_arrays import ArrayImages
from driftguide.data.files.tables import split_lines, table_text
from driftguide.data.files.tree import Tree
from driftguide.data.forms.arrays import ArrayForm, npy_bytes
from driftguide.data.forms.tables import TableForm, cell_pattern
from driftguide.data.growing.addition import Files, Growth
from driftguide.data.growing.text_rows import NewRow, TextTable
from driftguide.data.labels.classes import split_of_file
from driftguide.data.pixels import as_type

_IDX_COUNT = slice(4, 8)


def grow_series_table(growth: Growth) -> Files:
    form = growth.form()
    assert isinstance(form, TableForm)
    layout = form.layout
    table = TextTable(form.name, form.content(), layout.cell, layout.rows)
    copies = [NewRow(layout.rows[example]) for example in growth.examples]
    longer = form.holding(table.with_rows(copies, growth.ids, kept=chain(*layout.channels)))
    last = layout.rows[-1]
    longer = replace(
        longer, layout=layout._replace(rows=[*layout.rows, *range(last + 1, last + 1 + len(copies))])
    )
    real = list(form.pictures())
    yield growth.file, longer.rewritten([*(one.pixels for one in real), *growth.new_values(real.__getitem__)])


def grow_numpy(growth: Growth) -> Files:
    """The stack, and every array and table that has a row for each of its items."""
    form = growth.form()
    assert isinstance(form, ArrayForm)
    if is_npy(growth.file):
        yield from _grown_arrays(growth, growth.tree, growth.file).items()
    else:
        inner = members(growth.tree, growth.file)
        # The form of one stack among several is named after that stack.
        stack = form.member or next(name for name in inner.names if form.name.endswith(f"/{name}"))
        yield growth.file, _with_members(growth.tree.read(growth.file), _grown_arrays(growth, inner, stack))
    yield from _grown_row_tables(growth)


def _grown_arrays(growth: Growth, tree: Tree, stack: str) -> dict[str, bytes]:
    arrays = {
        name: npy_bytes(_grown_column(growth, load_array(tree, name)[:], column_heading(name, stack)))
        for name in arrays_about(tree, stack, len(growth.images))
    }
    form = growth.form()
    assert isinstance(form, ArrayForm)
    longer = replace(form, member=None).holding(
        npy_bytes(_repeating(load_array(tree, stack)[:], growth.examples))
    )
    real = list(longer.pictures())[: len(growth.images)]
    items = [*(one.pixels for one in real), *growth.new_values(real.__getitem__)]
    return arrays | {stack: longer.rewritten(items)}


def _grown_column(growth: Growth, array: NDArray[Any], heading: str) -> NDArray[Any]:
    """The array with its examples' rows again, or with further ids. Those may need a wider type."""
    is_column = array.size == len(array)
    values = array.ravel().tolist() if is_column else []
    if not (ids := growth.ids.further_values(values, len(growth.additions), heading)):
        return _repeating(array, growth.examples)
    fits = array.dtype.kind in "iu" and ids[-1] <= np.iinfo(array.dtype).max
    return np.concatenate([array, np.array(ids, array.dtype if fits else None).reshape(-1, *array.shape[1:])])


def _repeating(array: NDArray[Any], rows: Sequence[int]) -> NDArray[Any]:
    """The array with copies of those rows at its end."""
    return array[np.r_[: len(array), rows]]


def _with_members(archive: bytes, changed: Mapping[str, bytes]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as given, zipfile.ZipFile(content, "w") as written:
        for entry in given.infolist():
            written.writestr(entry, changed.get(entry.filename) or given.read(entry))
    return content.getvalue()


def _grown_row_tables(growth: Growth) -> Files:
    """The tables that have a row for each of the part's items, and perhaps a header."""
    count = len(growth.images)
    for name in growth.tables:
        text = table_text(growth.tree, name)
        rows = [number for number, line in enumerate(split_lines(text), 1) if line]
        if len(rows) - count in (0, 1) and split_of_file(name) in (None, split_of_file(growth.file)):
            rows = rows[-count:]
            table = TextTable(name, growth.tree.read(name), cell_pattern(row_separator(text)), rows)
            yield name, table.with_rows([NewRow(rows[example]) for example in growth.examples], growth.ids)


def grow_idx(growth: Growth) -> Files:
    yield growth.file, _grown_idx_file(growth.tree, growth.file, _new_rows(growth))
    if labels := labels_file(growth.tree, growth.file):
        yield labels, _grown_idx_file(growth.tree, labels, load_idx(growth.tree, labels)[:][growth.examples])


def _grown_idx_file(tree: Tree, name: str, rows: NDArray[Any]) -> bytes:
    is_packed = name.lower().endswith(".gz")
    content = bytearray(gzip.decompress(tree.read(name)) if is_packed else tree.read(name))
    content[_IDX_COUNT] = (int.from_bytes(content[_IDX_COUNT]) + len(rows)).to_bytes(4)
    content += rows.tobytes()
    return gzip.compress(content, 1, mtime=0) if is_packed else bytes(content)


def _new_rows(growth: Growth) -> NDArray[Any]:
    """The additions with the type and the axes of the part's array."""
    images = growth.images
    assert isinstance(images, ArrayImages)
    pixels = np.stack(growth.new_values(partial(images.picture, needed=None)))
    rows = pixels if images.axes.channels_last else np.moveaxis(pixels, 3, 1)
    return as_type(rows, images.array.dtype).reshape(len(rows), -1)


def grow_cifar(growth: Growth) -> Files:
    content = growth.tree.read(growth.file)
    count = len(growth.images)
    pixels = _new_rows(growth)
    if growth.file.endswith(".bin"):
        records = _repeating(np.frombuffer(content, np.uint8).reshape(count, -1), growth.examples)
        records[count:, -pixels.shape[1] :] = pixels
        yield growth.file, records.tobytes()
        return
    batch = pickled_batch(content, growth.file)
    for key, value in batch.items():
        if isinstance(value, np.ndarray):
            batch[key] = _repeating(value.reshape(count, -1), growth.examples).squeeze()
        elif isinstance(value, list) and len(value) == count:
            batch[key] = value + [value[example] for example in growth.examples]
    batch[b"data" if b"data" in batch else "data"][count:] = pixels
    yield growth.file, pickle.dumps(batch, protocol=4)
