"""Images with channels of their own, such as MRI contrasts or a satellite's bands."""

import torch
from PIL import Image
from torch import Tensor

from driftguide.data.pixels import ImageFormat, to_pil
from driftguide.data.units import Axes, Units
from driftguide.kinds.values import ValueKind

_SHOWN_CHANNELS = 6


class Channels(ValueKind):
    example = ImageFormat.of_units(
        Units(axes=Axes(shape=(8, 8, 2), channels_last=True), lows=(0, -3), highs=(900, 1), bounded=True)
    )

    @classmethod
    def holds(cls, data_format: ImageFormat) -> bool:
        return data_format.units is not None and not data_format.is_series

    def __str__(self) -> str:
        return "{}-channel images of {}×{} pixels".format(*self.format.shape)

    def picture(self, planes: Tensor) -> Image.Image:
        """The first channels side by side, in gray."""
        return to_pil(torch.cat(list(planes[:_SHOWN_CHANNELS].nan_to_num()), 1)[None])
