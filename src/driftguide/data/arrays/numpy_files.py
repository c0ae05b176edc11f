"""Loading one NumPy array, and what its name and shape say about it."""

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from driftguide.data.files.limits import check_expansion
from driftguide.data.files.spool import DiskArray, Spool
from driftguide.data.files.tree import Tree, reading, stem
from driftguide.data.labels.classes import LABEL_WORDS, words
from driftguide.support.errors import InputError

IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data", "samples", "signals", "series"}
MASK_WORDS = {
    *("mask", "masks", "gt", "truth", "groundtruth", "seg", "segs", "segmentation", "segmentations"),
    *("annotation", "annotations", "ann", "anno", "trimap", "trimaps"),
}
LABEL_MAP_WORDS = MASK_WORDS | {"label", "labels", "lbl"}
"""The words in the name of a file, a folder or a column that may hold a label for each pixel."""
USUAL_ROW_LENGTHS = (28 * 28, 3 * 28 * 28, 3 * 32 * 32, 3 * 64 * 64)
"""The numbers of values in the flattened images of well-known data sets."""
_MIN_SIDE = 8
_ROWS_AT_ONCE = 1024
_PROBED_IMAGES = 32


def is_npy(name: str) -> bool:
    return name.lower().endswith(".npy")


def is_numpy(name: str) -> bool:
    return name.lower().endswith((".npy", ".npz"))


def is_named_as_images(name: str) -> bool:
    return stem(name) == "arr_0" or not IMAGE_WORDS.isdisjoint(words(stem(name)))


def is_named_as_labels(name: str) -> bool:
    return stem(name) == "arr_1" or not LABEL_WORDS.isdisjoint(words(stem(name)))


def members(tree: Tree, name: str) -> Tree:
    """The arrays in an `.npz` file, or an `.npy` file alone."""
    if is_npy(name):
        return tree.only([name])
    if (path := tree.path(name)) is None:
        raise InputError(f"{tree.describe(name)} is an archive in an archive. Unpack the outer one.")
    inner = Tree.of_zip(path)
    return inner.only(filter(is_npy, inner.names))


class _Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int
    order: Literal["C", "F"]


def read_header(tree: Tree, name: str) -> _Header:
    title = tree.describe(name)
    with reading(title, "a NumPy array"), tree.open(name) as file:
        version = npy.read_magic(file)
        read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read(file)
        if dtype.hasobject:
            raise InputError(f"{title} holds pickled objects, which could run code. Save a numeric array.")
        size = math.prod(shape) * dtype.itemsize
        if tree.size(name) < file.tell() + size:
            raise EOFError(f"it is shorter than the {size:,} bytes that its header promises")
        return _Header(dtype, shape, file.tell(), "F" if fortran else "C")


def load_array(tree: Tree, name: str) -> DiskArray:
    header = read_header(tree, name)
    if path := tree.path(name):
        return DiskArray(path, *header)
    check_expansion(tree.describe(name), tree.size(name, packed=True), tree.size(name))
    with reading(tree.describe(name), "a NumPy array"), tree.open(name) as file:
        file.read(header.offset)
        return DiskArray.spooled(file, header.dtype, header.shape, header.order)


def is_mask_array(tree: Tree, name: str) -> bool:
    """Whether an array beside a stack of images is named as masks, or holds a plane of labels for each."""
    is_named = not MASK_WORDS.isdisjoint(words(stem(name)))
    return (is_named or is_named_as_labels(name)) and len(read_header(tree, name).shape) > 2


def is_plane_of(shape: tuple[int, ...], image: tuple[int, ...]) -> bool:
    """Whether an array has one value for each pixel of an image, whose shortest axis may be its channels."""
    plane = tuple(side for side in shape if side > 1)
    sides = tuple(side for side in image if side > min(image)) if len(image) == 3 else image
    return len(plane) == 2 and plane == sides


def unflattened(array: DiskArray) -> DiskArray:
    """Rows of pixels as square images, as downsampled ImageNet and Quick, Draw! store them."""
    if len(array.shape) != 2 or not (array.shape[1] in USUAL_ROW_LENGTHS or array.dtype == np.uint8):
        return array
    count, length = array.shape
    channels = 1 if math.isqrt(length) ** 2 == length else 3
    side = math.isqrt(length // channels)
    if channels * side**2 != length or side < _MIN_SIDE or not count:
        return array
    if array.order == "F":  # As pandas gives them. The values of one image must follow each other.
        spool = Spool()
        for start in range(0, count, _ROWS_AT_ONCE):
            spool.append(array[start : start + _ROWS_AT_ONCE].tobytes())
        array = DiskArray(spool, array.dtype, array.shape)
    planes = replace(array, shape=(count, channels, side, side))
    interleaved = replace(array, shape=(count, side, side, channels))
    # Read in the wrong one of the two orders, neighbouring pixels are far less alike.
    clearly_smoother = _roughness(interleaved, (1, 2)) < 0.8 * _roughness(planes, (2, 3))
    return interleaved if clearly_smoother else planes


def _roughness(images: DiskArray, axes: tuple[int, int]) -> float:
    return sum(roughness(images[:_PROBED_IMAGES], axis) for axis in axes)


def roughness(values: NDArray[Any], axis: int, lag: int = 1) -> float:
    """The mean distance between values that lie `lag` apart along an axis."""
    along = np.moveaxis(values, axis, 0).astype(np.float64)
    return float(np.abs(along[lag:] - along[:-lag]).mean())
