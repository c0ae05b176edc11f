"""Masks among a set's files: their names, how they are told from pictures, and which pixels they mark."""

import csv
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from driftguide.data.arrays.numpy_files import (
    LABEL_MAP_WORDS,
    is_npy,
    is_numpy,
    is_plane_of,
    load_array,
    members,
    read_header,
)
from driftguide.data.files.decoding import BROKEN_IMAGE, decode, is_image
from driftguide.data.files.tables import SEPARATORS, as_columns, split_rows, table_text
from driftguide.data.files.tree import Tree, evenly, stem
from driftguide.data.labels.classes import words
from driftguide.data.labels.image_finder import ImageFinder
from driftguide.data.labels.tables import CSV_SUFFIXES
from driftguide.data.pixels import Pixels, luma
from driftguide.support.errors import InputError

_IDLE_WORDS = LABEL_MAP_WORDS | {"ground", "image", "images", "img", "sat", "rgb", "raw"}
_TWO_FILES_IN_A_ROW = re.compile(r"(?i)\.(png|jpe?g|bmp|tiff?|gif|npy)\b.*\.(png|jpe?g|bmp|tiff?|gif|npy)\b")
_PROBED_FILES = 5
_FEW_LEVELS = 16
_JPEG_BLOCK = 8

Key = tuple[str, ...]


def says_mask(name: str) -> bool:
    return not LABEL_MAP_WORDS.isdisjoint(words(name))


def stem_key(name: str) -> Key:
    """The words that the stems of an image and its mask share: 1 for both `img_1` and `1_mask`."""
    return tuple(word for word in words(name) if word not in _IDLE_WORDS)


def key_starts(name: str) -> list[Key]:
    """The keys of the images that a mask may belong to, the longest first: `1_mask_2` may be of `1`."""
    key = stem_key(name)
    return [key[:length] for length in range(len(key), 0, -1)] or [key]


def masks_among(tree: Tree) -> dict[str, list[str]]:
    """The files that are masks of other files in the tree, each with the images that a table gives it.

    A name or a table proposes a group of masks. Their pixels must bear it out, as `GT/` may hold photographs.
    """
    files = [name for name in tree.names if _may_be_a_mask(name)]
    groups = [*_named_groups(tree, files), *_twin_groups(tree, files), *_listed_groups(tree, files)]
    masks: dict[str, list[str]] = {}
    for group in groups:
        if mostly(tree, list(group), looks_like_a_mask):
            masks |= group
    return masks


def _named_groups(tree: Tree, files: Sequence[str]) -> Iterator[dict[str, list[str]]]:
    """The files of a folder that are named as masks of other files."""
    marks = {name: sorted(filter(LABEL_MAP_WORDS.__contains__, words(name))) for name in files}
    # What every path says, as under `segmentation/`, tells no file from another.
    fewest = min(map(len, marks.values()), default=0)
    groups = defaultdict(list)
    for name in files:
        if len(marks[name]) > fewest:
            groups[posixpath.dirname(name), *marks[name]].append(name)
    pictures = {stem_key(stem(name)): name for name in files if groups and len(marks[name]) == fewest}
    for group in groups.values():
        if any(_has_its_image(tree, name, pictures) for name in group):
            yield {name: [] for name in group}


def _has_its_image(tree: Tree, name: str, pictures: Mapping[Key, str]) -> bool:
    """Whether one of the `pictures` is named as the file or as its folder is."""
    keys = [*key_starts(stem(name)), stem_key(posixpath.basename(posixpath.dirname(name))) or ("",)]
    image = next(filter(None, map(pictures.get, keys)), None)
    if image and is_npy(image) and is_npy(name):
        # A table of one-hot labels looks much like a mask.
        with suppress(InputError):
            return is_plane_of(read_header(tree, name).shape, read_header(tree, image).shape)
    return image is not None


def _twin_groups(tree: Tree, files: Sequence[str]) -> Iterator[dict[str, list[str]]]:
    """The PNG files that lie beside a photograph of the same stem."""
    jpegs = {posixpath.splitext(name)[0]: name for name in files if name.lower().endswith((".jpg", ".jpeg"))}
    twins = {name: jpegs[name[:-4]] for name in files if name.lower().endswith(".png") and name[:-4] in jpegs}
    if twins and not mostly(tree, list(twins.values()), looks_like_a_mask):
        yield {name: [] for name in twins}


