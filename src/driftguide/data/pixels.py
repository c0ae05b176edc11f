"""From pixels to the tensor that a model takes, and back."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, PositiveInt, model_serializer, model_validator
from torch import Tensor

from driftguide.data.units import Units
from driftguide.support.records import Record

Pixels = NDArray[Any]
"""Height × width × 1 or 3 channels."""

EIGHT_BIT = (0.0, 255.0)
_NEARLY_WHITE = 7 / 8


class ImageFormat(Record):
    """The shape of one image or signal, and how its stored values map to the range [−1, 1]."""

    channels: PositiveInt
    height: Annotated[int, Field(gt=0, le=100_000)]
    width: Annotated[int, Field(gt=0, le=100_000)]
    intensity: tuple[float, float] = EIGHT_BIT
    """The stored values that −1 and 1 stand for."""
    units: Units | None = None
    """The axes and channel ranges of data that is not gray or colour pixels."""

    @model_validator(mode="after")
    def _has_its_channels(self) -> Self:
        if self.units is None and self.channels not in (1, 3):
            raise ValueError(f"gray or colour images have 1 or 3 channels, not {self.channels}")
        if self.units and self.units.axes.planes != self.shape:
            raise ValueError("its units are of another shape")
        return self

    @model_serializer(mode="wrap")
    def _without_absent_units(self, dump: Any) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if value is not None}

    @classmethod
    def of_units(cls, units: Units) -> Self:
        channels, height, width = units.axes.planes
        fields = {"channels": channels, "height": height, "width": width, "units": units}
        return cls.parse(fields, "The shape")

    @property
    def is_series(self) -> bool:
        return self.units is not None and self.units.axes.is_series

    @property
    def bounded(self) -> bool:
        return self.units is None or self.units.bounded

    def in_units(self, images: Tensor) -> Tensor:
        """A batch in the user's units and order of axes. Pixels stay in [−1, 1]."""
        return self.units.axes.from_planes(self.units.unscale(images)) if self.units else images

    def from_units(self, values: Tensor) -> Tensor:
        return self.units.scaled(self.units.axes.as_planes(values)) if self.units else values

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def peak(self) -> int:
        """The largest value of the whole numbers that hold such an image."""
        low, high = self.intensity
        return min(int(high - low), 65535) if high - low > 255 else 255

    @property
    def offset(self) -> int:
        """The value of black in a sample's file. It is 0 unless the data lay further from 0 than it spans."""
        low, high = self.intensity
        return int(low) if 255 < self.peak < low and high <= 65535 else 0

    def at_size(self, height: int, width: int) -> Self:
        units = self.units and self.units.model_copy(update={"axes": self.units.axes.at_size(height, width)})
        return self.model_copy(update={"height": height, "width": width, "units": units})

    def __str__(self) -> str:
        channels = f"{self.channels} channel{'s' * (self.channels > 1)}"
        if self.is_series:
            return f"signals of {self.width:,} steps and {channels}"
        if self.units:
            return f"{self.height}×{self.width} with {channels}"
        return f"{self.height}×{self.width} {'gray' if self.channels == 1 else 'colour'}"


