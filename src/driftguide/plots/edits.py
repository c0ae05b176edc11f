"""The sheet of edits: each original, its unguided reconstruction, the result, and where it changed."""

from collections.abc import Mapping
from typing import Any

from PIL import Image
from torch import Tensor

from driftguide.data.pixels import to_pil
from driftguide.plots.grid import png_bytes
from driftguide.plots.sheet import Row, sheet

_MAX_ROWS = 30


class EditSheet:
    def __init__(self) -> None:
        self._rows: list[Row] = []

    def add(self, record: Mapping[str, Any], original: Tensor, unguided: Tensor, result: Tensor) -> None:
        if len(self._rows) < _MAX_ROWS:
            name = (record["class"] or "")[:12]
            label = f"{record['index']} {name}  error {record['reconstruction_error']:.1%}"
            images = [to_pil(image) for image in (original, unguided, result)]
            self._rows.append((label, [*images, difference_map(original, result)]))

    def picture(self) -> Image.Image:
        return sheet(self._rows, ("original", "unguided", "result", "difference"))

    def png(self) -> bytes:
        return png_bytes(self.picture())


def difference_map(original: Tensor, result: Tensor) -> Image.Image:
    """Black is no change, and the brightest colour half the range or more, on the same scale for all."""
    from matplotlib import colormaps  # Slow to import, and sampling never needs it.

    change = (result - original).abs().mean(0).clamp(max=1).cpu().numpy()
    return Image.fromarray(colormaps["inferno"](change, bytes=True)[..., :3])