def _listed_groups(tree: Tree, files: Sequence[str]) -> Iterator[dict[str, list[str]]]:
    """The files in each column of a table that is headed as masks."""
    for table in (name for name in tree.names if name.lower().endswith(CSV_SUFFIXES)):
        with suppress(*BROKEN_IMAGE, csv.Error):
            text = table_text(tree, table)
            if _TWO_FILES_IN_A_ROW.search(text):
                yield from _mask_columns(table, text, ImageFinder(files))


def _mask_columns(table: str, text: str, finder: ImageFinder) -> Iterator[dict[str, list[str]]]:
    rows = split_rows(text, max(SEPARATORS, key=text.count))
    first = next((at for at, row in enumerate(rows) if any(map(_may_be_a_mask, row))), 0)
    header = max(rows[:first], key=lambda row: sum(map(bool, row)), default=[])
    masks = []
    images: list[list[str]] = [[] for _ in rows[first:]]
    for column in as_columns(header, rows[first:]):
        named = [_files_named(cell, table, finder) for cell in column.cells]
        if says_mask(column.heading):
            masks.append(named)
        else:
            images = [earlier or own for earlier, own in zip(images, named, strict=True)]
    for named in masks:
        group: dict[str, list[str]] = defaultdict(list)
        for own, of_row in zip(named, images, strict=True):
            # A bare file name may fit both the image and its mask.
            for mask in own if len(own) == 1 else filter(says_mask, own):
                group[mask] += [image for image in of_row if image != mask]
        yield group


def _files_named(cell: str, table: str, finder: ImageFinder) -> list[str]:
    return [finder.names[index] for index in finder.find(cell, table)] if _may_be_a_mask(cell) else []


def _may_be_a_mask(name: str) -> bool:
    return is_image(name) or is_npy(name)


def mostly(tree: Tree, names: Sequence[str], test: Callable[[Pixels], bool]) -> bool:
    """Whether the pixels of most of a few of the files pass the `test`."""
    verdicts = []
    for name in evenly(names, _PROBED_FILES):
        with suppress(*BROKEN_IMAGE):
            verdicts.append(test(mask_pixels(tree, name)))
    return verdicts.count(True) > verdicts.count(False)


def mask_pixels(tree: Tree, name: str) -> Pixels:
    """The stored values of a mask: a picture, an `.npy` file, or the mask in an `.npz` file."""
    if not is_numpy(name):
        return next(decode(tree.read(name), name)).pixels
    inner = members(tree, name)
    values = load_array(inner, max(inner.names, key=says_mask))[:].squeeze()
    if values.ndim == 3:  # It has a plane for each class.
        values = values.max(int(np.argmin(values.shape)))
    if values.ndim != 2 or values.dtype.kind not in "buif":
        raise ValueError(f"it is {values.dtype} with the shape {values.shape}")
    return values[..., None]


def has_few_levels(pixels: NDArray[Any]) -> bool:
    """Whether the values are a few class numbers or colours on a ground of 0."""
    return bool(pixels.min() == 0 and len(np.unique(pixels)) <= _FEW_LEVELS)


def looks_like_a_mask(pixels: Pixels) -> bool:
    """Whether an image has few levels, is flat in most places, or is black and white but for its edges."""
    values = pixels[..., :3].max(2)
    flat = (values[1:, 1:] == values[:-1, 1:]) & (values[1:, 1:] == values[1:, :-1])
    if has_few_levels(values) or flat.sum() >= 0.8 * flat.size:
        return True
    shares = values / (values.max() or 1)
    return bool(values.min() == 0 and np.mean(np.abs(shares - 0.5) > 0.3) > 0.9)


def marked(pixels: Pixels, name: str) -> NDArray[np.bool_]:
    """Where the gray or colour `pixels` of the file `name` are above 0, unless that is a JPEG's ringing."""
    if not name.lower().endswith((".jpg", ".jpeg", ".jpe", ".jfif")):
        return pixels.max(2) > 0
    values = torch.tensor(pixels).float().movedim(2, 0)
    values = luma(values) if len(values) == 3 else values
    # Ringing stays within the block of the edge that causes it, and below half of that edge's height.
    heights = F.max_pool2d(values, 2 * _JPEG_BLOCK - 1, 1, _JPEG_BLOCK - 1)
    return ((values > heights / 2) & (heights > values.max() / 16))[0].numpy()
