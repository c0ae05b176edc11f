"""The two layouts of a run's results on disk: a file for each, or one array that grows."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from driftguide.data.files.numbers import as_number
from driftguide.kinds.kind import Slot
from driftguide.support.files import append_bytes, durable_update, write_bytes
from driftguide.support.names import folder_name


class FileStore:
    """Writes `images/CLASS/INDEX`, with the suffix of each result's form."""

    names = ("images",)

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "images"

    def add(self, slots: Sequence[Slot], planes: Sequence[Tensor]) -> None:
        for slot, result in zip(slots, planes, strict=True):
            write_bytes(self._path(slot), slot.form.encode(result))

    def take_over(self, slots: Sequence[Slot]) -> Iterator[Tensor]:
        return (slot.form.read(self._path(slot)) for slot in slots)

    def _path(self, slot: Slot) -> Path:
        return self._folder / folder_name(slot.label or "") / f"{slot.position}{slot.form.suffix}"


class ArrayStore:
    """Appends to `samples.npy` and `labels.csv`. The array's header counts a row only once it is whole."""

    names = ("samples.npy", "labels.csv")

    def __init__(self, folder: Path) -> None:
        self._array, self._table = (folder / name for name in self.names)

    def add(self, slots: Sequence[Slot], planes: Sequence[Tensor]) -> None:
        values = torch.stack(
            [slot.form.in_units(one) for slot, one in zip(slots, planes, strict=True)]
        ).numpy()
        written = slots[0].position
        header = _header(values, written + len(values))
        if not written:
            write_bytes(self._array, header + values.tobytes())
            self._start_table(slots)
            return
        with durable_update(self._array) as file:
            file.seek(len(header) + written * values[0].nbytes)
            file.write(values.tobytes())
            file.truncate()
        with durable_update(self._array) as file:
            file.write(header)
        append_bytes(self._table, _csv(map(_label_row, slots)))

    def take_over(self, slots: Sequence[Slot]) -> Iterator[Tensor]:
        for slot in slots:
            # Mapping the file afresh keeps the rows that were read from piling up in memory.
            item = np.array(np.load(self._array, mmap_mode="r")[slot.position])
            yield slot.form.as_planes(torch.from_numpy(item))
        if slots:
            # The header may count rows that the run never recorded, and that are now to be overwritten.
            with durable_update(self._array) as file:
                file.write(_header(item[None], len(slots)))
        self._start_table(slots)

    def _start_table(self, slots: Sequence[Slot]) -> None:
        write_bytes(self._table, _csv([("index", "label"), *map(_label_row, slots)]))


def _header(values: NDArray[Any], rows: int) -> bytes:
    """The header of an .npy file. NumPy pads it, so its length does not depend on the number of rows."""
    header = io.BytesIO()
    fields = {"descr": values.dtype.str, "fortran_order": False, "shape": (rows, *values.shape[1:])}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def _label_row(slot: Slot) -> tuple[int, str]:
    label = slot.label or ""
    # A spreadsheet would run a cell that starts as a formula does.
    is_formula = label.startswith(tuple("=+-@\t\r")) and as_number(label) is None
    return slot.position, f"'{label}" if is_formula else label


def _csv(rows: Iterable[Sequence[object]]) -> bytes:
    table = io.StringIO()
    csv.writer(table).writerows(rows)
    return table.getvalue().encode()
