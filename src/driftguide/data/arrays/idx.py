"""IDX files, as MNIST and Fashion-MNIST are distributed."""

import gzip
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, cast

import numpy as np

from driftguide.data.arrays.pixel_arrays import ArrayImages
from driftguide.data.files.limits import check_expansion
from driftguide.data.files.spool import DiskArray
from driftguide.data.files.tree import Tree, reading
from driftguide.data.labels.classes import Labels, labels_from_array, split_of_file
from driftguide.data.parts import Part
from driftguide.support.errors import InputError

_NAME = re.compile(r"(.*?)[-._]?(images|labels)?[-._]idx(\d)[-._]\w+?(\.gz)?", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(name: str) -> bool:
    return _NAME.fullmatch(name.rpartition("/")[2]) is not None


def read_idx(tree: Tree, names: Sequence[str]) -> Iterator[Part]:
    for prefix, name in _by_prefix(names, labels=False).items():
        images = ArrayImages(prefix or "images", load_idx(tree, name))
        read_labels = partial(_labels, tree, labels_file(tree, name), name, len(images))
        yield Part(images, [split_of_file(name)] * len(images), read_labels, file=name)


def labels_file(tree: Tree, images: str) -> str | None:
    """The file that has the labels for a file of images."""
    (prefix,) = _by_prefix([images], labels=False)
    return _by_prefix(tree.names, labels=True).get(prefix)


def _labels(tree: Tree, name: str | None, images: str, count: int) -> Labels:
    if name is None:
        return Labels([None] * count)
    labels = labels_from_array(load_idx(tree, name)[:], name)
    if len(labels.values) != count:
        raise InputError(
            f"{tree.describe(images)} holds {count} images, but {name} holds {len(labels.values)} labels. "
            "Download both again."
        )
    return labels


def _by_prefix(names: Sequence[str], *, labels: bool) -> dict[str, str]:
    """One file for each prefix such as `train`, since a download is often kept both packed and unpacked."""
    found: dict[str, str] = {}
    for name in names:
        match = _NAME.fullmatch(name.rpartition("/")[2])
        if match and (int(match[3]) < 3) == labels:
            found.setdefault(match[1], name)
    return found


def load_idx(tree: Tree, name: str) -> DiskArray:
    with reading(tree.describe(name), "IDX"), tree.open(name) as stored:
        file = cast(IO[bytes], gzip.open(stored)) if name.lower().endswith(".gz") else stored  # noqa: SIM115
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not magic[3]:
            raise ValueError("it does not start as an IDX file does")
        shape = tuple(np.frombuffer(file.read(4 * magic[3]), ">u4", magic[3]).tolist())
        dtype = np.dtype(_TYPES[magic[2]])
        if file is not stored:
            unpacked = math.prod(shape) * dtype.itemsize
            check_expansion(tree.describe(name), tree.size(name, packed=True), unpacked)
        return DiskArray.spooled(file, dtype, shape)
