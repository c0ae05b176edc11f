"""Writing samples in OpenAI's layout: `arr_0` is uint8 NHWC, and `arr_1` the labels."""

import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from driftguide.data.files.spool import Spool
from driftguide.data.pixels import quantise
from driftguide.support.files import atomic_file


class NpzWriter:
    """Gathers images in a temporary file, so that memory does not grow with their number."""

    def __init__(self, class_names: Sequence[str], peak: int) -> None:
        self._names = list(class_names)
        self._peak = peak
        self._spool = Spool()
        self._count = 0
        self._labels: list[int] = []

    def add(self, images: Iterable[Tensor], classes: Sequence[str | None]) -> None:
        pixels = np.stack([quantise(image, self._peak) for image in images])
        self._spool.append(pixels.tobytes())
        self._count += len(pixels)
        shape = (self._count, *pixels.shape[1:])
        self._header = {"descr": pixels.dtype.str, "fortran_order": False, "shape": shape}
        self._labels += [self._names.index(name) for name in classes if name is not None]

    def write(self, path: Path) -> None:
        with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
            with archive.open("arr_0.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, self._header)
                self._spool.copy_to(member)
            labelled = {"arr_1": self._labels, "class_names": self._names} if self._labels else {}
            for name, values in labelled.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, np.array(values))
