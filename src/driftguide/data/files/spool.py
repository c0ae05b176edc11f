"""Keeping pixels on disk, so that memory does not grow with the data."""

import math
import shutil
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from driftguide.support.errors import InputError

_CHUNK_BYTES = 4 * 2**20
_CHUNK_VALUES = 2**21


class Spool:
    """A nameless temporary file of byte strings. The system deletes it even after a crash."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object
        self._ends = array("q", [0])
        weakref.finalize(self, self.file.close)

    def append(self, content: bytes) -> None:
        try:
            self.file.write(content)
            self.file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot keep the data in the temporary folder {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or set TMPDIR to a larger disk."
            ) from error
        self._ends.append(self._ends[-1] + len(content))

    def copy_to(self, file: IO[bytes]) -> None:
        self.file.seek(0)
        shutil.copyfileobj(self.file, file)

    @property
    def size(self) -> int:
        return self._ends[-1]

    def __getitem__(self, index: int) -> bytes:
        start = self._ends[index]
        end = self._ends[index + 1]
        return np.memmap(self.file, np.uint8, "r", start, end - start).tobytes() if end > start else b""


@dataclass(frozen=True)
class DiskArray:
    """An array in a file. Each read maps it afresh, so pages once read do not pile up in the process."""

    store: Path | Spool
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int = 0
    order: Literal["C", "F"] = "C"

    @classmethod
    def spooled(
        cls, stream: IO[bytes], dtype: np.dtype[Any], shape: tuple[int, ...], order: Literal["C", "F"] = "C"
    ) -> "DiskArray":
        """Copy the array that `stream` is about to give, and no more than that."""
        spool = Spool()
        size = math.prod(shape) * dtype.itemsize
        while spool.size < size:
            if not (chunk := stream.read(min(_CHUNK_BYTES, size - spool.size))):
                raise EOFError(f"it ends after {spool.size:,} of {size:,} bytes")
            spool.append(chunk)
        stream.read(1)  # Reaching the end makes gzip and zip verify their checksums.
        return cls(spool, dtype, shape, order=order)

    def as_stack_of_one(self) -> "DiskArray":
        return replace(self, shape=(1, *self.shape))

    def __getitem__(self, index: int | slice) -> NDArray[Any]:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)[index]
        file = self.store.file if isinstance(self.store, Spool) else self.store
        return np.array(np.memmap(file, self.dtype, "r", self.offset, self.shape, self.order)[index])


Array = DiskArray | NDArray[Any]


def chunks(array: Array) -> Iterator[slice]:
    """Slices of the first axis, each small enough to hold in memory."""
    stride = max(1, _CHUNK_VALUES // math.prod(array.shape[1:]))
    return (slice(start, start + stride) for start in range(0, array.shape[0], stride))
