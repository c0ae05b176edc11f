"""Where a run's samples go: a PNG each, or one array of values in the data's units."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from driftguide.data.files.spool import Spool
from driftguide.data.files.tables import as_number
from driftguide.data.files.tree import DAMAGE
from driftguide.data.pixels import ImageFormat, to_pil
from driftguide.plots.grid import png_bytes
from driftguide.support.errors import InputError
from driftguide.support.files import atomic_file, write_bytes
from driftguide.support.names import folder_name

VALUES = "samples.npy"
LABELS = "labels.csv"


class Store(Protocol):
    saved: int
    """How many are on the disk."""

    def add(self, image: Tensor, name: str | None) -> None: ...

    def take_over(self, classes: Sequence[str | None]) -> Iterator[Tensor]:
        """What a stopped run wrote, one for each of `classes`."""

    def flush(self) -> None: ...


class PngStore:
    def __init__(self, folder: Path, peak: int) -> None:
        self.saved = 0
        self._folder = folder
        self._peak = peak

    def add(self, image: Tensor, name: str | None) -> None:
        write_bytes(self._next(name), png_bytes(to_pil(image, self._peak)))
        self.saved += 1

    def take_over(self, classes: Sequence[str | None]) -> Iterator[Tensor]:
        for name in classes:
            try:
                with Image.open(self._next(name)) as file:
                    pixels = np.atleast_3d(np.asarray(file))
            except OSError as error:
                raise _cannot_finish(error) from error
            self.saved += 1
            white = 255 if pixels.dtype == np.uint8 else self._peak
            yield torch.from_numpy(pixels / (white / 2) - 1).float().permute(2, 0, 1)

    def flush(self) -> None:
        pass

    def _next(self, name: str | None) -> Path:
        return self._folder / "images" / folder_name(name or "") / f"{self.saved}.png"


class ArrayStore:
    """Samples wait in a temporary file, so that memory does not grow with their number."""

    def __init__(self, folder: Path, image: ImageFormat) -> None:
        self.saved = 0
        self._folder = folder
        self._image = image
        self._spool = Spool()
        self._names: list[str | None] = []

    def add(self, image: Tensor, name: str | None) -> None:
        self._keep(self._image.in_units(image[None]).numpy(), name)

    def _keep(self, values: np.typing.NDArray[np.floating], name: str | None) -> None:
        self._spool.append(values.tobytes())
        self._names.append(name)
        self._header = {
            "descr": values.dtype.str,
            "fortran_order": False,
            "shape": (len(self._names), *values.shape[1:]),
        }

    def take_over(self, classes: Sequence[str | None]) -> Iterator[Tensor]:
        for name in classes:
            try:
                values = np.array(np.load(self._folder / VALUES, mmap_mode="r")[self.saved])[None]
            except (*DAMAGE, IndexError) as error:
                raise _cannot_finish(error) from error
            self._keep(values, name)
            self.saved += 1
            yield self._image.from_units(torch.from_numpy(values))[0]

    def flush(self) -> None:
        with atomic_file(self._folder / VALUES) as file:
            np.lib.format.write_array_header_1_0(file, self._header)
            self._spool.copy_to(file)
        table = io.StringIO()
        csv.writer(table).writerows([("index", "label"), *enumerate(map(_as_text, self._names))])
        write_bytes(self._folder / LABELS, table.getvalue().encode())
        self.saved = len(self._names)


def _as_text(name: str | None) -> str:
    """A spreadsheet would run a cell that starts as a formula does."""
    is_formula = name and name[0] in "=+-@\t\r" and as_number(name) is None
    return f"'{name}" if is_formula else name or ""


def _cannot_finish(error: Exception) -> InputError:
    return InputError(f"Cannot finish the run: {error}. Choose another `out`.")
