"""The form of a NumPy file."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftguide.data.files.decoding import Picture
from driftguide.data.forms.form import Form
from driftguide.data.pixels import Pixels


@dataclass(frozen=True)
class ArrayForm(Form):
    """An array of one item or many, with its type and its order of axes. An archive keeps the others."""

    planes: tuple[int, int, int]
    """The channels, height and width of an item."""
    channels_last: bool
    member: str | None = None
    """The array's name, if it is in an `.npz` file."""

    def pictures(self) -> Iterator[Picture]:
        channels, height, width = self.planes
        if self.channels_last:
            items = self._array().reshape(-1, height, width, channels)
        else:
            items = np.moveaxis(self._array().reshape(-1, *self.planes), 1, 3)
        return (Picture(pixels, (height, width)) for pixels in items)

    def rewritten(self, items: Sequence[Pixels]) -> bytes:
        given = self._array()
        array = np.stack(items) if self.channels_last else np.moveaxis(np.stack(items), 3, 1)
        if items[0].shape[:2] == self.planes[1:]:
            array = array.reshape(given.shape)
        # The file may have no axis for its one item, or for its one channel.
        while array.ndim > given.ndim and 1 in array.shape[:2]:
            array = array.squeeze(array.shape.index(1))
        content = npy_bytes(np.ascontiguousarray(array, given.dtype))
        return self._archive_with(content) if self.member else content

    def _array(self) -> NDArray[Any]:
        loaded = np.load(io.BytesIO(self.content()), allow_pickle=False)
        return loaded[self.member] if self.member else loaded

    def _archive_with(self, array: bytes) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(self.content())) as given, zipfile.ZipFile(content, "w") as archive:
            for entry in given.infolist():
                archive.writestr(entry, array if entry.filename == self.member else given.read(entry))
        return content.getvalue()


def npy_bytes(values: NDArray[Any]) -> bytes:
    content = io.BytesIO()
    np.save(content, values)
    return content.getvalue()
