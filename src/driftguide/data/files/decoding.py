"""From the bytes of an image file to its upright pictures, with every bit that the file holds."""

import io
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from driftguide.data.files.limits import check_pixels, too_many_pixels
from driftguide.data.files.tree import DAMAGE
from driftguide.data.pixels import Pixels, flatten
from driftguide.support.extras import import_extra

_HEIC_SUFFIXES = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".avif", *_HEIC_SUFFIXES),
)
BROKEN_IMAGE = (*DAMAGE, SyntaxError, TypeError, LookupError)
"""What `decode` raises for a damaged file. The last three come from broken PNG chunks and TIFF pages."""
# Left to itself Pillow would also open formats, such as EPS, for which it starts another program.
_FORMATS: tuple[str, ...] = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_HEIC_BRANDS = (b"ftyphei", b"ftyphev")
_PNG_BIT_DEPTH_OFFSET = 24
_QUARTER_TURNS = (5, 6, 7, 8)
_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
_THUMBNAIL_OR_MASK = 0b101
_WHITE_IS_ZERO = 0
_SEPARATE_PLANES = 2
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
    """Each page of a TIFF file, or the one picture of any other file.

    A large JPEG is decoded at a fraction of its size that still leaves `needed` pixels on each side.
    """
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        yield _array_picture(content, name)
        return
    image = _open(content, name)
    if image.format != "TIFF":
        yield _picture(image, content, name, needed)
        return
    for page in count():
        try:
            image.seek(page)
        except EOFError:
            return
        if page == 0 or not image.getexif().get(_Tag.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
            yield _picture(image, content, name, needed)


def _array_picture(content: bytes, name: str) -> Picture:
    pixels = np.atleast_3d(np.load(io.BytesIO(content), allow_pickle=False))
    if pixels.shape[2] > 4:
        pixels = np.moveaxis(pixels, 0, 2)
    height, width = pixels.shape[:2]
    check_pixels(name, height, width)
    return Picture(pixels, (height, width))


def _open(content: bytes, name: str) -> Image.Image:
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
    if (deep := _deep_colour(image, tags, content)) is not None:
        deep = deep.swapaxes(0, 1) if turned else deep
        return Picture(np.flip(deep, _FLIPPED_AXES.get(tags.get(_Tag.Orientation, 1), ())), (height, width))
    # Pillow inverts such a TIFF only if it has at most 8 bits.
    deep_gray = image.mode.startswith(("I", "F"))
    inverted = deep_gray and tags.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    if _Tag.Orientation in tags:
        ImageOps.exif_transpose(image, in_place=True)
    if not deep_gray:
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    return Picture(np.atleast_3d(np.asarray(image)), (height, width), inverted)


def _deep_colour(image: Image.Image, tags: Image.Exif, content: bytes) -> Pixels | None:
    """The channels of a 16-bit PNG or TIFF in colour, of which Pillow would keep only the high bytes."""
    if image.mode not in ("RGB", "RGBA"):
        return None
    if image.format == "PNG" and content[_PNG_BIT_DEPTH_OFFSET] == 16:
        from imagecodecs import png_decode

        return png_decode(content)
    if image.format == "TIFF" and np.max(tags.get(_Tag.BitsPerSample, 8)) == 16:
        from imagecodecs import tiff_decode

        pixels = tiff_decode(content, index=image.tell())
        if tags.get(_Tag.PlanarConfiguration) == _SEPARATE_PLANES:
            pixels = np.moveaxis(pixels, 0, 2)
        return pixels[..., : len(image.mode)]
    return None
