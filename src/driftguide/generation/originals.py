"""The real images that an edit or a restoration starts from, each whole and at its own size."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat, luma
from driftguide.data.reading import Size, read_images, reading_as, sides
from driftguide.generation.samples import Samples
from driftguide.options import Source
from driftguide.support.errors import InputError

Pictures = Source | ImageSet | Samples | Tensor | Image.Image
"""A tensor is CHW or NCHW, and holds floats in [−1, 1]. A mask's is above 0, or True, where to paint."""
# A sampler's own output may overshoot a little, and added noise more.
_MAX_VALUE = 5.0


class _Original(NamedTuple):
    name: str
    read: Callable[[], Tensor]
    peak: int


class Originals:
    """Images from several places as one list. With `size`, they are cropped and resized to it first."""

    def __init__(
        self,
        given: Pictures | Sequence[Pictures],
        model: ImageFormat,
        size: Size | None = None,
        **reading: Any,
    ) -> None:
        parts: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        self.sources = list(map(source_name, parts))
        self._each = [
            one
            for part in parts
            for one in (_values(part, model, size, reading) if model.units else _originals(part, model, size))
        ]
        if not self._each:
            raise InputError("There is no image to work on. Give a file or a folder.")
        self.names = [one.name for one in self._each]
        self.peak = max(one.peak for one in self._each)
        self.shapes: list[tuple[int, ...]] = []
        self.has_gaps = False
        self.image = lru_cache(1)(self._image)
        hashed = hashlib.sha256()
        for image in map(self.image, range(len(self))):
            self.shapes.append(tuple(image.shape))
            self.has_gaps |= bool(image.isnan().any())
            hashed.update(image.numpy().data)
        self.digest = hashed.hexdigest()[:16]
        """So that a stopped run is finished only from the same pixels."""

    def __len__(self) -> int:
        return len(self._each)

    def _image(self, index: int) -> Tensor:
        return self._each[index].read().contiguous()


def _originals(given: Pictures, model: ImageFormat, size: Size | None) -> Iterator[_Original]:
    if size is None and isinstance(given, Samples | Tensor):
        # Their floats are kept as they are: rounding and clipping would change a noisy image's noise.
        for index, image in enumerate(given.images if isinstance(given, Samples) else _checked(given)):
            yield _Original(f"samples[{index}]", partial(torch.clone, image), model.peak)
        return
    is_path = isinstance(given, str | os.PathLike)
    images = read_pictures(given, model.peak, size or model.shape[1:])
    images = images.as_format(model) if images.format.units else images  # That refuses them.
    target = model.at_size(*sides(size or images.format.shape[1:]))
    images = images.as_format(target.model_copy(update={"channels": images.format.channels}))
    read = images.whole if is_path and size is None else partial(_first, images)
    for index in range(len(images)):
        yield _Original(images.name(index), partial(read, index), images.format.peak)


def _values(
    given: Any, model: ImageFormat, size: Size | None, reading: dict[str, Any]
) -> Iterator[_Original]:
    """Signals, or images with channels of their own. NaN marks a gap to fill."""
    if isinstance(given, Tensor | np.ndarray):
        assert model.units is not None
        values = given.detach().cpu().numpy() if isinstance(given, Tensor) else given
        shape = model.units.axes.shape
        if shape not in (values.shape, values.shape[1:]) or not values.size or np.isinf(values).any():
            raise InputError(
                f"Give values of the shape {shape}, or a batch of them, not {values.shape}. None may be "
                "infinite."
            )
        values = values.reshape(-1, *shape)
        images = ImageSet.from_array(values, [None] * len(values), model)
    elif isinstance(given, str | os.PathLike):
        options = reading_as(model) | reading
        images = read_images(
            given, size=size or model.shape[1:], need_labels=False, allow_gaps=True, **options
        )
    else:
        images = read_pictures(given, model.peak)
    images = images.as_format(model.at_size(*sides(size)) if size else model)
    for index in range(len(images)):
        yield _Original(
            images.name(index),
            partial(_first, images, index) if size else partial(images.whole, index),
            model.peak,
        )


def _first(images: ImageSet, index: int) -> Tensor:
    return images[index][0]


def resized(image: Tensor, size: Sequence[int]) -> Tensor:
    """All of a CHW image, stretched if its proportions differ."""
    if image.shape[1:] == tuple(size):
        return image
    return F.interpolate(image[None], tuple(size), mode="bicubic", antialias=True)[0]


def with_channels(image: Tensor, channels: int) -> Tensor:
    return luma(image) if image.shape[-3] > channels else image.expand(*image.shape[:-3], channels, -1, -1)


def source_name(given: object) -> str:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else f"<{type(given).__name__}>"


def read_pictures(given: Pictures, peak: int, size: Size | None = None) -> ImageSet:
    """`size` is that at which a path is read."""
    if isinstance(given, str | os.PathLike):
        return read_images(given, size=size, need_labels=False)
    if isinstance(given, ImageSet | Samples):
        return given.as_data() if isinstance(given, Samples) else given
    if isinstance(given, Image.Image):
        if given.mode not in ("1", "L", "P", "RGB"):
            raise InputError(f"A PIL image in the mode {given.mode} must be converted, or given as a file.")
        pixels = np.atleast_3d(np.asarray(given.convert("L" if given.mode in ("1", "L") else "RGB")))
        given = torch.tensor(pixels).permute(2, 0, 1) / 127.5 - 1
        peak = 255
    images = _checked(given)
    return ImageSet.from_tensor(images, [None] * len(images), peak)


def _checked(given: object) -> Tensor:
    if not isinstance(given, Tensor):
        raise InputError(f"Give images as paths, data sets, PIL images or tensors, not {source_name(given)}.")
    if given.ndim not in (3, 4) or not given.numel() or given.shape[-3] not in (1, 3):
        raise InputError(f"A tensor of images must be CHW or NCHW, not of the shape {tuple(given.shape)}.")
    if not (given.is_floating_point() and given.abs().max() <= _MAX_VALUE):
        raise InputError("A tensor of images must hold floats in [−1, 1]. From 0 to 255, give x / 127.5 - 1.")
    return given.detach().float().cpu().reshape(-1, *given.shape[-3:])
