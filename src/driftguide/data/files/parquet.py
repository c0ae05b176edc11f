"""Opening Parquet files, which may hold images or only describe them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from driftguide.data.files.tree import Tree, reading

if TYPE_CHECKING:  # pyarrow is slow to import, and only Parquet files need it.
    import pyarrow as pa
    import pyarrow.parquet as pq


def is_parquet(name: str) -> bool:
    return name.lower().endswith(".parquet")


@contextmanager
def open_parquet(tree: Tree, name: str) -> Iterator["pq.ParquetFile"]:
    import pyarrow.parquet as pq

    with reading(tree.describe(name), "Parquet"), tree.open(name) as file:
        yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def parquet_records(tree: Tree, name: str) -> list[dict[str, Any]]:
    """The rows of a file that describes images. A file that holds images gives none."""
    with open_parquet(tree, name) as table:
        holds_images = any(holds_bytes(field.type) for field in table.schema_arrow)
        return [] if holds_images else table.read().to_pylist()


def holds_bytes(kind: "pa.DataType") -> bool:
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return any(field.name == "bytes" and holds_bytes(field.type) for field in kind)
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
