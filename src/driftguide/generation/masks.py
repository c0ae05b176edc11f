"""Reading the mask of an edit, however it was painted."""

import os
from collections.abc import Set
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from driftguide.data.arrays.numpy_files import load_array
from driftguide.data.files.decoding import BROKEN_IMAGE, is_image
from driftguide.data.files.tree import Tree
from driftguide.data.masks import has_few_levels, mask_pixels
from driftguide.data.pixels import Pixels
from driftguide.data.reading import Size, sides
from driftguide.kinds.kind import Input
from driftguide.kinds.pictures import as_image_set
from driftguide.support.errors import InputError
from driftguide.support.files import user_path
from driftguide.support.names import listing

_TOLERANCE = 1 / 32


def painted(given: Input, size: Size | None = None) -> Tensor:
    """A mask as 1×H×W, which is True by its transparency, by its class numbers, or where it is light."""
    if isinstance(given, str | os.PathLike) and os.fspath(given).lower().endswith(".npy"):
        tree = Tree.of_file(user_path(given))
        given = torch.from_numpy(load_array(tree, tree.names[0])[:] > 0).squeeze()
    if isinstance(given, Tensor | np.ndarray):
        given = torch.atleast_2d(torch.as_tensor(given))
    if (pixels := _stored_pixels(given)) is not None:
        if pixels.shape[2] in (2, 4):
            given = torch.from_numpy(_painted_by_opacity(pixels))
        elif has_few_levels(pixels):
            given = torch.from_numpy((pixels > 0).any(2))
    if isinstance(given, Tensor):
        given = torch.where(given[None] > 0 if given.ndim == 2 else given > 0, 1.0, -1.0)
    masks = as_image_set(given, 255)
    if len(masks) != 1:
        raise InputError(f"Give one mask, not {len(masks):,}. It is used for every image.")
    return (masks.at_size(*sides(size)) if size else masks)[0][0].mean(0, keepdim=True) > 0


def read_mask(given: Input, sizes: Set[tuple[int, ...]], size: Size | None) -> Tensor:
    """The mask of an edit, checked against its images' `sizes`. With `size`, it is resized as they were."""
    mask = painted(given, size)
    if sizes != {mask.shape[1:]}:
        shown = listing([f"{height}×{width}" for height, width in sorted(sizes)], 5)
        raise InputError(
            f"The mask is {mask.shape[1]}×{mask.shape[2]}, but the images are {shown}. "
            "Give a mask of the images' size."
        )
    if mask.all() or not mask.any():
        raise InputError(
            f"The mask is all {'white or transparent' if mask.any() else 'black'}. "
            "Make it white where to paint, and black where to keep."
        )
    return mask


def _stored_pixels(given: Input) -> Pixels | None:
    """The pixels of a mask that is a picture, with its alpha channel if it has one."""
    if isinstance(given, Image.Image):
        return np.asarray(given.convert("RGBA" if given.has_transparency_data else "RGB"))
    if isinstance(given, str | os.PathLike) and is_image(os.fspath(given)):
        tree = Tree.of_file(user_path(given))
        # The ordinary reading, which comes next, says what is wrong with the file.
        with suppress(*BROKEN_IMAGE):
            return mask_pixels(tree, tree.names[0])
    return None


def _painted_by_opacity(pixels: Pixels) -> NDArray[np.bool_]:
    """The strokes on a clear layer, the hole in a picture, or all that is white or clear among black."""
    values = pixels / np.float32(np.iinfo(pixels.dtype).max)
    colour = values[..., :-1]
    alpha = values[..., -1]
    light = colour.mean(2) > 0.5
    if alpha.min() == alpha.max():
        return (colour.any(2) if has_few_levels(colour) else light) | (alpha == 0)
    clear = alpha < (alpha.min() + alpha.max()) / 2
    solid = colour[alpha == alpha.max()]
    one_colour = np.ptp(solid, axis=0).max() < _TOLERANCE
    framed = not (clear[[0, -1]].any() or clear[:, [0, -1]].any())
    if one_colour and solid.max() > _TOLERANCE:
        return clear if framed else ~clear
    black_and_white = (np.minimum(solid, 1 - solid) < _TOLERANCE).all()
    return clear | light if black_and_white else clear
