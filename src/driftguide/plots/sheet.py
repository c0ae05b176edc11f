"""Images laid out in labelled rows and columns."""

import math
from collections.abc import Sequence
from importlib.resources import files

from PIL import Image, ImageDraw, ImageFont, ImageOps

Row = tuple[str | tuple[str, ...] | None, Sequence[Image.Image]]
"""A label, of one line or several, and the images."""
_GAP = 4
_CELL = 96
_LARGEST_CELL = 512
_HEADING = 24
_LONGEST_LABEL = 28


def thumbnail(image: Image.Image) -> Image.Image:
    return ImageOps.contain(image, (_LARGEST_CELL,) * 2) if max(image.size) > _LARGEST_CELL else image


def sheet(rows: Sequence[Row], headings: Sequence[str] = ()) -> Image.Image:
    """Every cell fits the largest image."""
    width, height = map(max, zip(*(image.size for _, images in rows for image in images), strict=True))
    zoom = max(1, _CELL // max(width, height))
    width *= zoom
    height *= zoom
    font = ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), 15)
    labels = [list(map(_shorten, label if isinstance(label, tuple) else [label])) for label, _ in rows]
    left = max(
        math.ceil(font.getlength(line)) + 4 * _GAP if line else _GAP for lines in labels for line in lines
    )
    top = _HEADING if headings else _GAP
    columns = max(len(images) for _, images in rows)
    coloured = any(image.mode == "RGB" for _, images in rows for image in images)
    size = left + columns * (width + _GAP), top + len(rows) * (height + _GAP)
    page = Image.new("RGB" if coloured else "L", size, "white")
    pen = ImageDraw.Draw(page)
    for column, heading in enumerate(headings):
        centre = left + column * (width + _GAP) + width / 2
        pen.text((centre, top / 2), heading, "black", font.font_variant(size=12), anchor="mm")
    for number, (label, (_, images)) in enumerate(zip(labels, rows, strict=True)):
        y = top + number * (height + _GAP)
        pen.text(
            (left - 2 * _GAP, y + height / 2), "\n".join(label), "black", font, anchor="rm", align="right"
        )
        for column, image in enumerate(images):
            enlarged = ImageOps.contain(image, (width, height), Image.Resampling.NEAREST)
            page.paste(enlarged, (left + column * (width + _GAP), y))
    return page


def _shorten(name: str | None) -> str:
    line = " ".join((name or "").split())
    return line if len(line) <= _LONGEST_LABEL else line[: _LONGEST_LABEL - 1] + "…"
