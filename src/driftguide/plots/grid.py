"""A contact sheet of samples, with one labelled row for each class."""

import io
import math
from collections.abc import Sequence
from importlib.resources import files

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from driftguide.data.pixels import to_pil

_GAP = 4
_CELL = 96
_LONGEST_LABEL = 28


class Grid:
    """Keeps only the images that it will show, so it can watch a run of any length."""

    COLUMNS = 10
    ROWS = 20

    def __init__(self) -> None:
        self._rows: dict[str | None, list[Image.Image]] = {}

    def add(self, images: Tensor, classes: Sequence[str | None]) -> "Grid":
        for image, name in zip(images, classes, strict=True):
            if name in self._rows or len(self._rows) < self.ROWS:
                row = self._rows.setdefault(name, [])
                if len(row) < self.COLUMNS * (self.COLUMNS if len(self._rows) == 1 else 1):
                    row.append(to_pil(image))
        return self

    def picture(self) -> Image.Image:
        rows = self._arranged()
        first = rows[0][1][0]
        zoom = max(1, _CELL // max(first.size))
        width, height = first.width * zoom, first.height * zoom
        font = ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), 15)
        margin = max(math.ceil(font.getlength(label)) + 4 * _GAP if label else _GAP for label, _ in rows)
        columns = max(len(images) for _, images in rows)
        size = margin + columns * (width + _GAP), _GAP + len(rows) * (height + _GAP)
        sheet = Image.new(first.mode, size, "white")
        pen = ImageDraw.Draw(sheet)
        for number, (label, images) in enumerate(rows):
            top = _GAP + number * (height + _GAP)
            pen.text((margin - 2 * _GAP, top + height / 2), label, "black", font, anchor="rm")
            for column, image in enumerate(images):
                enlarged = image.resize((width, height), Image.Resampling.NEAREST)
                sheet.paste(enlarged, (margin + column * (width + _GAP), top))
        return sheet

    def png(self) -> bytes:
        return png_bytes(self.picture())

    def _arranged(self) -> list[tuple[str, list[Image.Image]]]:
        """Several classes get a row each. A single class, or none, fills a block."""
        if len(self._rows) > 1:
            return [(_shorten(name), images[: self.COLUMNS]) for name, images in self._rows.items()]
        ((name, images),) = self._rows.items()
        columns = max(4, math.ceil(math.sqrt(len(images))))
        return [(_shorten(name), images[start : start + columns]) for start in range(0, len(images), columns)]


def png_bytes(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def _shorten(name: str | None) -> str:
    line = " ".join((name or "").split())
    return line if len(line) <= _LONGEST_LABEL else line[: _LONGEST_LABEL - 1] + "…"
