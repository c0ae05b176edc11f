"""Time series of one length, with any number of channels. Their planes are one row high."""

from PIL import Image
from torch import Tensor

from driftguide.data.pixels import ImageFormat
from driftguide.data.units import Axes, Units
from driftguide.kinds.values import ValueKind
from driftguide.plots.grid import Grid
from driftguide.plots.series import Bands, SeriesGrid, line_picture


class Series(ValueKind):
    noun = "signals"
    has_spectrum = False
    is_tiny = True
    example = ImageFormat.of_units(
        Units(axes=Axes(shape=(2, 16)), lows=(950, -0.1), highs=(1050, 0.1), bounded=False)
    )

    @classmethod
    def holds(cls, data_format: ImageFormat) -> bool:
        return data_format.is_series

    def __str__(self) -> str:
        channels, _, steps = self.format.shape
        return f"signals of {steps:,} steps" + (f" in {channels} channels" if channels > 1 else "")

    def picture(self, planes: Tensor) -> Image.Image:
        return line_picture(planes)

    def grid(self, bands: Bands) -> Grid:
        return SeriesGrid(self.format, bands)

    def change_picture(self, original: Tensor, result: Tensor, change: Tensor) -> Image.Image:
        return line_picture(result - original)

    def map_files(self, stem: str, original: Tensor, change: Tensor) -> dict[str, bytes]:
        return {}
