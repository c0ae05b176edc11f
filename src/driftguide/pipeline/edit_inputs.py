"""The images to edit, and the mask."""

import os
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import read_images
from driftguide.pipeline.inputs import Data
from driftguide.pipeline.samples import Samples
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import listing

Pictures = Data | Tensor
"""Also a CHW or NCHW tensor in [−1, 1]."""


class Originals:
    """Images from several places as one list, in the model's format."""

    def __init__(self, given: Pictures | Sequence[Pictures], target: ImageFormat) -> None:
        parts = given if isinstance(given, list | tuple) else [given]
        sets = [_read(part) for part in parts]  # type: ignore[arg-type]
        if not sets:
            raise InputError("There is no image to edit. Give a file or a folder.")
        self.sizes = frozenset().union(*(images.stored_sizes for images in sets))
        if self.sizes != {target.shape[1:]} or any(s.format.channels > target.channels for s in sets):
            log.warning(f"The images are brought to the model's {target}, and the results are such images.")
        self._sets = [images.as_format(target) for images in sets]
        self._starts = np.cumsum([0, *map(len, sets)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def name(self, index: int) -> str:
        images, at = self._find(index)
        return images.name(at)

    def images(self, indices: range) -> Tensor:
        return torch.stack([images[at][0] for images, at in map(self._find, indices)])

    def _find(self, index: int) -> tuple[ImageSet, int]:
        part = int(np.searchsorted(self._starts, index, side="right")) - 1
        return self._sets[part], index - int(self._starts[part])


def read_mask(given: Pictures, originals: Originals, target: ImageFormat) -> Tensor:
    """True where the mask is nearer white than black, which is where to paint."""
    masks = _read(given)
    if len(masks) != 1:
        raise InputError(f"Give one mask, not {len(masks):,}. It is used for every image.")
    if originals.sizes != masks.stored_sizes:
        sizes = listing([f"{height}×{width}" for height, width in sorted(originals.sizes)], 5)
        raise InputError(
            f"The mask is {masks.format.height}×{masks.format.width}, but the images are {sizes}. "
            "Give a mask of the images' size."
        )
    mask = masks.at_size(target.height, target.width)[0][0].mean(0, keepdim=True) > 0
    if mask.all() or not mask.any():
        raise InputError(
            f"The mask is all {'white or transparent' if mask.any() else 'black'}. "
            "Make it white where to paint, and black where to keep."
        )
    return mask


def _read(given: Pictures) -> ImageSet:
    if isinstance(given, str | os.PathLike):
        return read_images(given)
    if not isinstance(given, Tensor):
        return given.as_data() if isinstance(given, Samples) else given
    if given.ndim not in (3, 4) or not given.numel():
        raise InputError(f"A tensor of images must be CHW or NCHW, not of the shape {tuple(given.shape)}.")
    images = given.reshape(-1, *given.shape[-3:])
    return ImageSet.from_tensor(images, [None] * len(images))
