"""What every reader returns: parts, each a run of stored images with their split and labels."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from driftguide.data.limits import check_pixels
from driftguide.data.pixels import Pixels, decode, is_gray
from driftguide.data.spool import DiskArray
from driftguide.data.tree import DAMAGE
from driftguide.support.errors import InputError

_SURVEY_SIDE = 64
_SURVEY_CHUNK_VALUES = 2**21


@dataclass
class Survey:
    """What one pass over all the images finds."""

    advance: Callable[[int], None]
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    colour: bool = False
    stored_as_colour: bool = False
    extremes: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest value, for each of "byte", "integer" and "float" that occurs."""
    unreadable: list[str] = field(default_factory=list)
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    def note_values(self, pixels: Pixels) -> None:
        kind = "byte" if pixels.dtype == np.uint8 else "float" if pixels.dtype.kind == "f" else "integer"
        low, high = float(pixels.min()), float(pixels.max())
        if not math.isfinite(high - low):
            raise ValueError("it holds NaN or infinity")
        seen = self.extremes.get(kind, (low, high))
        self.extremes[kind] = min(low, seen[0]), max(high, seen[1])


class Images(Protocol):
    def __len__(self) -> int: ...

    def name(self, index: int) -> str: ...

    def pixels(self, index: int, needed: int) -> Pixels:
        """The image, with at least `needed` pixels a side if it has that many."""

    def survey(self, survey: Survey) -> Sequence[int]:
        """Add to `survey`, and return the indices of the readable images."""


@dataclass(frozen=True)
class Part:
    images: Images
    splits: Sequence[str | None]
    labels: Sequence[str | None]
    classes: Sequence[str] = ()
    """The class names in the file's own order, if it lists them."""


@dataclass(frozen=True)
class EncodedImages:
    """PNG, JPEG and the like, from files or from a table."""

    names: Sequence[str]
    content: Callable[[int], bytes]

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return self.names[index]

    def pixels(self, index: int, needed: int) -> Pixels:
        try:
            return decode(self.content(index), self.names[index], needed)[0]
        except DAMAGE as error:
            raise InputError(f"{self.names[index]} changed or vanished while in use: {error}") from error

    def survey(self, survey: Survey) -> Sequence[int]:
        readable = []
        for index, name in enumerate(self.names):
            survey.advance(1)
            try:
                content = self.content(index)
                pixels, size = decode(content, name, _SURVEY_SIDE)
                survey.note_values(pixels)
            except InputError:
                raise
            except (*DAMAGE, SyntaxError):  # Pillow reports a broken PNG chunk as a SyntaxError.
                survey.unreadable.append(name)
                continue
            survey.sizes[size] += 1
            survey.colour = survey.colour or not is_gray(pixels)
            survey.stored_as_colour |= pixels.shape[2] == 3
            survey.digest.update(content)
            readable.append(index)
        return readable


@dataclass(frozen=True)
class ArrayImages:
    """An array of N images, each HW, HWC or CHW."""

    title: str
    array: DiskArray | Pixels

    def __post_init__(self) -> None:
        shape = self.array.shape
        laid_out = (len(shape) == 3 and shape[2] > 4) or (
            len(shape) == 4 and {1, 3, 4} & {shape[1], shape[3]}
        )
        if not laid_out or 0 in shape[1:] or self.array.dtype.kind not in "buif":
            raise InputError(
                f"{self.title} is {self.array.dtype} with the shape {shape}, which is not a set of images. "
                "Save numbers as N×H×W, N×H×W×C or N×C×H×W, with 1, 3 or 4 channels."
            )
        check_pixels(self.title, *(shape[2:] if self._channels_first else shape[1:3]))

    @property
    def _channels_first(self) -> bool:
        return len(self.array.shape) == 4 and self.array.shape[3] not in (1, 3, 4)

    def __len__(self) -> int:
        return self.array.shape[0]

    def name(self, index: int) -> str:
        return f"{self.title}[{index}]"

    def pixels(self, index: int, needed: int) -> Pixels:
        return self._read(slice(index, index + 1))[0]

    def survey(self, survey: Survey) -> Sequence[int]:
        stride = max(1, _SURVEY_CHUNK_VALUES // math.prod(self.array.shape[1:]))
        for start in range(0, len(self), stride):
            chunk = self._read(slice(start, start + stride))
            try:
                survey.note_values(chunk)
            except ValueError as error:
                raise InputError(f"Cannot use {self.title}: {error}. Replace those values.") from error
            survey.sizes[chunk.shape[1], chunk.shape[2]] += len(chunk)
            survey.colour |= chunk.shape[3] == 3
            survey.digest.update(chunk.tobytes())
            survey.advance(len(chunk))
        return range(len(self))

    def _read(self, rows: slice) -> Pixels:
        chunk = self.array[rows]
        chunk = chunk[..., None] if chunk.ndim == 3 else chunk
        chunk = np.moveaxis(chunk, 1, 3) if self._channels_first else chunk
        if chunk.shape[3] != 4:
            return chunk
        if chunk.dtype != np.uint8:
            raise InputError(f"{self.title} has 4 channels of {chunk.dtype}. Save RGBA as uint8, or as RGB.")
        opacity = chunk[..., 3:] / 255
        return (chunk[..., :3] * opacity + 255 * (1 - opacity)).round().astype(np.uint8)
