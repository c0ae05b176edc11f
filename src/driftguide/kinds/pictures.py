"""Gray and colour images."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from driftguide import options
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat, to_pil
from driftguide.data.reading import Size, read_each_alone, read_images, sides
from driftguide.evaluation.measures import PictureMeasures
from driftguide.kinds.kind import Generated, Input, Kind, Original, Store, file_of, input_name
from driftguide.kinds.stores import FileStore
from driftguide.plots.grid import png_bytes
from driftguide.support.errors import InputError

# A sampler's own output may overshoot a little, and added noise more.
_MAX_VALUE = 5.0


class Pictures(Kind):
    example = ImageFormat(channels=1, height=8, width=8, intensity=(0, 4095))
    suffix = ".png"
    measures = PictureMeasures()
    has_picture_files = True
    augmenting = Kind.augmenting._replace(
        edits=tuple(edit._replace(varies="tone") for edit in Kind.augmenting.edits)
    )

    @classmethod
    def holds(cls, data_format: ImageFormat) -> bool:
        return data_format.units is None

    def __str__(self) -> str:
        channels, height, width = self.format.shape
        return f"{'gray' if channels == 1 else 'colour'} images of {height}×{width} pixels"

    def originals(self, given: Input, size: Size | None, reading: options.Reading) -> Iterator[Original]:
        for_labels = next(iter(reading), None)
        if for_labels:
            raise InputError(f"`{for_labels}` is for reading the data of `like`. Drop it.")
        if isinstance(given, str | os.PathLike):
            for images in read_each_alone(given, size or self.format.shape[1:]):
                yield from self._conformed(given, images, size)
        elif isinstance(given, Generated | Tensor) and size is None:
            # Rounding and clipping their floats would change a noisy image's noise.
            batch = given.images if isinstance(given, Generated) else _checked_batch(given)
            for index, image in enumerate(batch):
                own = self.format.model_copy(update={"channels": len(image)})
                yield Original(f"samples[{index}]", image.clone, Pictures(own))
        else:
            yield from self._conformed(given, as_image_set(given, self.format.peak), size)

    def _conformed(self, given: Input, images: ImageSet, size: Size | None) -> Iterator[Original]:
        """The images with their own channels, and on this model's scale if both are deep."""
        if not self.holds(images.format):
            raise InputError(f"The data is {images.format}, where {self.format} is needed. Give pictures.")
        target = self.format.at_size(*sides(size or images.format.shape[1:]))
        images = images.as_format(target.model_copy(update={"channels": images.format.channels}))
        is_whole = size is None and isinstance(given, str | os.PathLike)
        read = images.whole if is_whole else lambda index: images[index][0]
        kind = Pictures(images.format)
        for index in range(len(images)):
            yield Original(images.name(index), partial(read, index), kind, file_of(given, images, index))

    def read(self, path: Path) -> Tensor:
        with Image.open(path) as file:
            return self._from_file(file)

    def as_saved(self, planes: Tensor) -> Tensor:
        return self._from_file(self.to_pil(planes))

    def _from_file(self, file: Image.Image) -> Tensor:
        pixels = np.atleast_3d(np.asarray(file))
        black, span = (0, 255) if pixels.dtype == np.uint8 else (self.format.offset, self.format.peak)
        return torch.from_numpy((pixels - black) / (span / 2) - 1).float().permute(2, 0, 1)

    def clipped(self, planes: Tensor) -> Tensor:
        return planes.clamp(-1, 1)

    def encode(self, planes: Tensor) -> bytes:
        return png_bytes(self.to_pil(planes))

    def store(self, folder: Path, *, one_shape: bool) -> Store:
        return FileStore(folder)

    def as_data(self, items: Tensor, classes: list[str | None]) -> ImageSet:
        return ImageSet.from_tensor(items, classes, self.format.peak)

    def picture(self, planes: Tensor) -> Image.Image:
        return to_pil(planes)

    def to_pil(self, planes: Tensor) -> Image.Image:
        picture = to_pil(planes, self.format.peak)
        if picture.mode == "I;16" and self.format.offset:
            return Image.fromarray(np.asarray(picture) + self.format.offset)
        return picture

    def for_fine_tuning(self, data: ImageSet) -> ImageSet:
        """Pictures keep their own colour and depth."""
        return data if self.holds(data.format) else super().for_fine_tuning(data)


def as_image_set(given: Input, peak: int) -> ImageSet:
    """Any input as a data set. A tensor's floats are rounded to whole numbers from 0 to `peak`."""
    if isinstance(given, str | os.PathLike):
        return read_images(given, need_labels=False)
    if isinstance(given, ImageSet):
        return given
    if isinstance(given, Generated):
        return given.as_data()
    if isinstance(given, Image.Image):
        return ImageSet.from_tensor(_from_pil(given)[None], [None])
    images = _checked_batch(given)
    return ImageSet.from_tensor(images, [None] * len(images), peak)


def _from_pil(image: Image.Image) -> Tensor:
    if image.mode not in ("1", "L", "P", "RGB"):
        raise InputError(f"A PIL image in the mode {image.mode} must be converted, or given as a file.")
    pixels = np.atleast_3d(np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB")))
    return torch.tensor(pixels).permute(2, 0, 1) / 127.5 - 1


def _checked_batch(given: object) -> Tensor:
    if not isinstance(given, Tensor):
        raise InputError(f"Give images as paths, data sets, PIL images or tensors, not {input_name(given)}.")
    if given.ndim not in (3, 4) or not given.numel() or given.shape[-3] not in (1, 3):
        raise InputError(f"A tensor of images must be CHW or NCHW, not of the shape {tuple(given.shape)}.")
    if not (given.is_floating_point() and given.abs().max() <= _MAX_VALUE):
        raise InputError("A tensor of images must hold floats in [−1, 1]. From 0 to 255, give x / 127.5 - 1.")
    return given.detach().float().cpu().reshape(-1, *given.shape[-3:])
