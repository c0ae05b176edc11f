"""TIFF files of floats or of many bands, which Pillow refuses or reads only in part."""

import io
import struct
import warnings
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, TiffImagePlugin

from driftguide.data.files.limits import check_expansion, check_pixels
from driftguide.data.pixels import Pixels

_THUMBNAIL_OR_MASK = 0b101
_SEPARATE_PLANES = 2
_BIG_TIFF = 43
_UNSIGNED, _FLOAT = 1, 3
_OPACITIES = (1, 2)
_COLOURS = {0: 1, 1: 1, 2: 3}
"""The samples that gray and RGB need, by the photometric interpretation."""
_Tag = ExifTags.Base


class Page(NamedTuple):
    number: int
    tags: dict[int, Any]

    def _each(self, tag: int, default: int) -> list[int]:
        return np.ravel(self.tags.get(tag, default)).tolist()

    @property
    def samples(self) -> int:
        return self._each(_Tag.SamplesPerPixel, 1)[0]

    @property
    def _extras(self) -> int:
        """The samples beyond gray or RGB. Other colour spaces are left to Pillow, and so have none."""
        colours = _COLOURS.get(self._each(_Tag.PhotometricInterpretation, 1)[0], self.samples)
        return self.samples - colours

    @property
    def _is_unsigned(self) -> bool:
        return self._each(_Tag.SampleFormat, _UNSIGNED)[0] == _UNSIGNED and self._bits <= 16

    @property
    def _bits(self) -> int:
        return self._each(_Tag.BitsPerSample, 1)[0]

    @property
    def has_opacity(self) -> bool:
        return self._extras == 1 and self._is_unsigned and self._each(_Tag.ExtraSamples, 0)[0] in _OPACITIES

    @property
    def has_bands(self) -> bool:
        """Whether it holds more than gray or colour and an opacity. Any three samples are colour."""
        return self._extras > 0 and self.samples != 3 and not self.has_opacity

    @property
    def suits_pillow(self) -> bool:
        if self.samples == 1:
            return self._each(_Tag.SampleFormat, _UNSIGNED)[0] != _FLOAT and self._bits <= 32
        is_deep = self._bits == 16 and self.tags.get(_Tag.PhotometricInterpretation) in _COLOURS
        return self._is_unsigned and not is_deep and not self.has_bands and self._extras < 2

    def pixels(self, content: bytes, name: str) -> Pixels:
        """Height × width × samples, as they are stored."""
        from imagecodecs import tiff_decode

        height, width = self.tags[_Tag.ImageLength], self.tags[_Tag.ImageWidth]
        check_pixels(name, height, width)
        check_expansion(name, len(content), height * width * self.samples * self._bits // 8)
        pixels = tiff_decode(content, index=self.number)
        if self.samples > 1 and self.tags.get(_Tag.PlanarConfiguration) == _SEPARATE_PLANES:
            pixels = np.moveaxis(pixels, 0, 2)
        return pixels.reshape(height, width, self.samples)


def is_tiff(content: bytes) -> bool:
    return content.startswith(tuple(TiffImagePlugin.PREFIXES))


def tiff_pages(content: bytes) -> Iterator[Page]:
    """The pages of a TIFF file, without its thumbnails and overviews."""
    file = io.BytesIO(content)
    seen = {0}
    try:
        # Pillow knows BigTIFF only by its little-endian signature.
        head = b"II+\0" + content[4:16] if _BIG_TIFF in content[2:4] else content[:8]
        directory = TiffImagePlugin.ImageFileDirectory_v2(head, prefix=content[:2])
        for number in count():
            if directory.next in seen and number:
                return
            seen.add(directory.next)
            file.seek(directory.next)
            with warnings.catch_warnings(action="ignore"):
                directory.load(file)
                tags = dict(directory)
            if number == 0 or not tags.get(_Tag.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
                yield Page(number, tags)
    except (struct.error, OverflowError) as error:
        raise ValueError(f"its tags are damaged ({error})") from error
