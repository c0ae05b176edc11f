"""The sheet of an edit or a restoration: a row for each result, under the name of its input."""

from collections.abc import Sequence

from PIL import Image

from driftguide.plots.grid import png_bytes
from driftguide.plots.sheet import SheetRow, sheet, thumbnail

_LONGEST_NAME = 27


class Comparison:
    def __init__(self, headings: Sequence[str]) -> None:
        self._headings = headings
        self._rows: list[SheetRow] = []

    def add(self, name: str, remark: str, pictures: Sequence[Image.Image]) -> None:
        # The end of a path is what tells files apart.
        name = name if len(name) <= _LONGEST_NAME else f"…{name[-_LONGEST_NAME:]}"
        self._rows.append(((name, *filter(None, remark.split("\n"))), list(map(thumbnail, pictures))))

    def png(self) -> bytes:
        return png_bytes(sheet(self._rows, self._headings))
