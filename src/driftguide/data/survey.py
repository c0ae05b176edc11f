"""What one pass over the images finds, and the format in which they are then read."""

import hashlib
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from driftguide.data.files.decoding import BROKEN_IMAGE
from driftguide.data.files.limits import check_pixels
from driftguide.data.pixels import EIGHT_BIT, ImageFormat, Pixels
from driftguide.data.units import ChannelSurvey
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import listing

_USUAL_RANGES = [(0.0, 1.0), EIGHT_BIT, *((0.0, 2.0**bits - 1) for bits in (10, 12, 14, 16))]


@dataclass
class Survey:
    """The progress of the pass, the files that it had to skip, and a digest of the rest."""

    advance: Callable[[int], None]
    unreadable: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    """The reason for each file that is not damaged, but past a limit or in need of an extra."""
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    @contextmanager
    def skipping(self, name: str) -> Iterator[None]:
        """Note the failure to read the file `name`, and go on."""
        try:
            yield
        except InputError as error:
            self.refused[name] = str(error)
        except BROKEN_IMAGE:
            self.unreadable.append(name)


@dataclass
class Contents:
    """The sizes, channels and values of images that are read in one format."""

    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    colour: bool = False
    stored_as_colour: bool = False
    extremes: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest pixel, for each of "byte", "integer" and "float" that occurs."""
    deep_types: set[str] = field(default_factory=set)
    """The NumPy types of the images that have more than 8 bits."""
    channels: ChannelSurvey | None = None
    """The statistics of data that is not gray or colour pixels."""

    def note_values(self, pixels: Pixels) -> None:
        kind = "byte" if pixels.dtype == np.uint8 else "float" if pixels.dtype.kind == "f" else "integer"
        low = float(pixels.min())
        high = float(pixels.max())
        if not math.isfinite(high - low):
            raise InputError("An image holds NaN or infinity. Replace those values.")
        seen = self.extremes.get(kind, (low, high))
        self.extremes[kind] = min(low, seen[0]), max(high, seen[1])
        if pixels.itemsize > 1:
            self.deep_types.add(pixels.dtype.name)

    @property
    def value_range(self) -> tuple[float, float]:
        """The lowest and highest value. Beside deeper images, 8-bit ones do not count."""
        if self.channels:
            return -1, 1
        deep = [pair for kind, pair in self.extremes.items() if kind != "byte"] or [self.extremes["byte"]]
        return min(low for low, _ in deep), max(high for _, high in deep)

    @property
    def intensity(self) -> tuple[float, float]:
        """Black and white: the narrowest usual range that holds every value, or else the values' own."""
        low, high = self.value_range
        usual = _USUAL_RANGES
        if "float" in self.extremes:
            # A maximum such as 4 is no 8-bit image, and 255.4 is no 10-bit one.
            overshoots = any(peak < high <= 1.05 * peak for _, peak in usual)
            usual = [(0.0, 1.0), (-1.0, 1.0), *(usual[1:] if high > 32 and not overshoots else [])]
        elif high == 0:
            usual = [EIGHT_BIT]
        fitting = (pair for pair in usual if pair[0] <= low and high <= pair[1])
        black, white = next(fitting, (low, high if high > low else low + 1))
        # CT that is stored with an offset of 32,768 would use a twentieth of its range.
        is_offset = white > 255 and 0 < high - low < min(low, (white - black) / 8)
        return (low, max(high, low + 256)) if is_offset else (black, white)

    def format(self, size: tuple[int, int] | None) -> ImageFormat:
        """The format of the images at `size`, or else at their own size. Signals keep their length."""
        if self.channels and self.extremes:
            raise mixed_kinds()
        if self.channels and self.channels.axes.is_series:
            return ImageFormat.of_units(self.channels.units())
        height, width = size or self._usual_size()
        check_pixels("The size", height, width)
        if self.channels:
            return ImageFormat.of_units(self.channels.units()).at_size(height, width)
        shape = {"channels": 3 if self.colour else 1, "height": height, "width": width}
        return ImageFormat.parse(shape | {"intensity": self.intensity}, "The size")

    def _usual_size(self) -> tuple[int, int]:
        if len(self.sizes) == 1:
            return next(iter(self.sizes))
        side = statistics.median_low(map(min, self.sizes.elements()))
        shown = listing([f"{height}×{width}" for (height, width), _ in self.sizes.most_common()], 5)
        log.warning(f"The sizes differ ({shown}), so the centres are read at {side}×{side}.")
        return side, side


def mixed_kinds() -> InputError:
    return InputError("The data mixes gray or colour images with arrays of other channels. Give one kind.")


def report_pixels(groups: Iterable[Contents]) -> None:
    """Say how the pixels are read, unless it is as they are stored. Each group has its own format."""
    groups = [group for group in groups if group.extremes]
    if any(group.stored_as_colour for group in groups) and not any(group.colour for group in groups):
        log.info("Every pixel is gray, so the images are read with one channel.")
    ranges = Counter(group.intensity for group in groups)
    if len(ranges) > 1:
        shown = listing([f"{black:g} to {white:g}" for (black, white), _ in ranges.most_common()], 5)
        log.warning(f"Each file is read in its own range from black to white: {shown}.")
    elif ranges and EIGHT_BIT not in ranges:
        black, white = groups[0].intensity
        lows, highs = zip(*(group.value_range for group in groups), strict=True)
        values = f"Values run from {min(lows):g} to {max(highs):g}"
        log.warning(f"{values}: {black:g} is read as black, {white:g} as white.")
