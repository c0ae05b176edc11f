"""The images to edit, and the mask."""

import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from driftguide.data.decoding import BROKEN_IMAGE, decode, is_image
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat, Pixels
from driftguide.data.reading import read_images
from driftguide.data.tree import Tree
from driftguide.generation.samples import Samples
from driftguide.options import Source
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import user_path
from driftguide.support.names import listing

Pictures = Source | ImageSet | Samples | Tensor | Image.Image
"""A tensor is CHW or NCHW, and holds floats in [−1, 1]. A mask's is above 0, or True, where to paint."""
# A sampler's own output may overshoot a little.
_MAX_VALUE = 1.5
_TOLERANCE = 1 / 32


class Originals:
    """Images from several places as one list, in the model's format."""

    def __init__(self, given: Pictures | Sequence[Pictures], target: ImageFormat) -> None:
        parts = given if isinstance(given, list | tuple) else [given]
        sets = [read_pictures(part, target.peak) for part in parts]  # type: ignore[arg-type]
        self.sources = list(map(source_name, parts))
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

    def images(self, indices: Sequence[int]) -> Tensor:
        return torch.stack([images[at][0] for images, at in map(self._find, indices)])

    def _find(self, index: int) -> tuple[ImageSet, int]:
        part = int(np.searchsorted(self._starts, index, side="right")) - 1
        return self._sets[part], index - int(self._starts[part])


def read_mask(given: Pictures, originals: Originals, target: ImageFormat) -> Tensor:
    """True where to paint: where the mask is nearer white than black, or as its transparency shows."""
    if (pixels := _with_opacity(given)) is not None:
        given = torch.from_numpy(_painted(pixels))
    elif isinstance(given, Image.Image) and given.mode == "L" and given.getextrema() == (0, 1):
        given = torch.tensor(np.asarray(given))
    if isinstance(given, Tensor):
        given = torch.where(given[None] > 0 if given.ndim == 2 else given > 0, 1.0, -1.0)
    masks = read_pictures(given, 255)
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


def _with_opacity(given: Pictures) -> Pixels | None:
    """The pixels of a mask that has an alpha channel."""
    if isinstance(given, Image.Image):
        return np.asarray(given.convert("RGBA")) if given.has_transparency_data else None
    if isinstance(given, str | os.PathLike) and is_image(os.fspath(given)):
        tree = Tree.of_file(user_path(given))
        # The ordinary reading, which comes next, says what is wrong with the file.
        with suppress(*BROKEN_IMAGE):
            pixels = next(decode(tree.read(tree.names[0]), tree.names[0])).pixels
            return pixels if pixels.shape[2] in (2, 4) else None
    return None


def _painted(pixels: Pixels) -> NDArray[np.bool_]:
    """The strokes on a clear layer, the hole in a picture, or all that is white or clear among black."""
    values = pixels / np.float32(np.iinfo(pixels.dtype).max)
    colour = values[..., :-1]
    alpha = values[..., -1]
    light = colour.mean(2) > 0.5
    if alpha.min() == alpha.max():
        return light | (alpha == 0)
    clear = alpha < (alpha.min() + alpha.max()) / 2
    solid = colour[alpha == alpha.max()]
    one_colour = np.ptp(solid, axis=0).max() < _TOLERANCE
    framed = not (clear[[0, -1]].any() or clear[:, [0, -1]].any())
    if one_colour and solid.max() > _TOLERANCE:
        return clear if framed else ~clear
    black_and_white = (np.minimum(solid, 1 - solid) < _TOLERANCE).all()
    return clear | light if black_and_white else clear


def source_name(given: object) -> str:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else f"<{type(given).__name__}>"


def read_pictures(given: Pictures, peak: int) -> ImageSet:
    if isinstance(given, str | os.PathLike):
        return read_images(given, need_labels=False)
    if isinstance(given, ImageSet | Samples):
        return given.as_data() if isinstance(given, Samples) else given
    if isinstance(given, Image.Image):
        if given.mode not in ("1", "L", "P", "RGB"):
            raise InputError(f"A PIL image in the mode {given.mode} must be converted, or given as a file.")
        pixels = np.atleast_3d(np.asarray(given.convert("L" if given.mode in ("1", "L") else "RGB")))
        given = torch.tensor(pixels).permute(2, 0, 1) / 127.5 - 1
    if not isinstance(given, Tensor):
        raise InputError(f"Give images as paths, data sets, PIL images or tensors, not {source_name(given)}.")
    if given.ndim not in (3, 4) or not given.numel():
        raise InputError(f"A tensor of images must be CHW or NCHW, not of the shape {tuple(given.shape)}.")
    if not (given.is_floating_point() and given.abs().max() <= _MAX_VALUE):
        raise InputError("A tensor of images must hold floats in [−1, 1]. From 0 to 255, give x / 127.5 - 1.")
    images = given.detach().reshape(-1, *given.shape[-3:])
    return ImageSet.from_tensor(images, [None] * len(images), peak)
