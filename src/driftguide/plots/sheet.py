"""Images of one size laid out in labelled rows and columns."""

import math
from collections.abc import Sequence
from importlib.resources import files

from PIL import Image, ImageDraw, ImageFont

Row = tuple[str | None, Sequence[Image.Image]]
_GAP = 4
_CELL = 96
_HEADING = 24
_LONGEST_LABEL = 28


def sheet(rows: Sequence[Row], headings: Sequence[str] = ()) -> Image.Image:
    first = rows[0][1][0]
    zoom = max(1, _CELL // max(first.size))
    width = first.width * zoom
    height = first.height * zoom
    font = ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), 15)
    labels = [_shorten(label) for label, _ in rows]
    left = max(math.ceil(font.getlength(label)) + 4 * _GAP if label else _GAP for label in labels)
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
        pen.text((left - 2 * _GAP, y + height / 2), label, "black", font, anchor="rm")
        for column, image in enumerate(images):
            enlarged = image.resize((width, height), Image.Resampling.NEAREST)
            page.paste(enlarged, (left + column * (width + _GAP), y))
    return page


def _shorten(name: str | None) -> str:
    line = " ".join((name or "").split())
    return line if len(line) <= _LONGEST_LABEL else line[: _LONGEST_LABEL - 1] + "…"