class Window(NamedTuple):
    """The centre of an image, in the proportions of the size to which it is resized."""

    top: int
    left: int
    rows: int
    columns: int
    step: tuple[float, float]
    """The height and the width of a resized pixel, in the image's pixels."""

    @classmethod
    def of(cls, size: Sequence[int], target: Sequence[int]) -> Self:
        zoom = min(size[0] / target[0], size[1] / target[1])
        rows = max(1, round(target[0] * zoom))
        columns = max(1, round(target[1] * zoom))
        step = rows / target[0], columns / target[1]
        return cls((size[0] - rows) // 2, (size[1] - columns) // 2, rows, columns, step)

    @property
    def is_whole(self) -> bool:
        return self.step == (1, 1) and self.top == self.left == 0

    @property
    def first_centre(self) -> tuple[float, float]:
        """The centre of the first resized pixel, measured from that of the image's first pixel."""
        return self.top + (self.step[0] - 1) / 2, self.left + (self.step[1] - 1) / 2

    def cut(self, pixels: Pixels) -> Pixels:
        return pixels[self.top : self.top + self.rows, self.left : self.left + self.columns]


class Rescale(NamedTuple):
    """The line that takes a scan's stored values to its units."""

    slope: float
    intercept: float

    def apply(self, stored: Pixels) -> Pixels:
        return stored if self == (1, 0) else stored.astype(np.float64) * self.slope + self.intercept

    def undo(self, values: Pixels, dtype: np.dtype[Any]) -> Pixels:
        return as_type(values if self == (1, 0) else (values - self.intercept) / self.slope, dtype)


def flatten(pixels: Pixels) -> Pixels:
    """An image without its opacity, over its background."""
    if not has_alpha(pixels):
        return pixels
    if pixels.dtype.kind != "u" or pixels.itemsize > 2:
        raise ValueError(
            f"it has {pixels.shape[2]} channels of {pixels.dtype}; save RGBA as uint8, or as RGB"
        )
    colour = pixels[..., :-1]
    alpha = pixels[..., -1]
    peak = np.iinfo(pixels.dtype).max
    if alpha.min() == peak:
        return colour
    opacity = alpha[..., None].astype(f"u{2 * pixels.itemsize}")
    over_black = (colour * opacity + peak // 2) // peak
    return (over_black + (peak - opacity) if background(pixels) else over_black).astype(pixels.dtype)


def has_alpha(pixels: Pixels) -> bool:
    return pixels.shape[2] in (2, 4)


def background(pixels: Pixels) -> int:
    """The value that an image is shown over: white, or black if it is drawn in white, which would vanish."""
    alpha = pixels[..., -1]
    white = np.iinfo(pixels.dtype).max
    drawn = pixels[alpha == alpha.max()][:, :-1]
    return 0 if alpha.min() < alpha.max() and drawn.min() >= _NEARLY_WHITE * white else white


def as_type(values: Pixels, dtype: np.dtype[Any]) -> Pixels:
    """Values in a type of storage, rounded and clipped if that holds whole numbers."""
    if dtype.kind == "f" or values.dtype == dtype:
        return values.astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    rounded = np.rint(values)
    return rounded.clip(low, high, out=rounded).astype(dtype)


def is_gray(pixels: Pixels) -> bool:
    return bool((pixels == pixels[..., :1]).all())


def luma(images: Tensor) -> Tensor:
    """The brightness by ITU-R 601, arranged so that a gray pixel keeps its exact value."""
    red, green, blue = images.split(1, -3)
    return green + 0.299 * (red - green) + 0.114 * (blue - green)


def conform(pixels: Pixels, stored: tuple[float, float], target: ImageFormat) -> Tensor:
    """A CHW tensor in [−1, 1]: crop the centre to the target's proportions, then resize."""
    cropped = Window.of(pixels.shape, target.shape[1:]).cut(pixels).transpose(2, 0, 1)
    if target.units:
        image = target.units.scaled(torch.from_numpy(cropped.astype(np.float64)))
    else:
        image = torch.from_numpy(cropped.astype(np.float32))
        image = luma(image) if len(image) > target.channels else image
        image = (image - stored[0]) / ((stored[1] - stored[0]) / 2) - 1
    image = resized(image, target.shape[1:])
    return (image if target.units else image.clamp(-1, 1)).expand(target.shape).contiguous()


def resized(image: Tensor, size: Sequence[int]) -> Tensor:
    """A whole CHW image at another size, stretched if its proportions differ."""
    if image.shape[1:] == tuple(size):
        return image
    return F.interpolate(image[None], tuple(size), mode="bicubic", antialias=True)[0]


def shifted(images: Tensor, axis: int, offsets: Tensor) -> Tensor:
    """Each image moved along one axis by its offset, with its edge repeated."""
    side = images.shape[axis]
    indices = (torch.arange(side) + offsets[:, None]).clamp(0, side - 1)
    shape = [len(images), 1, 1, 1]
    shape[axis] = side
    return images.gather(axis, indices.view(shape).expand_as(images))


def resized_with_opacity(pixels: Pixels, size: Sequence[int]) -> Pixels:
    """Pixels with opacity, cropped and resized as `conform` does. The colour of clear ones does not count."""
    cropped = torch.from_numpy(Window.of(pixels.shape, size).cut(pixels).astype(np.float32)).movedim(2, 0)
    alpha = resized(cropped[-1:], size)
    colour = resized(cropped[:-1] * cropped[-1:], size) / alpha.clamp(min=0.5)
    return as_type(torch.cat([colour, alpha]).movedim(0, 2).numpy(), pixels.dtype)


def quantise(image: Tensor, peak: int = 255) -> Pixels:
    """Round CHW images in [−1, 1] to whole numbers from 0 to `peak`, with the channels last."""
    values = ((image.float().clamp(-1, 1) + 1) * (peak / 2)).round().movedim(-3, -1)
    return values.cpu().numpy().astype(np.uint8 if peak <= 255 else np.uint16)


def to_pil(image: Tensor, peak: int = 255) -> Image.Image:
    """A CHW image for Pillow. Only gray keeps more than 8 bits, as Pillow has no such mode for colour."""
    pixels = quantise(image, peak if len(image) == 1 else 255)
    return Image.fromarray(pixels[..., 0] if len(image) == 1 else pixels)
