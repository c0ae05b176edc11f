"""From an encoded image to upright pixels, and from pixels to the tensor that a model takes."""

import io
import warnings
from typing import Annotated, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from pydantic import Field
from torch import Tensor

from driftguide.data.limits import check_pixels, too_many_pixels
from driftguide.support.records import Record

Pixels = NDArray[Any]
"""Height × width × 1 or 3 channels."""

EIGHT_BIT = (0.0, 255.0)
IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in [
        "png",
        "jpg",
        "jpeg",
        "jpe",
        "jfif",
        "webp",
        "bmp",
        "gif",
        "tif",
        "tiff",
        "pgm",
        "ppm",
        "pbm",
        "pnm",
        "avif",
    ]
)
# Left to itself Pillow would also open formats, such as EPS, for which it starts another program.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_QUARTER_TURNS = (5, 6, 7, 8)


class ImageFormat(Record):
    channels: Literal[1, 3]
    height: Annotated[int, Field(gt=0, le=100_000)]
    width: Annotated[int, Field(gt=0, le=100_000)]
    intensity: tuple[float, float] = EIGHT_BIT
    """The stored values that −1 and 1 stand for."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def peak(self) -> int:
        """The largest value of the whole numbers that hold such an image."""
        low, high = self.intensity
        return min(int(high - low), 65535) if high - low > 255 else 255

    def __str__(self) -> str:
        return f"{self.height}×{self.width} {'gray' if self.channels == 1 else 'colour'}"


def decode(content: bytes, name: str, needed: int) -> tuple[Pixels, tuple[int, int]]:
    """The upright pixels over white, and their full height and width.

    A large JPEG is decoded at a fraction of its size that still leaves `needed` pixels on each side.
    """
    with warnings.catch_warnings(action="ignore"):
        try:
            image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise too_many_pixels(name) from error
        width, height = image.size
        check_pixels(name, height, width)
        image.draft(None, (needed, needed))
        if image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS and image.format != "TIFF":
            height, width = width, height
        ImageOps.exif_transpose(image, in_place=True)
        if not image.mode.startswith(("I", "F")):
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            image = image if image.mode == "L" else image.convert("RGB")
        return np.atleast_3d(np.asarray(image)), (height, width)


def is_gray(pixels: Pixels) -> bool:
    return bool((pixels == pixels[..., :1]).all())


def conform(pixels: Pixels, stored: tuple[float, float], target: ImageFormat) -> Tensor:
    """A CHW tensor in [−1, 1]: crop the centre to the target's proportions, then resize."""
    height, width = pixels.shape[:2]
    zoom = min(height / target.height, width / target.width)
    rows, columns = max(1, round(target.height * zoom)), max(1, round(target.width * zoom))
    top, left = (height - rows) // 2, (width - columns) // 2
    cropped = pixels[top : top + rows, left : left + columns].astype(np.float32).transpose(2, 0, 1)
    if len(cropped) > target.channels:
        red, green, blue = cropped
        # ITU-R 601 luma, arranged so that a gray pixel keeps its exact value.
        cropped = (green + 0.299 * (red - green) + 0.114 * (blue - green))[None]
    image = torch.from_numpy((cropped - stored[0]) / ((stored[1] - stored[0]) / 2) - 1)
    if (rows, columns) != (target.height, target.width):
        image = F.interpolate(image[None], (target.height, target.width), mode="bicubic", antialias=True)[0]
    return image.clamp(-1, 1).expand(target.shape).contiguous()


def quantise(image: Tensor, peak: int = 255) -> Pixels:
    """Round a CHW tensor in [−1, 1] to whole numbers from 0 to `peak`."""
    values = ((image.float().clamp(-1, 1) + 1) * (peak / 2)).round().permute(1, 2, 0)
    return values.cpu().numpy().astype(np.uint8 if peak <= 255 else np.uint16)


def to_pil(image: Tensor, peak: int = 255) -> Image.Image:
    """Gray images keep a depth above 8 bits. Pillow has no such mode for colour."""
    pixels = quantise(image, peak if len(image) == 1 else 255)
    return Image.fromarray(pixels[..., 0] if len(image) == 1 else pixels)
