"""Writing a TIFF file like another: with its types, its bands, its resolution and its place on the map."""

import io
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import ExifTags

from driftguide.data.files.tiff import Page, tiff_pages
from driftguide.data.pixels import Pixels, Window, as_type, has_alpha

if TYPE_CHECKING:
    from tifffile import TiffPage

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_UNCOMPRESSED, _DEFLATE = 1, 8
_LOSSLESS = {_UNCOMPRESSED, 5, _DEFLATE, 32773, 32946, 34925, 50000}
_UNASSOCIATED_ALPHA = 2
_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION = 33550, 33922, 34264
_CAMERA_AND_AUTHOR = (271, 272, 306, 315, 33432)
_GEOTIFF_AND_GDAL = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, 34735, 34736, 34737, 42112, 42113)


def tiff_like(content: bytes, items: Sequence[Pixels]) -> bytes:
    import tifffile

    written = io.BytesIO()
    with tifffile.TiffFile(io.BytesIO(content)) as given, tifffile.TiffWriter(written) as file:
        for pixels, page in zip(items, tiff_pages(content), strict=False):
            stored = given.pages[page.number].aspage()
            layout = _layout(pixels, page, stored)
            properties = _properties(pixels, stored)
            compression = stored.compression if stored.compression in _LOSSLESS else _DEFLATE
            # Where the first page describes the whole stack, readers expect the pages to follow each other.
            is_stack = (
                compression == _UNCOMPRESSED
                and bool(given.pages.first.description)
                and not stored.description
            )
            file.write(**layout, **properties, compression=compression, contiguous=is_stack, metadata=None)
    return written.getvalue()


def _layout(pixels: Pixels, page: Page, stored: "TiffPage") -> dict[str, Any]:
    """The values in the page's own type and channels. Other colour spaces than gray and RGB become RGB."""
    if stored.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        extras = [_UNASSOCIATED_ALPHA] * has_alpha(pixels)
        return {"data": pixels, "photometric": _RGB, "extrasamples": extras}
    assert stored.dtype is not None
    if pixels.shape[2] > page.samples:
        pixels = pixels[..., [0, -1][: page.samples]]
    extras = list(stored.extrasamples)
    if page.suits_pillow and pixels.dtype == np.uint8:
        # Pillow has undone both an inversion and a multiplication by the opacity.
        pixels = 255 - pixels if stored.photometric == _WHITE_IS_ZERO else pixels
        extras = [_UNASSOCIATED_ALPHA] * has_alpha(pixels)
    values = pixels > 127 if stored.dtype == bool else as_type(pixels, stored.dtype)
    if page.samples == 1:
        return {"data": values[..., 0], "photometric": stored.photometric}
    is_planar = stored.planarconfig == 2
    return {
        "data": np.moveaxis(values, 2, 0) if is_planar else values,
        "photometric": stored.photometric,
        "planarconfig": stored.planarconfig,
        "extrasamples": extras or None,
    }


def _properties(pixels: Pixels, stored: "TiffPage") -> dict[str, Any]:
    size = stored.imagelength, stored.imagewidth
    is_turned = stored.tags.valueof(ExifTags.Base.Orientation, 1) > 4
    window = Window.of(size[::-1] if is_turned else size, pixels.shape)
    across, down = stored.resolution[::-1] if is_turned else stored.resolution
    is_cmyk = stored.photometric == 5
    return {
        "resolution": (across / window.step[1], down / window.step[0]),
        "resolutionunit": stored.resolutionunit,
        "iccprofile": None if is_cmyk else stored.iccprofile,
        # A description may state the shape.
        "description": stored.description.encode() if size == pixels.shape[:2] else None,
        "extratags": list(_kept_tags(stored, window)),
    }


def _kept_tags(stored: "TiffPage", window: Window) -> Iterator[tuple[int, int, int, Any]]:
    for tag in filter(None, map(stored.tags.get, _CAMERA_AND_AUTHOR + _GEOTIFF_AND_GDAL)):
        value = tag.value.encode() if isinstance(tag.value, str) else _on_the_map(tag.code, tag.value, window)
        yield tag.code, tag.dtype, tag.count, value


def _on_the_map(code: int, value: Any, window: Window) -> Any:
    """A tag's value, such that the result's pixels lie where the input's did."""
    down, across = window.step
    if code == _PIXEL_SCALE:
        return value[0] * across, value[1] * down, *value[2:]
    if code == _TIE_POINTS:
        points = np.reshape(value, (-1, 6)) - [window.left, window.top, 0, 0, 0, 0]
        return tuple((points / [across, down, 1, 1, 1, 1]).ravel())
    if code == _TRANSFORMATION:
        to_input = [[across, 0, 0, window.left], [0, down, 0, window.top], [0, 0, 1, 0], [0, 0, 0, 1]]
        return tuple((np.reshape(value, (4, 4)) @ to_input).ravel())
    return value
