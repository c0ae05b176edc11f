"""Arrays of gray or colour images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from driftguide.data.files.decoding import Picture
from driftguide.data.files.limits import check_pixels
from driftguide.data.files.spool import Array, chunks
from driftguide.data.forms.form import Form
from driftguide.data.pixels import Pixels, flatten
from driftguide.data.survey import Contents, Survey
from driftguide.data.units import Axes
from driftguide.support.errors import InputError


@dataclass(frozen=True)
class ArrayImages:
    """An array of N images, each HW, HWC or CHW."""

    title: str
    array: Array
    file: Form | None = None

    def __post_init__(self) -> None:
        shape = self.array.shape
        gray = len(shape) == 3 and shape[2] > 4
        with_channels = len(shape) == 4 and not {1, 3, 4}.isdisjoint((shape[1], shape[3]))
        if not (gray or with_channels) or 0 in shape[1:] or self.array.dtype.kind not in "buif":
            raise InputError(
                f"{self.title} is {self.array.dtype} with the shape {shape}, which is not a set of images. "
                "Save numbers as N×H×W, N×H×W×C or N×C×H×W, and give `signals` for series."
            )
        check_pixels(self.title, *(shape[2:] if self._channels_first else shape[1:3]))

    @property
    def _channels_first(self) -> bool:
        return len(self.array.shape) == 4 and self.array.shape[3] not in (1, 3, 4)

    @property
    def axes(self) -> Axes:
        shape = self.array.shape[1:]
        return Axes(shape=(1, *shape)[-3:], channels_last=len(shape) == 3 and not self._channels_first)

    def __len__(self) -> int:
        return self.array.shape[0]

    def name(self, index: int) -> str:
        return f"{self.title}[{index}]"

    def picture(self, index: int, needed: int | None) -> Picture:
        pixels = self._read(slice(index, index + 1))[0]
        return Picture(pixels, (pixels.shape[0], pixels.shape[1]))

    def form(self, index: int) -> Form | None:
        return self.file

    def survey(self, survey: Survey, contents: Callable[[int], Contents]) -> Sequence[int]:
        found = contents(0)
        for rows in chunks(self.array):
            try:
                chunk = self._read(rows)
                found.note_values(chunk)
            except ValueError as error:
                raise InputError(f"Cannot use {self.title}: {str(error).rstrip('.')}.") from error
            found.sizes[chunk.shape[1], chunk.shape[2]] += len(chunk)
            found.colour |= chunk.shape[3] == 3
            survey.digest.update(chunk.tobytes())
            survey.advance(len(chunk))
        return range(len(self))

    def _read(self, rows: slice) -> Pixels:
        chunk = self.array[rows]
        chunk = chunk[..., None] if chunk.ndim == 3 else chunk
        chunk = np.moveaxis(chunk, 1, 3) if self._channels_first else chunk
        return np.stack([flatten(image) for image in chunk]) if chunk.shape[3] == 4 else chunk
