"""Images laid out in labelled rows and columns."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

Label = str | tuple[str, ...] | None
"""One line of text, or several."""
SheetRow = tuple[Label, Sequence[Image.Image]]
_GAP = 4
_CELL = 96
_LARGEST_CELL = 512
_HEADING = 24
_LONGEST_LABEL = 28


def thumbnail(image: Image.Image, side: int = _LARGEST_CELL) -> Image.Image:
    return ImageOps.contain(image, (side, side)) if max(image.size) > side else image


def label_font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's font, which has most alphabets. It is found without the slow import of matplotlib."""
    package = find_spec("matplotlib")
    assert package is not None
    assert package.origin is not None
    return ImageFont.truetype(Path(package.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf", size)


def sheet(rows: Sequence[SheetRow], headings: Sequence[str] = ()) -> Image.Image:
    """One page of all the rows, in cells that fit the largest image. Small images are enlarged."""
    images = [image for _, row in rows for image in row]
    width, height = _cell_size(images)
    font = label_font(15)
    labels = [_label_lines(label) for label, _ in rows]
    widest = max(font.getlength(line) for lines in labels for line in lines)
    left = math.ceil(widest) + 4 * _GAP if widest else _GAP
    top = _HEADING if headings else _GAP
    columns = max(len(row) for _, row in rows)
    size = left + columns * (width + _GAP), top + len(rows) * (height + _GAP)
    page = Image.new("RGB" if any(image.mode == "RGB" for image in images) else "L", size, "white")
    pen = ImageDraw.Draw(page)
    for column, heading in enumerate(headings):
        centre = left + column * (width + _GAP) + width / 2
        pen.text((centre, top / 2), heading, "black", font.font_variant(size=12), anchor="mm")
    for number, (_, row) in enumerate(rows):
        y = top + number * (height + _GAP)
        label = "\n".join(labels[number])
        pen.text((left - 2 * _GAP, y + height / 2), label, "black", font, anchor="rm", align="right")
        for column, image in enumerate(row):
            enlarged = ImageOps.contain(image, (width, height), Image.Resampling.NEAREST)
            page.paste(enlarged, (left + column * (width + _GAP), y))
    return page


def _cell_size(images: Sequence[Image.Image]) -> tuple[int, int]:
    width = max(image.width for image in images)
    height = max(image.height for image in images)
    zoom = max(1, _CELL // max(width, height))
    return width * zoom, height * zoom


def _label_lines(label: Label) -> list[str]:
    lines = [" ".join((line or "").split()) for line in (label if isinstance(label, tuple) else [label])]
    return [line if len(line) <= _LONGEST_LABEL else line[: _LONGEST_LABEL - 1] + "…" for line in lines]
