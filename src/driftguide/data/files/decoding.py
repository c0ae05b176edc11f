"""From the bytes of an image file to its upright pictures, with every bit that the file holds."""

import io
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from driftguide.data.files.dicom import DICOM_SUFFIXES, dicom_frames, is_dicom
from driftguide.data.files.limits import check_pixels, too_many_pixels
from driftguide.data.files.nifti import NIFTI_SUFFIXES, is_nifti, nifti_slices
from driftguide.data.files.tiff import is_tiff, tiff_pages
from driftguide.data.files.tree import DAMAGE
from driftguide.data.pixels import Pixels, flatten
from driftguide.support.errors import InputError
from driftguide.support.extras import import_extra

_HEIC_SUFFIXES = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".avif", *_HEIC_SUFFIXES, *DICOM_SUFFIXES, *NIFTI_SUFFIXES),
)
BROKEN_IMAGE = (*DAMAGE, SyntaxError, TypeError, LookupError)
"""What `decode` raises for a damaged file. The last three come from broken PNG chunks and TIFF pages."""
# Left to itself Pillow would also open formats, such as EPS, for which it starts another program.
_FORMATS: tuple[str, ...] = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_HEIC_BRANDS = (b"ftyphei", b"ftyphev")
_PNG_BIT_DEPTH_OFFSET = 24
_QUARTER_TURNS = (5, 6, 7, 8)
_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
_WHITE_IS_ZERO = 0
_Tag = ExifTags.Base


class Picture(NamedTuple):
    pixels: Pixels
    """Height × width × channels. The last of 2 or 4 channels is the opacity."""
    size: tuple[int, int]
    """The height and width in the file, which `pixels` may be a fraction of."""
    white_is_zero: bool = False

    def opaque(self) -> "Picture":
        return self._replace(pixels=flatten(self.pixels))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def decode(content: bytes, name: str, needed: int | None = None) -> Iterator[Picture]:
    """Each page of a TIFF file or slice of a scan, or the one picture of any other file.

    A large JPEG is decoded at a fraction of its size that still leaves `needed` pixels on each side.
    """
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        yield _array_picture(content, name)
    elif is_dicom(content):
        frames, inverted = dicom_frames(content, name)
        yield from (Picture(pixels, frames.shape[1:3], inverted) for pixels in frames)
    elif is_nifti(name):
        yield from (Picture(pixels, pixels.shape[:2]) for pixels in nifti_slices(content, name))
    elif is_tiff(content):
        yield from _tiff_pictures(content, name)
    else:
        yield _picture(open_image(content, name), content, name, needed)


def _tiff_pictures(content: bytes, name: str) -> Iterator[Picture]:
    opened = cache(lambda: open_image(content, name))
    for page in tiff_pages(content):
        if page.has_bands:
            raise InputError(
                f"A TIFF file of {page.samples} bands is no picture. Give such files by themselves."
            )
        if page.suits_pillow:
            opened().seek(page.number)
            yield _picture(opened(), content, name, None)
        else:
            pixels = upright(page.pixels(content, name), page.tags)
            inverted = page.tags.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
            yield Picture(pixels, (pixels.shape[0], pixels.shape[1]), inverted)


def upright(pixels: Pixels, tags: Mapping[int, Any]) -> Pixels:
    orientation = tags.get(_Tag.Orientation, 1)
    turned = pixels.swapaxes(0, 1) if orientation in _QUARTER_TURNS else pixels
    return np.flip(turned, _FLIPPED_AXES.get(orientation, ()))


def _array_picture(content: bytes, name: str) -> Picture:
    pixels = np.atleast_3d(np.load(io.BytesIO(content), allow_pickle=False))
    if pixels.shape[2] > 4:
        pixels = np.moveaxis(pixels, 0, 2)
    height, width = pixels.shape[:2]
    check_pixels(name, height, width)
    return Picture(pixels, (height, width))


def open_image(content: bytes, name: str) -> Image.Image:
    formats = _FORMATS
    if content.startswith(_HEIC_BRANDS, 4) or name.lower().endswith(_HEIC_SUFFIXES):
        import_extra("pillow_heif", "heic").register_heif_opener()
        formats += ("HEIF",)
    try:
        return Image.open(io.BytesIO(content), formats=formats)
    except Image.DecompressionBombError as error:
        raise too_many_pixels(name) from error


def _picture(image: Image.Image, content: bytes, name: str, needed: int | None) -> Picture:
    width, height = image.size
    check_pixels(name, height, width)
    if needed:
        image.draft(None, (needed, needed))
    tags = image.getexif()
    turned = tags.get(_Tag.Orientation) in _QUARTER_TURNS
    if turned and image.format != "TIFF":  # Pillow gives a TIFF's size as it is when upright.
        height, width = width, height
    # Pillow would keep only the high bytes of 16-bit colour.
    if image.format == "PNG" and image.mode in ("RGB", "RGBA") and content[_PNG_BIT_DEPTH_OFFSET] == 16:
        from imagecodecs import png_decode

        return Picture(upright(png_decode(content), tags), (height, width))
    # Pillow inverts such a TIFF only if it has at most 8 bits.
    deep_gray = image.mode.startswith(("I", "F"))
    inverted = deep_gray and tags.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    if _Tag.Orientation in tags:
        ImageOps.exif_transpose(image, in_place=True)
    if not deep_gray:
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    return Picture(np.atleast_3d(np.asarray(image)), (height, width), inverted)
