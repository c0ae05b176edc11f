"""Pictures of where an edit changed an image. One scale holds for all of them."""

import numpy as np
from PIL import Image
from torch import Tensor

from driftguide.data.pixels import to_pil

FULL_SCALE = 0.25
"""The change that has the brightest colour, as a share of the range from black to white."""
_OPAQUE = 0.06
_FAINTEST_DEFECT = 0.4


def _colours(change: Tensor, full_scale: float, darkest: float = 0) -> Image.Image:
    from matplotlib import colormaps  # Slow to import, and sampling never needs it.

    shares = darkest + (1 - darkest) * (change / full_scale).clamp(max=1)
    return Image.fromarray(colormaps["inferno"](shares.numpy(), bytes=True)[..., :3])


def difference_map(change: Tensor) -> Image.Image:
    """A picture of the size of a change. Black is none, and the brightest colour half the range or more."""
    return _colours(change, 0.5)


def signed_map(change: Tensor) -> Image.Image:
    """A picture of a signed change. White is none, and full red or blue is `FULL_SCALE` up or down."""
    from matplotlib import colormaps

    shares = (change / FULL_SCALE).clamp(-1, 1) / 2 + 0.5
    return Image.fromarray(colormaps["bwr"](shares.numpy(), bytes=True)[..., :3])


def overlay(image: Tensor, change: Tensor) -> Image.Image:
    """The image in gray, which turns red and then yellow where it changed."""
    gray = to_pil(image.mean(0, keepdim=True)).convert("RGB")
    opacity = (change / _OPAQUE).clamp(max=1).numpy() * 255
    colours = _colours(change, FULL_SCALE, darkest=0.5)
    return Image.composite(colours, gray, Image.fromarray(opacity.astype(np.uint8)))


def defect_overlay(image: Tensor, defects: Tensor) -> Image.Image:
    """The image in gray, which turns red where a locator's map passes a half, and yellow near 1."""
    return overlay(image, (defects - _FAINTEST_DEFECT).clamp(min=0) * FULL_SCALE / (1 - _FAINTEST_DEFECT))
