"""Arrays of signals, or of images with channels of their own, and how they are told from pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from driftguide.data.arrays.numpy_files import roughness
from driftguide.data.files.decoding import Picture
from driftguide.data.files.limits import check_pixels
from driftguide.data.files.spool import Array, chunks
from driftguide.data.forms.form import Form
from driftguide.data.read_options import ReadOptions
from driftguide.data.survey import Contents, Survey
from driftguide.data.units import MAX_CHANNELS, MAX_LENGTH, Axes, ChannelSurvey
from driftguide.support.console import log
from driftguide.support.errors import InputError

_PROBED_IMAGES = 4
_SHORT_WINDOW = 16


@dataclass(frozen=True)
class ValueArrays:
    """An array of signals or many-channel images, each laid out as `axes` say."""

    array: Array
    axes: Axes
    name: Callable[[int], str]
    allows_gaps: bool
    file: Form | None = None

    @classmethod
    def of_stack(cls, title: str, array: Array, axes: Axes, allows_gaps: bool = False) -> "ValueArrays":
        return cls(array, axes, lambda index: f"{title}[{index}]", allows_gaps)

    def __post_init__(self) -> None:
        channels, height, width = self.axes.planes
        check_pixels(self.name(0), height, width)
        if channels > MAX_CHANNELS or (self.axes.is_series and width > MAX_LENGTH):
            raise InputError(
                f"{self.name(0)} has {channels:,} channels of {height * width:,} values, past the limits of "
                f"{MAX_CHANNELS} channels and {MAX_LENGTH:,} steps. Put channels before steps, or cut it up."
            )

    def __len__(self) -> int:
        return self.array.shape[0]

    def picture(self, index: int, needed: int | None) -> Picture:
        return Picture(self._pixels(slice(index, index + 1))[0], self.axes.planes[1:])

    def form(self, index: int) -> Form | None:
        return self.file

    def survey(self, survey: Survey, contents: Callable[[int], Contents]) -> Sequence[int]:
        self.add_to(survey, contents(0))
        return range(len(self))

    def add_to(self, survey: Survey, contents: Contents) -> None:
        contents.channels = contents.channels or ChannelSurvey(self.axes)
        others = contents.channels.axes
        # Images may differ in their size, but signals must have one length.
        compared = slice(None) if others.is_series else slice(1)
        if others.planes[compared] != self.axes.planes[compared]:
            raise InputError(
                f"{self.name(0)} has the shape {self.axes.shape}, and others have {others.shape}. "
                "Give all the same channels, and crop or resample signals to one length."
            )
        for rows in chunks(self.array):
            chunk = self._pixels(rows)
            unusable = np.isinf(chunk) if self.allows_gaps else ~np.isfinite(chunk)
            if unusable.any():
                row = int(unusable.any((1, 2, 3)).argmax())
                raise self._missing(rows.start + row, unusable[row])
            contents.channels.add(chunk)
            contents.sizes[self.axes.planes[1:]] += len(chunk)
            survey.digest.update(chunk.tobytes())
            survey.advance(len(chunk))

    def _missing(self, index: int, unusable: NDArray[np.bool_]) -> InputError:
        steps = unusable.max((0, 2))
        first = int(steps.argmax())
        if self.axes.is_series and first and steps[first:].all():
            return unequal_lengths(f"{self.name(index)} ends after {first:,} of {len(steps):,} steps")
        place = f" at step {first + 1:,}" if self.axes.is_series else ""
        return InputError(
            f"{self.name(index)} has a missing or infinite value{place}. Fill those in, or remove what has "
            "them. `driftguide edit` fills gaps, with a model of complete data."
        )

    def _pixels(self, rows: slice) -> NDArray[Any]:
        planes = self.axes.as_planes(torch.from_numpy(np.array(self.array[rows], dtype=np.float64)))
        return planes.movedim(1, -1).numpy()


def unequal_lengths(fault: str) -> InputError:
    return InputError(f"The series have unequal lengths: {fault}. Crop or resample them to one length.")


def stack_axes(title: str, array: Array, options: ReadOptions) -> Axes | None:
    """The axes of each item, or None if the array holds ordinary images or nothing that can be read."""
    shape = array.shape[1:]
    if array.dtype.kind not in "buif" or 0 in array.shape:
        return None
    if options.signals and len(shape) not in (1, 2):
        raise InputError(f"{title} has the shape {array.shape}. `signals` are (N, L) or (N, C, L).")
    is_one_row = len(shape) == 2 and shape[0] == 1 and array.dtype != np.uint8
    if options.signals or is_one_row:
        last = len(shape) == 2 and _has_channels_last(title, array, options.channels)
        axis = "middle" if last else "last"
        log.info(f"In {title}, of the shape {array.shape}, time runs along the {axis} axis.")
        return Axes(shape=shape, channels_last=last)
    return image_axes(title, array, options.channels) if len(shape) == 3 else None


def _has_channels_last(title: str, array: Array, stated: int | None) -> bool:
    """Whether series are (N, L, C). They are (N, C, L) unless that is in doubt."""
    _, middle, last = array.shape
    if last == 1 or middle > MAX_CHANNELS:
        return True
    if stated or middle == last:
        return stated == last != middle
    probed = array[:_PROBED_IMAGES]
    # Neighbours in time are more alike than neighbouring channels are.
    if middle > last or (middle >= _SHORT_WINDOW and 2 * roughness(probed, 1) < roughness(probed, 2)):
        raise InputError(
            f"{title} has the shape {array.shape}, so time could run along either of its last two axes. Give "
            f"`channels` {last} for series of {middle} steps, or `channels` {middle} for series of {last}."
        )
    return False


def image_axes(title: str, array: Array, stated: int | None) -> Axes | None:
    """The axes of each image of a 4-D array, or None for gray, colour, or colour with opacity."""
    shape = array.shape[1:]
    first, _, last = shape
    if stated and stated not in (first, last):
        raise InputError(
            f"{title} holds images of {shape}, with no axis of {stated} `channels`. Correct that."
        )
    if stated:
        return Axes(shape=shape, channels_last=last == stated)
    is_last = last in (1, 3, 4) or (first not in (1, 3, 4) and last < first)
    count = last if is_last else first
    if count in (1, 3) or (count == 4 and has_opacity(array[:_PROBED_IMAGES], is_last)):
        return None
    return Axes(shape=shape, channels_last=is_last)


def has_opacity(items: NDArray[Any], is_last: bool) -> bool:
    """Whether a fourth channel is opacity, which unlike a measurement is level over much of a drawing."""
    if items.dtype not in (np.uint8, np.uint16):
        return False
    fourth = items[..., 3] if is_last else items[:, 3]
    drawn = fourth[fourth > 0]
    return not drawn.size or bool(np.bincount(drawn).max() >= drawn.size / 4)
