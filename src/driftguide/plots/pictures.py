"""Something to look at, for any kind of data."""

import torch
from PIL import Image
from torch import Tensor

from driftguide.data.pixels import ImageFormat, to_pil
from driftguide.plots.series import line_picture

_CHANNELS = 6


def picture(image: Tensor, kind: ImageFormat) -> Image.Image:
    """A signal is a plot, and channels of their own stand side by side."""
    if kind.is_series:
        return line_picture(image)
    return to_pil(torch.cat(list(image[:_CHANNELS].nan_to_num()), 1)[None] if kind.units else image)
