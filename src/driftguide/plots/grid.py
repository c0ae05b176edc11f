"""A contact sheet of samples, with one labelled row for each class."""

import io
import math
from collections.abc import Callable, Iterable, Sequence

from PIL import Image
from torch import Tensor

from driftguide.data.pixels import to_pil
from driftguide.plots.sheet import SheetRow, sheet, thumbnail


class Grid:
    """A contact sheet that keeps only the images that it will show, however long a run is."""

    COLUMNS = 10
    ROWS = 20

    def __init__(self, draw: Callable[[Tensor], Image.Image] = to_pil) -> None:
        self._draw = draw
        self._rows: dict[str | None, list[Image.Image]] = {}

    def add(self, images: Iterable[Tensor], classes: Sequence[str | None]) -> "Grid":
        for image, name in zip(images, classes, strict=True):
            if name in self._rows or len(self._rows) < self.ROWS:
                row = self._rows.setdefault(name, [])
                if len(row) < self.COLUMNS * (self.COLUMNS if len(self._rows) == 1 else 1):
                    row.append(thumbnail(self._draw(image)))
        return self

    @property
    def shown(self) -> int:
        return sum(map(len, self._rows.values()))

    def picture(self) -> Image.Image:
        return sheet(self._arranged())

    def png(self) -> bytes:
        return png_bytes(self.picture())

    def _arranged(self) -> list[SheetRow]:
        """The rows of the sheet: one for each class, or a block if there is one class or none."""
        if len(self._rows) > 1:
            return [(name, images[: self.COLUMNS]) for name, images in self._rows.items()]
        ((name, images),) = self._rows.items()
        columns = max(4, math.ceil(math.sqrt(len(images))))
        return [(name, images[start : start + columns]) for start in range(0, len(images), columns)]


def png_bytes(image: Image.Image, *, quickly: bool = False) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1 if quickly else -1)
    return buffer.getvalue()
