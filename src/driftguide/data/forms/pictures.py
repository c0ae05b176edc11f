"""The form of a picture file."""

import io
import posixpath
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image
from PIL.PngImagePlugin import putchunk

from driftguide.data.files.decoding import Picture, decode, open_image
from driftguide.data.files.dicom import dicom_like, is_dicom
from driftguide.data.files.nifti import is_nifti, nifti_like
from driftguide.data.files.tiff import is_tiff
from driftguide.data.forms.form import Form
from driftguide.data.forms.tiff import tiff_like
from driftguide.data.pixels import Pixels, Window, has_alpha

_PNG_SIGNATURE_BYTES = 8
_PNG_HEADER_BYTES = 33
_PNG_COLOUR_TYPE_OFFSET = 25
_PNG_GRAY_TYPES = (0, 4)
_PNG_COLOUR_AND_TEXT = {b"gAMA", b"cHRM", b"sRGB", b"cICP", b"tEXt", b"zTXt"}
_LOSSLESS = {"BMP": {}, "PPM": {}, "WEBP": {"lossless": True, "exact": True}}


class PictureForm(Form):
    """An image, or the pages of a TIFF file or of a scan. A format that loses values comes back as PNG."""

    def result_name(self) -> str:
        # A cell of a Parquet file is named as its file and row.
        name = re.sub(r"\.\w+\[(\d+)\]$", r"/\1.png", self.name)
        content = self.content()
        if is_tiff(content) or is_dicom(content) or is_nifti(name):
            return name
        stem, suffix = posixpath.splitext(name)
        if suffix.lower() == ".png" or self._keeps_format(open_image(content, self.name), content):
            return name
        return f"{stem}.png"

    def pictures(self) -> Iterator[Picture]:
        return decode(self.content(), self.name)

    def rewritten(self, items: Sequence[Pixels]) -> bytes:
        content = self.content()
        if is_tiff(content):
            return tiff_like(content, items)
        if is_dicom(content):
            return dicom_like(content, self.name, items)
        if is_nifti(self.name):
            return nifti_like(content, self.name, items)
        given = open_image(content, self.name)
        pixels = _with_own_channels(items[0], given, content)
        properties = _properties(given, pixels)
        if self._keeps_format(given, content):
            return _saved(_as_image(pixels, given), given.format, properties | _LOSSLESS[given.format or ""])
        if given.mode == "1":
            return _saved(_as_image(pixels, given), "PNG", properties)
        return _png(pixels, properties, content if given.format == "PNG" else b"")

    def _keeps_format(self, given: Image.Image, content: bytes) -> bool:
        """Whether the file is of another lossless format than PNG, and is named so."""
        suffix = posixpath.splitext(self.name)[1].lower()
        if given.format not in _LOSSLESS or Image.registered_extensions().get(suffix) != given.format:
            return False
        if given.format == "WEBP":
            return any(name == b"VP8L" for name in _webp_chunks(content))
        return not given.has_transparency_data


def _with_own_channels(pixels: Pixels, given: Image.Image, content: bytes) -> Pixels:
    """Pixels without the colour channels that decoding gave to a gray file."""
    is_gray_png = given.format == "PNG" and content[_PNG_COLOUR_TYPE_OFFSET] in _PNG_GRAY_TYPES
    if is_gray_png or given.mode == "1":
        return pixels[..., [0, -1] if has_alpha(pixels) else [0]]
    return pixels


def _properties(given: Image.Image, pixels: Pixels) -> dict[str, Any]:
    """The colour profile, the resolution and the Exif data, as Pillow's arguments for saving."""
    exif = given.getexif()
    # The pixels are upright now.
    is_turned = exif.pop(ExifTags.Base.Orientation, 1) > 4
    properties: dict[str, Any] = {}
    # Some cameras write values that their tags cannot hold, and a result must not fail for those.
    with suppress(struct.error, TypeError, ValueError):
        properties |= {"exif": exif.tobytes()} if exif else {}
    if given.mode != "CMYK" and given.info.get("icc_profile"):
        properties["icc_profile"] = given.info["icc_profile"]
    if dpi := given.info.get("dpi"):
        size = given.size if is_turned else given.size[::-1]
        step = Window.of(size, pixels.shape).step
        across, down = dpi[::-1] if is_turned else dpi
        properties["dpi"] = float(across) / step[1], float(down) / step[0]
    return properties


def _as_image(pixels: Pixels, given: Image.Image) -> Image.Image:
    if given.mode == "1":
        return Image.fromarray(pixels[..., 0] > 127)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _saved(image: Image.Image, file_format: str | None, properties: dict[str, Any]) -> bytes:
    content = io.BytesIO()
    image.save(content, file_format, **properties)
    return content.getvalue()


def _png(pixels: Pixels, properties: dict[str, Any], given: bytes) -> bytes:
    """A PNG of any depth. Pillow cannot write 16-bit colour, so it makes only the chunks of `properties`."""
    from imagecodecs import PNG, png_encode

    stored = np.ascontiguousarray(pixels, np.uint8 if pixels.itemsize == 1 else np.uint16)
    # This takes a fifth of the default's time, and makes a photograph about a tenth larger.
    quickly: dict[str, Any] = {"level": 1, "strategy": PNG.STRATEGY.RLE, "filter": PNG.FILTER.PAETH}
    encoded = bytes(png_encode(stored[..., 0] if stored.shape[2] == 1 else stored, **quickly))
    described = _png_chunks(_saved(Image.new("L", (1, 1)), "PNG", properties))
    chunks = [chunk for chunk in _png_chunks(given) if chunk[0] in _PNG_COLOUR_AND_TEXT]
    # ImageMagick keeps Exif data as text, with the orientation that no longer holds.
    chunks = [chunk for chunk in chunks if not chunk[1].startswith(b"Raw profile type")]
    chunks += [chunk for chunk in described if chunk[0][:1].islower()]
    content = io.BytesIO()
    content.write(encoded[:_PNG_HEADER_BYTES])
    for name, data in chunks:
        putchunk(content, name, data)
    content.write(encoded[_PNG_HEADER_BYTES:])
    return content.getvalue()


def _png_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = _PNG_SIGNATURE_BYTES
    while start + 8 <= len(content):
        length, name = struct.unpack_from(">I4s", content, start)
        yield name, content[start + 8 : start + 8 + length]
        start += length + 12


def _webp_chunks(content: bytes) -> Iterator[bytes]:
    start = 12
    while start + 8 <= len(content):
        name, length = struct.unpack_from("<4sI", content, start)
        yield name
        start += 8 + length + length % 2
