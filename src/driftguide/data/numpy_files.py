"""`.npy` and `.npz` files, in the layouts of OpenAI, Keras and MedMNIST and others like them."""

import math
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Literal

import numpy as np

from driftguide.data.labels import LABEL_WORDS, labels_from_array, split_of_file, words
from driftguide.data.limits import check_expansion
from driftguide.data.parts import ArrayImages, Part
from driftguide.data.spool import DiskArray
from driftguide.data.tree import Tree, reading
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import listing

_IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data", "samples"}
_NAME_KEYS = ("class_names", "label_names", "classes")


def is_numpy(name: str) -> bool:
    return name.lower().endswith((".npy", ".npz"))


def read_numpy(tree: Tree, names: Sequence[str]) -> Iterator[Part]:
    """Each `.npz` is a set of named arrays. So are loose `.npy` files, with labels from those beside them."""
    for name in names:
        if name.lower().endswith(".npz"):
            if (path := tree.path(name)) is None:
                raise InputError(f"{tree.describe(name)} is an archive in an archive. Unpack the outer one.")
            inner = Tree.of_zip(path)
            yield from _read_arrays(inner, [key for key in inner.names if key.endswith(".npy")], name)
    if loose := [name for name in names if name.lower().endswith(".npy")]:
        yield from _read_arrays(tree, loose, "")


def _read_arrays(tree: Tree, names: Sequence[str], outer_name: str) -> Iterator[Part]:
    label_files = [name for name in tree.names if name.lower().endswith(".npy") and _holds_labels(name)]
    name_files = [name for name in tree.names if _key(name) in _NAME_KEYS and name.endswith(".npy")]
    candidates = [name for name in names if name not in label_files + name_files]
    chosen = [name for name in candidates if _IMAGE_WORDS & set(words(_key(name))) or _key(name) == "arr_0"]
    chosen = chosen or candidates
    # In one archive, several arrays of images make sense only as different splits.
    if not chosen or (outer_name and len({split_of_file(name) for name in chosen}) < len(chosen)):
        raise InputError(
            f"Cannot tell which array of {tree.root} holds the images: it has "
            f"{listing(list(map(_key, names)))}. Name that one 'images'."
        )
    classes: list[str] = []
    for name in name_files:
        if (array := _load(tree, name)).dtype.kind in "US":
            classes = array[:].astype(str).reshape(-1).tolist()
            label_files = [other for other in label_files if other != name]
    used = {*chosen, *name_files}
    for name in chosen:
        images = ArrayImages(_key(name), _load(tree, name))
        partners = [other for other in label_files if _pairing(other) == _pairing(name)]
        if not partners and outer_name and len(chosen) == 1:
            partners = label_files
        if len(partners) > 1:
            raise InputError(
                f"{tree.describe(name)} has several label arrays: {listing(partners)}. Keep one."
            )
        labels: list[str | None] = [None] * len(images)
        if partners:
            values = _load(tree, partners[0])
            if len(values.shape) not in (1, 2) or values.shape[0] != len(images):
                raise InputError(
                    f"{tree.describe(name)} holds {len(images)} images, but the labels {partners[0]} have a "
                    f"shape {values.shape}. Give one label for each image."
                )
            labels = labels_from_array(values[:], partners[0], classes)
            used.add(partners[0])
        split = split_of_file(f"{outer_name}/{name}")
        yield Part(images, [split] * len(images), labels, classes)
    if unused := [_key(name) for name in names if name not in used]:
        log.warning(f"Ignored arrays that are not named as images or as their labels: {listing(unused)}.")


def _key(name: str) -> str:
    return PurePosixPath(name).stem


def _holds_labels(name: str) -> bool:
    return _key(name) == "arr_1" or not set(LABEL_WORDS).isdisjoint(words(_key(name)))


def _pairing(name: str) -> tuple[str, ...]:
    """What images and their labels have in common: `x_train` and `y_train` both give `train`."""
    key = "" if _key(name) in ("arr_0", "arr_1") else _key(name)
    rest = [word for word in words(key) if word not in _IMAGE_WORDS and word not in LABEL_WORDS]
    return str(PurePosixPath(name).parent), *rest


def _load(tree: Tree, name: str) -> DiskArray:
    title = tree.describe(name)
    with reading(title, "a NumPy array"), tree.open(name) as file:
        version = np.lib.format.read_magic(file)
        read = (
            np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        )
        shape, fortran, dtype = read(file)
        if dtype.hasobject:
            raise InputError(f"{title} holds pickled objects, which could run code. Save a numeric array.")
        size, order = math.prod(shape) * dtype.itemsize, _order(fortran)
        if tree.size(name) < file.tell() + size:
            raise EOFError(f"it is shorter than the {size:,} bytes that its header promises")
        if path := tree.path(name):
            return DiskArray(path, dtype, shape, file.tell(), order)
        check_expansion(title, tree.size(name, packed=True), size)
        return DiskArray.spooled(file, dtype, shape, order)


def _order(fortran: bool) -> Literal["C", "F"]:
    return "F" if fortran else "C"
