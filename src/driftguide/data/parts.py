"""What every reader returns: parts, each a run of stored images with their split and labels."""

import hashlib
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice
from typing import Protocol

import numpy as np

from driftguide.data.files.decoding import BROKEN_IMAGE, Picture, decode
from driftguide.data.files.limits import check_expansion, check_pixels
from driftguide.data.files.spool import DiskArray, Spool
from driftguide.data.files.tree import DAMAGE
from driftguide.data.labels.classes import Labels
from driftguide.data.pixels import Pixels, flatten, is_gray
from driftguide.data.units import ChannelSurvey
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
    deep_types: set[str] = field(default_factory=set)
    """The NumPy types of the images that have more than 8 bits."""
    channels: ChannelSurvey | None = None
    """Of data that is not gray or colour pixels."""
    unreadable: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    """Why each image was left out that is not damaged, but past a limit or in need of an extra."""
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    def note_values(self, pixels: Pixels) -> None:
        kind = "byte" if pixels.dtype == np.uint8 else "float" if pixels.dtype.kind == "f" else "integer"
        low = float(pixels.min())
        high = float(pixels.max())
        if not math.isfinite(high - low):
            raise ValueError("it holds NaN or infinity; replace those values")
        seen = self.extremes.get(kind, (low, high))
        self.extremes[kind] = min(low, seen[0]), max(high, seen[1])
        if pixels.itemsize > 1:
            self.deep_types.add(pixels.dtype.name)


class Images(Protocol):
    def __len__(self) -> int: ...

    def name(self, index: int) -> str: ...

    def picture(self, index: int, needed: int | None) -> Picture:
        """The image without opacity, and with at least `needed` pixels a side, or else all of them."""

    def survey(self, survey: Survey) -> Sequence[int]:
        """Add to `survey`, and return the indices of the readable images.

        Page `p` of file `i` has the index `i + p * len(self)`.
        """


@dataclass(frozen=True)
class Part:
    images: Images
    splits: Sequence[str | None]
    read_labels: Callable[[], Labels]
    """Apart from the rest, so that trouble with labels need not stop a job that has no use for them."""
    unlabelled_file: str | None = None
    """The file of an array that has no labels of its own."""
    tables: Sequence[str] = ()
    """The files that describe its rows."""
    read_column: Callable[[str], Sequence[str | None] | None] = lambda heading: None
    """Each image's cell in a column, as it is written, or None if there is no such column."""


@dataclass(frozen=True)
class EncodedImages:
    """PNG, JPEG and the like, from files or from a table."""

    names: Sequence[str]
    content: Callable[[int], bytes]
    _pages: dict[int, tuple[DiskArray, bool]] = field(default_factory=dict)
    """Those of files with several are kept decoded, as finding one means passing all before it."""

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        page, file = divmod(index, len(self))
        return f"{self.names[file]}[{page}]" if index in self._pages else self.names[file]

    def picture(self, index: int, needed: int | None) -> Picture:
        if index in self._pages:
            page, white_is_zero = self._pages[index]
            return Picture(page[:], (page.shape[0], page.shape[1]), white_is_zero)
        try:
            with warnings.catch_warnings(action="ignore"):
                return _opaque(next(decode(self.content(index), self.names[index], needed)))
        except DAMAGE as error:
            raise InputError(f"{self.names[index]} changed or vanished while in use: {error}") from error

    def survey(self, survey: Survey) -> Sequence[int]:
        readable: list[int] = []
        spool = cache(Spool)
        for file, name in enumerate(self.names):
            survey.advance(1)
            try:
                content = self.content(file)
                for page, picture in enumerate(self._pictures(file, content, spool)):
                    survey.note_values(picture.pixels)
                    survey.sizes[picture.size] += 1
                    survey.colour = survey.colour or not is_gray(picture.pixels)
                    survey.stored_as_colour |= picture.pixels.shape[2] == 3
                    readable.append(file + page * len(self))
                    if page == 0:
                        survey.digest.update(content)
            except InputError as error:
                survey.refused[name] = str(error)
            except BROKEN_IMAGE:
                survey.unreadable.append(name)
        return readable

    def _pictures(self, file: int, content: bytes, spool: Callable[[], Spool]) -> Iterator[Picture]:
        pictures = map(_opaque, decode(content, self.names[file], _SURVEY_SIDE))
        first = list(islice(pictures, 2))
        if len(first) == 1:
            yield first[0]
            return
        start = spool().size
        for page, picture in enumerate(chain(first, pictures)):
            pixels = picture.pixels
            check_expansion(self.names[file], len(content), spool().size - start)
            stored = DiskArray(spool(), pixels.dtype, pixels.shape, spool().size)
            spool().append(pixels.tobytes())
            self._pages[file + page * len(self)] = stored, picture.white_is_zero
            yield picture


def _opaque(picture: Picture) -> Picture:
    return Picture(flatten(picture.pixels), picture.size, picture.white_is_zero)


def is_stack(array: DiskArray | Pixels) -> bool:
    """Whether an array is laid out as N images."""
    shape = array.shape
    gray = len(shape) == 3 and shape[2] > 4
    with_channels = len(shape) == 4 and not {1, 3, 4}.isdisjoint((shape[1], shape[3]))
    return (gray or with_channels) and 0 not in shape[1:] and array.dtype.kind in "buif"


@dataclass(frozen=True)
class ArrayImages:
    """An array of N images, each HW, HWC or CHW."""

    title: str
    array: DiskArray | Pixels

    def __post_init__(self) -> None:
        shape = self.array.shape
        if not is_stack(self.array):
            raise InputError(
                f"{self.title} is {self.array.dtype} with the shape {shape}, which is not a set of images. "
                "Save numbers as N×H×W, N×H×W×C or N×C×H×W, and give `signals` for series."
            )
        check_pixels(self.title, *(shape[2:] if self._channels_first else shape[1:3]))

    @property
    def _channels_first(self) -> bool:
        return len(self.array.shape) == 4 and self.array.shape[3] not in (1, 3, 4)

    def __len__(self) -> int:
        return self.array.shape[0]

    def name(self, index: int) -> str:
        return f"{self.title}[{index}]"

    def picture(self, index: int, needed: int | None) -> Picture:
        pixels = self._read(slice(index, index + 1))[0]
        return Picture(pixels, (pixels.shape[0], pixels.shape[1]))

    def survey(self, survey: Survey) -> Sequence[int]:
        stride = max(1, _SURVEY_CHUNK_VALUES // math.prod(self.array.shape[1:]))
        for start in range(0, len(self), stride):
            try:
                chunk = self._read(slice(start, start + stride))
                survey.note_values(chunk)
            except ValueError as error:
                raise InputError(f"Cannot use {self.title}: {error}.") from error
            survey.sizes[chunk.shape[1], chunk.shape[2]] += len(chunk)
            survey.colour |= chunk.shape[3] == 3
            survey.digest.update(chunk.tobytes())
            survey.advance(len(chunk))
        return range(len(self))

    def _read(self, rows: slice) -> Pixels:
        chunk = self.array[rows]
        chunk = chunk[..., None] if chunk.ndim == 3 else chunk
        chunk = np.moveaxis(chunk, 1, 3) if self._channels_first else chunk
        return np.stack([flatten(image) for image in chunk]) if chunk.shape[3] == 4 else chunk
