"""`.npy` and `.npz` files, in the layouts of OpenAI, Keras and MedMNIST and others like them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftguide.data.files.decoding import Picture
from driftguide.data.files.limits import check_expansion
from driftguide.data.files.spool import DiskArray, Spool
from driftguide.data.files.tree import Tree, reading
from driftguide.data.labels.classes import (
    LABEL_WORDS,
    LabelOptions,
    Labels,
    check_marks,
    labels_from_array,
    split_in,
    split_of_file,
    words,
)
from driftguide.data.parts import ArrayImages, Images, Part, Survey
from driftguide.data.units import Axes
from driftguide.data.value_arrays import ValueArrays, has_channel_axis, image_axes, stack_axes
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing, name_key

_IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data", "samples", "signals", "series"}
_NAME_KEYS = ("class_names", "label_names", "classes")
_USUAL_ROWS = (28 * 28, 3 * 28 * 28, 3 * 32 * 32, 3 * 64 * 64)
_MIN_SIDE = 8
_ROWS_AT_ONCE = 1024
_PROBED_IMAGES = 32


def is_numpy(name: str) -> bool:
    return name.lower().endswith((".npy", ".npz"))


def single_images(tree: Tree, names: Sequence[str], options: LabelOptions) -> list[str]:
    """Those of the `.npy` files that hold one image each, if most of them do."""
    loose = [name for name in names if name.lower().endswith(".npy") and not _holds_labels(name)]
    # A lone H×W or 3×H×W array could as well be rows of numbers or three gray images.
    several = len(loose) > 1 and not any(map(_holds_labels, filter(is_numpy, names)))
    single = [
        name for name in loose if _is_one_image(tree, name, len(loose) if several else 1, options.channels)
    ]
    single = [] if options.signals else single
    return single if 2 * len(single) > len(loose) else []


def _is_one_image(tree: Tree, name: str, files: int, channels: int | None) -> bool:
    try:
        dtype, shape, *_ = _header(tree, name)
    except InputError:
        return False
    if dtype.kind not in "buif" or len(shape) not in (2, 3) or 0 in shape:
        return False
    if len(shape) == 3 and channels:
        return channels in (shape[0], shape[2])
    if len(shape) == 3 and shape[2] in (1, 3, 4):
        return min(shape[:2]) > 4
    named_as_set = all(word in _IMAGE_WORDS or split_in(word) for word in words(_key(name)))
    if files == 1 or named_as_set:
        return False
    return (
        shape[1] not in _USUAL_ROWS and min(shape) > 4
        if len(shape) == 2
        else shape[0] in (1, 3) or has_channel_axis(shape, files)
    )


@dataclass(frozen=True)
class _ValueFiles:
    tree: Tree
    names: Sequence[str]
    channels_last: bool
    allows_gaps: bool

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return self.names[index]

    def picture(self, index: int, needed: int | None) -> Picture:
        return self._one(index).picture(0, needed)

    def survey(self, survey: Survey) -> Sequence[int]:
        for index in range(len(self)):
            self._one(index).survey(survey)
        return range(len(self))

    def _one(self, index: int) -> ValueArrays:
        array = _as_stack_of_one(load_array(self.tree, self.names[index]))
        axes = Axes(shape=array.shape[1:], channels_last=self.channels_last)
        return ValueArrays(1, lambda _: self.names[index], array.__getitem__, axes, self.allows_gaps)


def value_files(tree: Tree, names: Sequence[str], options: LabelOptions) -> Images | None:
    """Files of one image each, if that has channels of its own."""
    if not is_numpy(names[0]) or len((first := load_array(tree, names[0])).shape) != 3:
        return None
    axes = image_axes(tree.describe(names[0]), first.shape, lambda: first[:][None], options.channels)
    if axes and not options.channels:
        log.info(f"Each file is read as one image of {axes.planes[0]} channels. `channels` says otherwise.")
    return _ValueFiles(tree, names, axes.channels_last, options.allows_gaps) if axes else None


def _as_stack_of_one(array: DiskArray) -> DiskArray:
    return replace(array, shape=(1, *array.shape))


def _read_stack(tree: Tree, name: str, options: LabelOptions) -> Images:
    array = load_array(tree, name)
    if options.signals:
        is_one = len(array.shape) == 1 or (len(array.shape) == 2 and 1 < array.shape[0] == options.channels)
        array = _as_stack_of_one(array) if is_one else array
    else:
        array = _unflattened(array)
    if axes := stack_axes(tree.describe(name), array, options):
        return ValueArrays.of_stack(_key(name), array, axes, options.allows_gaps)
    return ArrayImages(_key(name), array)


def read_numpy(tree: Tree, names: Sequence[str], options: LabelOptions) -> Iterator[Part]:
    """Each `.npz` is a set of named arrays. So are loose `.npy` files, with labels from those beside them."""
    loose = [name for name in names if name.lower().endswith(".npy")]
    archives = [name for name in names if name.lower().endswith(".npz")]
    # Statistics and features are often saved beside the images.
    kept = [name for name in archives if options.signals or _may_hold_images(*_open_archive(tree, name))]
    keeps_loose = options.signals or _may_hold_images(tree, loose)
    if kept or keeps_loose:
        skipped = sorted({*archives} - {*kept}) + ([] if keeps_loose else loose)
        if skipped:
            log.warning(f"Skipped arrays that hold no images: {listing(skipped, 5)}.")
        archives = kept
        loose = loose if keeps_loose else []
    for name in archives:
        yield from _read_arrays(*_open_archive(tree, name), name, options)
    if loose:
        yield from _read_arrays(tree, loose, "", options)


def _open_archive(tree: Tree, name: str) -> tuple[Tree, list[str]]:
    if (path := tree.path(name)) is None:
        raise InputError(f"{tree.describe(name)} is an archive in an archive. Unpack the outer one.")
    inner = Tree.of_zip(path)
    return inner, [key for key in inner.names if key.endswith(".npy")]


def _may_hold_images(tree: Tree, names: Sequence[str]) -> bool:
    shapes = (_header(tree, name).shape for name in names)
    laid_out = (len(shape) > 2 or (len(shape) == 2 and shape[1] in _USUAL_ROWS) for shape in shapes)
    return any(map(_is_named_as_images, names)) or any(laid_out)


def _is_named_as_images(name: str) -> bool:
    return _key(name) == "arr_0" or not _IMAGE_WORDS.isdisjoint(words(_key(name)))


def _read_arrays(tree: Tree, names: Sequence[str], outer_name: str, options: LabelOptions) -> Iterator[Part]:
    label_files = [name for name in tree.names if name.lower().endswith(".npy") and _holds_labels(name)]
    name_files = [name for name in tree.names if _key(name) in _NAME_KEYS and name.endswith(".npy")]
    candidates = [name for name in names if name not in label_files + name_files]
    chosen = [name for name in candidates if _is_named_as_images(name)]
    # An array with one value for each image says something of it.
    chosen = chosen or [name for name in candidates if len(_header(tree, name).shape) > 1] or candidates
    # In one archive, several arrays of images make sense only as different splits.
    if not chosen or (outer_name and len({split_of_file(name) for name in chosen}) < len(chosen)):
        raise InputError(
            f"Cannot tell which array of {tree.root} holds the images: it has "
            f"{listing(list(map(_key, names)))}. Name that one 'images'."
        )
    classes: list[str] = []
    for name in name_files:
        if (array := load_array(tree, name)).dtype.kind in "US":
            classes = array[:].astype(str).reshape(-1).tolist()
            label_files = [other for other in label_files if other != name]
    used = {*chosen, *name_files}
    pairings = set(map(_pairing, chosen))
    paired = [name for name in label_files if _pairing(name) in pairings]
    for name in chosen:
        images = _read_stack(tree, name, options)
        partners = [other for other in label_files if _pairing(other) == _pairing(name)]
        if not partners and outer_name and len(chosen) == 1:
            partners = label_files
        used.update(partners)
        read_labels = partial(
            _labels, tree, partners, name, len(images), classes, options.class_names, paired or partners
        )
        splits = [split_of_file(f"{outer_name}/{name}")] * len(images)
        column = partial(_cells, tree, name, len(images), [] if classes else partners)
        yield Part(images, splits, read_labels, None if partners else outer_name or name, read_column=column)
    used |= {
        name
        for name in names
        if not {*map(fold, options.columns)}.isdisjoint([*words(_key(name)), fold(_key(name))])
    }
    if unused := [_key(name) for name in names if name not in used and not _is_statistic(name)]:
        log.warning(f"Ignored arrays that are not named as images or as their labels: {listing(unused)}.")


def _cells(
    tree: Tree, images: str, count: int, labels: Sequence[str], heading: str
) -> Sequence[str | None] | None:
    """The labels are the column `label`. Any other array is one by its name, less that of the split."""
    wanted = [
        *_pairing(images),
        *(word for word in words(heading) if word not in (*_IMAGE_WORDS, *LABEL_WORDS)),
    ]
    found = [
        name
        for name in tree.names
        if name.endswith(".npy") and name != images and Counter(_pairing(name)) == Counter(wanted)
    ]
    is_label = fold(heading) in LABEL_WORDS
    if len(found := list(labels) if is_label else found) != 1:
        return None
    values = load_array(tree, found[0])
    if values.shape not in ((count,), (count, 1)):
        return None
    return values[:].reshape(-1).astype(str).tolist()


def _is_statistic(name: str) -> bool:
    """`eval` reads these."""
    return _key(name).partition("_")[0] in ("mu", "sigma")


def _labels(
    tree: Tree,
    names: Sequence[str],
    images: str,
    count: int,
    classes: Sequence[str],
    asked: Sequence[str],
    all_splits: Sequence[str],
) -> Labels:
    if not names:
        return Labels([None] * count, classes)
    if len(names) > 1:
        raise InputError(f"{tree.describe(images)} has several label arrays: {listing(names)}. Keep one.")
    values = load_array(tree, names[0])
    if len(values.shape) not in (1, 2) or values.shape[0] != count:
        raise InputError(
            f"{tree.describe(images)} holds {count} images, but the labels {names[0]} have a shape "
            f"{values.shape}. Give one label for each image."
        )
    numbers = values[:]
    if classes and _are_values(classes, (load_array(tree, name)[:] for name in all_splits)):
        return labels_from_array(numbers, names[0], kept=classes)._replace(classes=classes)
    labels = labels_from_array(numbers, names[0], classes, asked)
    if not classes and numbers.dtype.kind in "if" and "-1" not in labels.values:
        counts = Counter(filter(None, labels.values))
        counts["-1"] = int(np.count_nonzero(numbers == -1))
        check_marks(tree.describe(names[0]), counts, {"-1"}, asked)
    return labels


def _are_values(classes: Sequence[str], arrays: Iterable[NDArray[Any]]) -> bool:
    """Whether the labels are the class names themselves, and cannot be places in their list."""
    found = {at for array in arrays for at in np.unique(array).tolist() if str(at) != "nan"}
    return found <= set(map(name_key, classes)) and not found <= set(range(len(classes)))


def _unflattened(array: DiskArray) -> DiskArray:
    """Rows of pixels as square images, as downsampled ImageNet and Quick, Draw! store them."""
    if len(array.shape) != 2 or not (array.shape[1] in _USUAL_ROWS or array.dtype == np.uint8):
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
    first = images[:_PROBED_IMAGES].astype(np.float32)
    return sum(float(np.abs(np.diff(first, axis=axis)).mean()) for axis in axes)


def _key(name: str) -> str:
    return PurePosixPath(name).stem


def _holds_labels(name: str) -> bool:
    return _key(name) == "arr_1" or not set(LABEL_WORDS).isdisjoint(words(_key(name)))


def _pairing(name: str) -> tuple[str, ...]:
    """What images and their labels have in common: `x_train` and `y_train` both give `train`."""
    key = "" if _key(name) in ("arr_0", "arr_1") else _key(name)
    rest = [word for word in words(key) if word not in _IMAGE_WORDS and word not in LABEL_WORDS]
    return str(PurePosixPath(name).parent), *rest


class _Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int
    order: Literal["C", "F"]


def _header(tree: Tree, name: str) -> _Header:
    title = tree.describe(name)
    with reading(title, "a NumPy array"), tree.open(name) as file:
        version = np.lib.format.read_magic(file)
        read = (
            np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        )
        shape, fortran, dtype = read(file)
        if dtype.hasobject:
            raise InputError(f"{title} holds pickled objects, which could run code. Save a numeric array.")
        size = math.prod(shape) * dtype.itemsize
        if tree.size(name) < file.tell() + size:
            raise EOFError(f"it is shorter than the {size:,} bytes that its header promises")
        return _Header(dtype, shape, file.tell(), "F" if fortran else "C")


def load_array(tree: Tree, name: str) -> DiskArray:
    header = _header(tree, name)
    if path := tree.path(name):
        return DiskArray(path, *header)
    check_expansion(tree.describe(name), tree.size(name, packed=True), tree.size(name))
    with reading(tree.describe(name), "a NumPy array"), tree.open(name) as file:
        file.read(header.offset)
        return DiskArray.spooled(file, header.dtype, header.shape, header.order)
