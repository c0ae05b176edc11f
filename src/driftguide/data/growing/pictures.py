"""Adding images that are each encoded alone: as files, or as the cells of a Parquet file."""

import io
import posixpath
from collections.abc import Iterator
from itertools import islice
from typing import Any

from PIL import Image, JpegImagePlugin

from driftguide.data.files.decoding import open_image
from driftguide.data.files.parquet import open_parquet
from driftguide.data.files.tree import stem
from driftguide.data.forms.form import Form
from driftguide.data.growing.addition import Addition, Files, Growth
from driftguide.data.growing.ids import MARK
from driftguide.data.growing.label_tables import grown_label_tables
from driftguide.support.errors import InputError

_PNG = b"\x89PNG"


def grow_files(growth: Growth) -> Files:
    """A file beside each example, and a row for it in each table that names the example."""
    names = new_names(growth)
    for name, addition in zip(names, growth.additions, strict=True):
        yield name, _encoded(growth.form(addition.example), addition)
    yield from grown_label_tables(growth, names)


def new_names(growth: Growth) -> list[str]:
    """The path of each addition. It begins as its example's does, as that may say the class."""
    return [_marked(growth.form(example).name, number) for number, example in enumerate(growth.examples, 1)]


def _marked(path: str, number: int) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f"{stem(name)}_{MARK}{number}{name.removeprefix(stem(name))}")


def grow_parquet(growth: Growth) -> Files:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_parquet(growth.tree, growth.file) as file:
        table = file.read()
    rows = list(_with_new_images(growth, table.take(growth.examples).to_pylist()))
    # A narrower type of number may have no room for further ids.
    id_types = (pa.int32(), pa.uint32(), pa.int64(), pa.uint64(), pa.string(), pa.large_string())
    columns = [column.name for column in table.schema if column.type in id_types]
    growth.ids.renew(rows, table.select(columns).to_pylist())
    content = io.BytesIO()
    pq.write_table(pa.concat_tables([table, pa.Table.from_pylist(rows, table.schema)]), content)
    yield growth.file, content.getvalue()


def _with_new_images(growth: Growth, rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each example's row, with the new image in the cell that holds the example."""
    for number, (row, addition) in enumerate(
        zip(rows, growth.additions, strict=True), growth.ids.earlier + 1
    ):
        form = growth.form(addition.example)
        real = form.content()
        for column, cell in row.items():
            if cell == real:
                row[column] = _encoded(form, addition)
            elif isinstance(cell, dict) and cell.get("bytes") == real:
                path = _marked(cell.get("path") or "image", number)
                row[column] = cell | {"bytes": _encoded(form, addition), "path": path}
        yield row


def _encoded(form: Form, addition: Addition) -> bytes:
    """The new image in its example's format. Another format would give it away to a learner."""
    example, *pages = islice(form.pictures(), 2)
    if pages:
        raise InputError(
            f"{form.name} holds several slices or pages, and images are made one at a time. "
            "Save each as a file of its own."
        )
    written = form.rewritten([addition.values(example)])
    if not written.startswith(_PNG) or form.content().startswith(_PNG):
        return written
    given = open_image(form.content(), form.name)
    content = io.BytesIO()
    image = Image.open(io.BytesIO(written))
    if isinstance(given, JpegImagePlugin.JpegImageFile):
        sampling = JpegImagePlugin.get_sampling(given)
        image.save(content, "JPEG", qtables=given.quantization, subsampling=sampling)
    else:
        image.save(content, given.format)
    return content.getvalue()
