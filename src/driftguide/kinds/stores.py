"""The two layouts of a run's results on disk: a file for each, or one array that grows."""

import io
import math
import posixpath
import shutil
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from driftguide.data.files.decoding import Picture
from driftguide.data.files.tables import csv_bytes
from driftguide.kinds.kind import Destination, Slot
from driftguide.support.files import append_bytes, durable_update, exists, write_bytes
from driftguide.support.names import folder_name
from driftguide.support.tensors import read_tensors, write_tensors


class FileStore:
    """Writes each result in `images`: in its input's form, or else as `CLASS/INDEX` in that of its kind.

    The results for a file of many items wait in a journal, a file for each batch, until the last is there.
    """

    names = ("images",)

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._journal = folder / "images" / ".unfinished"
        self._waiting: dict[str, dict[int, Tensor]] = defaultdict(dict)
        self._journal_ends: deque[int] = deque()

    def path(self, slot: Slot) -> str:
        if slot.destination:
            return f"images/{slot.destination.path}"
        return posixpath.join("images", folder_name(slot.label or ""), f"{slot.position}{slot.kind.suffix}")

    def add(self, slots: Sequence[Slot], planes: Sequence[Tensor]) -> None:
        for slot, result in zip(slots, planes, strict=True):
            if not slot.destination:
                write_bytes(self._folder / self.path(slot), slot.kind.encode(result))
            elif results := self._gathered(slot, result):
                write_bytes(self._folder / self.path(slot), _in_form(slot.destination, results))
        self._keep_waiting(slots)

    def take_over(self, slots: Sequence[Slot]) -> Iterator[Tensor]:
        journaled: dict[str, Tensor] = {}
        for path in sorted(self._journal.glob("[0-9]*.safetensors"), key=lambda path: int(path.stem)):
            journaled |= read_tensors(path)
            self._journal_ends.append(int(path.stem))
        unread: dict[str, Iterator[Picture]] = {}
        for slot in slots:
            path = self._folder / self.path(slot)
            if not (destination := slot.destination):
                yield slot.kind.read(path)
                continue
            if exists(path):
                if destination.path not in unread:
                    unread[destination.path] = destination.form.holding(path.read_bytes()).pictures()
                picture = next(unread[destination.path])
                result = destination.scale.planes(picture, picture.size)
            else:
                result = journaled[str(slot.position)]
            if self._gathered(slot, result):
                unread.pop(destination.path, None)
            yield result

    def _gathered(self, slot: Slot, result: Tensor) -> list[Tensor]:
        """All the results of a slot's file if this is its last, and else none."""
        assert slot.destination is not None
        self._waiting[slot.destination.path][slot.position] = result
        return list(self._waiting.pop(slot.destination.path).values()) if slot.destination.is_last else []

    def _keep_waiting(self, slots: Sequence[Slot]) -> None:
        """Put the results that still wait into the journal, and drop the batches that are all written."""
        waiting = {
            str(slot.position): self._waiting[slot.destination.path][slot.position].clone()
            for slot in slots
            if slot.destination and slot.destination.path in self._waiting
        }
        if waiting:
            write_tensors(self._journal / f"{slots[-1].position}.safetensors", waiting)
            self._journal_ends.append(slots[-1].position)
        oldest = min((next(iter(results)) for results in self._waiting.values()), default=math.inf)
        while self._journal_ends and self._journal_ends[0] < oldest:
            (self._journal / f"{self._journal_ends.popleft()}.safetensors").unlink(missing_ok=True)
        if not self._waiting:
            shutil.rmtree(self._journal, ignore_errors=True)


def _in_form(destination: Destination, results: Sequence[Tensor]) -> bytes:
    form = destination.form.holding(destination.form.content())
    pairs = zip(results, form.pictures(), strict=False)
    return form.rewritten([destination.scale.pixels(picture, planes) for planes, picture in pairs])


class ArrayStore:
    """Appends to `samples.npy` and `labels.csv`. The array's header counts a row only once it is whole.

    The results of input files are also written in those files' form.
    """

    names = ("samples.npy", "labels.csv")

    def __init__(self, folder: Path) -> None:
        self._array, self._table = (folder / name for name in self.names)
        self._files = FileStore(folder)

    def path(self, slot: Slot) -> str:
        return self._files.path(slot) if slot.destination else self._array.name

    def add(self, slots: Sequence[Slot], planes: Sequence[Tensor]) -> None:
        of_files = [at for at, slot in enumerate(slots) if slot.destination]
        self._files.add([slots[at] for at in of_files], [planes[at] for at in of_files])
        values = torch.stack(list(map(Slot.in_units, slots, planes))).numpy()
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
        append_bytes(self._table, csv_bytes(map(_label_row, slots)))

    def take_over(self, slots: Sequence[Slot]) -> Iterator[Tensor]:
        deque(self._files.take_over([slot for slot in slots if slot.destination]), maxlen=0)
        for slot in slots:
            # Mapping the file afresh keeps the rows that were read from piling up in memory.
            item = np.array(np.load(self._array, mmap_mode="r")[slot.position])
            yield slot.as_planes(torch.from_numpy(item))
        if slots:
            # The header may count rows that the run never recorded, and that are now to be overwritten.
            with durable_update(self._array) as file:
                file.write(_header(item[None], len(slots)))
        self._start_table(slots)

    def _start_table(self, slots: Sequence[Slot]) -> None:
        headings = ["index", "label", *(slots[0].targets if slots else ())]
        write_bytes(self._table, csv_bytes([headings, *map(_label_row, slots)]))


def _header(values: NDArray[Any], rows: int) -> bytes:
    """The header of an .npy file. NumPy pads it, so its length does not depend on the number of rows."""
    header = io.BytesIO()
    fields = {"descr": values.dtype.str, "fortran_order": False, "shape": (rows, *values.shape[1:])}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def _label_row(slot: Slot) -> list[object]:
    return [slot.position, slot.label, *slot.targets.values()]
