"""Arrays of signals, or of images with channels of their own, and how they are told from pixels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from driftguide.data.files.decoding import Picture
from driftguide.data.files.limits import check_pixels
from driftguide.data.files.spool import DiskArray
from driftguide.data.labels.classes import LabelOptions
from driftguide.data.parts import Survey
from driftguide.data.units import MAX_CHANNELS, MAX_LENGTH, Axes, ChannelSurvey
from driftguide.support.errors import InputError

Array = DiskArray | NDArray[Any]
_CHUNK_VALUES = 2**21
_FEW_CHANNELS = 8
_PROBED = 4


@dataclass(frozen=True)
class ValueArrays:
    """Items of one layout, from one array or from a file each."""

    count: int
    name: Callable[[int], str]
    read: Callable[[slice], NDArray[Any]]
    axes: Axes
    allows_gaps: bool = False

    @classmethod
    def of_stack(cls, title: str, array: Array, axes: Axes, allows_gaps: bool = False) -> "ValueArrays":
        return cls(array.shape[0], lambda index: f"{title}[{index}]", array.__getitem__, axes, allows_gaps)

    def __post_init__(self) -> None:
        channels, height, width = self.axes.planes
        check_pixels(self.name(0), height, width)
        if channels > MAX_CHANNELS or (self.axes.is_series and width > MAX_LENGTH):
            raise InputError(
                f"{self.name(0)} has {channels:,} channels of {height * width:,} values, past the limits of "
                f"{MAX_CHANNELS} channels and {MAX_LENGTH:,} steps. Put channels before steps, or cut it up."
            )

    def __len__(self) -> int:
        return self.count

    def picture(self, index: int, needed: int | None) -> Picture:
        return Picture(self._pixels(slice(index, index + 1))[0], self.axes.planes[1:])

    def survey(self, survey: Survey) -> Sequence[int]:
        survey.channels = found = survey.channels or ChannelSurvey(self.axes)
        theirs = found.axes
        if theirs.planes != self.axes.planes and (
            theirs.is_series or theirs.planes[0] != self.axes.planes[0]
        ):
            raise InputError(
                f"{self.name(0)} has the shape {self.axes.shape}, and others have {theirs.shape}. Give "
                "all the "
                "same channels, and crop or resample signals to one length."
            )
        stride = max(1, _CHUNK_VALUES // math.prod(self.axes.shape))
        for start in range(0, len(self), stride):
            chunk = self._pixels(slice(start, start + stride))
            unusable = np.isinf(chunk) if self.allows_gaps else ~np.isfinite(chunk)
            for row in np.flatnonzero(unusable.any((1, 2, 3)))[:1]:
                raise self._missing(start + int(row), unusable[row])
            found.add(chunk)
            survey.sizes[self.axes.planes[1:]] += len(chunk)
            survey.digest.update(chunk.tobytes())
            survey.advance(len(chunk))
        return range(len(self))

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
        planes = self.axes.as_planes(torch.from_numpy(np.array(self.read(rows), dtype=np.float64)))
        return planes.movedim(1, -1).numpy()


def unequal_lengths(fault: str) -> InputError:
    return InputError(f"The series have unequal lengths: {fault}. Crop or resample them to one length.")


def stack_axes(title: str, array: Array, options: LabelOptions) -> Axes | None:
    """Those of each item, or None if the array holds ordinary images or nothing that can be read."""
    shape = array.shape[1:]
    if array.dtype.kind not in "buif" or 0 in array.shape:
        return None
    if options.signals and len(shape) not in (1, 2):
        raise InputError(f"{title} has the shape {array.shape}. `signals` are (N, L) or (N, C, L).")
    is_one_row = len(shape) == 2 and shape[0] == 1 and array.dtype != np.uint8
    if options.signals or is_one_row:
        last = len(shape) == 2 and (shape[1] == 1 or options.channels == shape[1] != shape[0])
        return Axes(shape=shape, channels_last=last)
    return image_axes(title, shape, lambda: array[:_PROBED], options.channels) if len(shape) == 3 else None


def image_axes(
    title: str, shape: tuple[int, ...], first_items: Callable[[], NDArray[Any]], stated: int | None
) -> Axes | None:
    """None for gray, colour, or colour with opacity."""
    first, _, last = shape
    if stated and stated not in (first, last):
        raise InputError(
            f"{title} holds images of {shape}, with no axis of {stated} `channels`. Correct that."
        )
    if stated:
        return Axes(shape=shape, channels_last=last == stated)
    is_last = last in (1, 3, 4) or (first not in (1, 3, 4) and last < first)
    count = last if is_last else first
    if count in (1, 3) or (count == 4 and _has_opacity(first_items(), is_last)):
        return None
    return Axes(shape=shape, channels_last=is_last)


def has_channel_axis(shape: tuple[int, ...], files: int) -> bool:
    """Whether each of that many files of one 3-D shape is one image, and not a stack of gray ones."""
    first, middle, last = shape
    if last < min(first, middle) and (last <= _FEW_CHANNELS or first == middle):
        return files > 1
    return first <= _FEW_CHANNELS and first < min(middle, last, files)


def _has_opacity(items: NDArray[Any], is_last: bool) -> bool:
    """Opacity is level over most of what is drawn. A measurement is not."""
    if items.dtype not in (np.uint8, np.uint16):
        return False
    fourth = items[..., 3] if is_last else items[:, 3]
    drawn = fourth[fourth > 0]
    return not drawn.size or bool(np.bincount(drawn).max() >= drawn.size / 4)
