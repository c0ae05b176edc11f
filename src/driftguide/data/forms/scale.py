"""The way from an item's stored values to a model's planes, and back."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from driftguide.data.files.decoding import Picture
from driftguide.data.pixels import (
    ImageFormat,
    Pixels,
    as_type,
    background,
    conform,
    has_alpha,
    resized_with_opacity,
)

# Dividing by a smaller opacity would magnify the model's errors.
_MIN_OPACITY = 0.25
_OUTLINE_FADE = 8


@dataclass(frozen=True)
class Scale:
    format: ImageFormat
    byte_range: tuple[float, float]
    """The range of 8-bit images. Deeper ones span `format.intensity`."""

    def planes(self, picture: Picture, size: tuple[int, int]) -> Tensor:
        """A picture at that height and width, as C×H×W values near [−1, 1]."""
        pixels = picture.pixels if self.format.units else picture.opaque().pixels
        target = self.format if size == self.format.shape[1:] else self.format.at_size(*size)
        image = conform(pixels, self._range(pixels), target)
        return -image if picture.white_is_zero else image

    def pixels(self, picture: Picture, planes: Tensor) -> Pixels:
        """The picture with the values of `planes`. Its opacity, and each value that is unchanged, stay."""
        size = planes.shape[1], planes.shape[2]
        stored = picture.pixels
        values = self._values(-planes if picture.white_is_zero else planes, stored)
        if has_alpha(stored) and not self.format.units:
            return self._under_opacity(picture, values, self._changed(picture, planes))
        values = np.broadcast_to(as_type(values, stored.dtype), (*size, stored.shape[2]))
        # The bytes of a picture come through the planes exactly.
        if stored.dtype == np.uint8 and not self.format.units:
            return values
        return values if size != picture.size else np.where(self._changed(picture, planes), values, stored)

    def _changed(self, picture: Picture, planes: Tensor) -> Pixels:
        if tuple(planes.shape[1:]) != picture.size:
            return np.array(True)
        return (planes != self.planes(picture, picture.size)).movedim(0, 2).numpy()

    def _under_opacity(self, picture: Picture, values: Pixels, changed: Pixels) -> Pixels:
        """The colours that show as `values` over the picture's background, with the picture's opacity."""
        stored = picture.pixels
        is_resized = values.shape[:2] != picture.size
        pixels = resized_with_opacity(stored, values.shape[:2]) if is_resized else stored.copy()
        colour = pixels[..., :-1]
        opacity = pixels[..., -1:] / np.float32(np.iinfo(stored.dtype).max)
        shown = opacity * colour + (1 - opacity) * background(stored)
        # A resized outline lies not quite where the model draws it, and the gap would show as a fringe.
        gain = opacity**_OUTLINE_FADE if is_resized else 1 / np.maximum(opacity, _MIN_OPACITY)
        values = colour + gain * (values - shown)
        np.copyto(colour, as_type(values, stored.dtype), where=changed & (opacity > 0))
        return pixels

    def _range(self, pixels: Pixels) -> tuple[float, float]:
        return self.byte_range if pixels.dtype == np.uint8 else self.format.intensity

    def _values(self, planes: Tensor, like: Pixels) -> Pixels:
        """Planes in the stored units, with the channels last."""
        if self.format.units:
            return self.format.units.unscale(planes.double()).movedim(0, 2).numpy()
        black, white = self._range(like)
        precise = planes.to(torch.float32 if like.itemsize <= 2 else torch.float64)
        return (precise + 1).mul_((white - black) / 2).add_(black).movedim(0, 2).numpy()
