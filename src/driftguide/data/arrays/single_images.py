"""NumPy files that hold one image each."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse

from driftguide.data.arrays.numpy_files import (
    IMAGE_WORDS,
    MASK_WORDS,
    USUAL_ROW_LENGTHS,
    is_named_as_images,
    is_named_as_labels,
    is_npy,
    is_numpy,
    is_plane_of,
    load_array,
    members,
    read_header,
    roughness,
    unflattened,
)
from driftguide.data.arrays.value_arrays import ValueArrays, image_axes
from driftguide.data.files.decoding import Picture
from driftguide.data.files.spool import DiskArray
from driftguide.data.files.tree import Tree, stem
from driftguide.data.forms.arrays import ArrayForm
from driftguide.data.forms.form import Form
from driftguide.data.labels.classes import split_in, words
from driftguide.data.read_options import ReadOptions
from driftguide.data.survey import Contents, Survey
from driftguide.data.units import Axes
from driftguide.support.console import log
from driftguide.support.errors import InputError

_FEW_CHANNELS = 8
_MAX_ASPECT = 4
_ONE_IMAGE = ("image.npy", "img.npy")
_PROBED_ROWS = 32


def single_images(tree: Tree, names: Sequence[str], options: ReadOptions) -> list[str]:
    """The NumPy files among `names` that hold one image each, if most of them do."""
    if options.signals:
        return []
    arrays = list(filter(is_numpy, names))
    found = []
    for of_format in (filter(is_npy, arrays), filterfalse(is_npy, arrays)):
        loose = list(filterfalse(is_named_as_labels, of_format))
        # Beside an array of labels, each file must look like one image without the others' support.
        files = 0 if any(map(is_named_as_labels, arrays)) else len(loose)
        single = [name for name in loose if _is_one_image(tree, name, files, options.channels)]
        are_most = 2 * len(single) > len(loose)
        found.append(single if are_most and not _are_small_stacks(tree, single, loose) else [])
    return max(found, key=len)


def _are_small_stacks(tree: Tree, single: Sequence[str], names: Sequence[str]) -> bool:
    """Whether arrays such as 3×H×W hold a few gray images each, as they lie beside a stack of many such."""

    def shape(name: str) -> tuple[int, ...]:
        with suppress(InputError):
            return read_header(*image_array(tree, name)).shape
        return ()

    stacks = [own for own in map(shape, set(names).difference(single)) if len(own) == 3]
    sizes = {own[1:] for own in stacks if own[0] > len(single)}
    return bool(sizes) and all(shape(name)[1:] in sizes for name in single)


def image_array(tree: Tree, name: str) -> tuple[Tree, str]:
    """Where the image of a file is: in the `.npy` file itself, or in an `.npz` file beside its masks."""
    if is_npy(name):
        return tree, name
    inner = members(tree, name)
    labels = [key for key in inner.names if is_named_as_labels(key) or MASK_WORDS & {*words(stem(key))}]
    images = [key for key in inner.names if is_named_as_images(key) and key not in labels]
    if len(images) == 1:
        shape = read_header(inner, images[0]).shape
        # Labels that are no plane of the image are those of a stack's items.
        if all(is_plane_of(read_header(inner, key).shape, shape) for key in labels):
            return inner, images[0]
    raise InputError(f"{tree.describe(name)} does not hold one image. Save it under the name 'image'.")


def picture_form(tree: Tree, name: str) -> Form:
    """The form of a file that holds one gray or colour image."""
    shape = read_header(*image_array(tree, name)).shape
    channels_last = len(shape) == 3 and shape[2] <= 4
    return _form(tree, name, Axes(shape=(1, *shape)[-3:], channels_last=channels_last))


def _form(tree: Tree, name: str, axes: Axes) -> Form:
    member = None if is_npy(name) else image_array(tree, name)[1]
    return ArrayForm(name, partial(tree.read, name), axes.planes, axes.channels_last, member)


def _is_one_image(tree: Tree, name: str, files: int, channels: int | None) -> bool:
    try:
        inner, key = image_array(tree, name)
        dtype, shape, *_ = read_header(inner, key)
    except InputError:
        return False
    if dtype.kind not in "buif" or 0 in shape:
        return False
    # A lone H×W or 3×H×W array could as well be rows of numbers or three gray images.
    one_of_many = files > 1 and not all(word in IMAGE_WORDS or split_in(word) for word in words(stem(name)))
    if len(shape) != 2:
        return len(shape) == 3 and _has_channel_axis(shape, channels, files if one_of_many else 1)
    if shape[1] in USUAL_ROW_LENGTHS or min(shape) <= 4:
        return False
    return one_of_many or key in _ONE_IMAGE or (files > 0 and _is_a_plane(load_array(inner, key)))


def _is_a_plane(array: DiskArray) -> bool:
    """Whether a lone 2-D array is one image. Unlike items of a set, its rows are like their neighbours."""
    height, width = array.shape
    if max(height, width) > _MAX_ASPECT * min(height, width):
        return False
    if height == width and unflattened(array) is array:
        return True
    rows = array[height // 2 - min(height // 2, _PROBED_ROWS) : height // 2 + _PROBED_ROWS]
    return roughness(rows, 0) < 0.8 * roughness(rows, 0, lag=min(8, height // 2))


def _has_channel_axis(shape: tuple[int, ...], stated: int | None, files: int) -> bool:
    """Whether a 3-D array in one of so many `files` is one image, and not a stack of gray ones."""
    first, middle, last = shape
    if stated:
        return stated in (first, last)
    if last in (1, 3, 4):
        return min(first, middle) > 4
    few_last = last < min(first, middle) and (last <= _FEW_CHANNELS or first == middle)
    few_first = first in (1, 3) or (first <= _FEW_CHANNELS and first < min(middle, last, files))
    return files > 1 and (few_last or few_first)


@dataclass(frozen=True)
class ValueFiles:
    """Many-channel images, one in each file. Their sizes may differ."""

    tree: Tree
    names: Sequence[str]
    channels_last: Sequence[bool]
    allows_gaps: bool

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return self.names[index]

    def picture(self, index: int, needed: int | None) -> Picture:
        return self._image(index).picture(0, needed)

    def form(self, index: int) -> Form:
        return _form(self.tree, self.names[index], self._image(index).axes)

    def survey(self, survey: Survey, contents: Callable[[int], Contents]) -> Sequence[int]:
        for index in range(len(self)):
            self._image(index).add_to(survey, contents(index))
        return range(len(self))

    def _image(self, index: int) -> ValueArrays:
        name = self.names[index]
        array = load_array(*image_array(self.tree, name))
        axes = Axes.parse({"shape": array.shape, "channels_last": self.channels_last[index]}, name)
        return ValueArrays(array.as_stack_of_one(), axes, lambda _: name, self.allows_gaps)


def value_files(tree: Tree, names: Sequence[str], options: ReadOptions) -> ValueFiles | None:
    """The files as many-channel images, or None if they hold gray or colour pixels."""
    if not is_numpy(names[0]) or len((first := load_array(*image_array(tree, names[0]))).shape) != 3:
        return None
    axes = image_axes(tree.describe(names[0]), first.as_stack_of_one(), options.channels)
    if axes is None:
        return None
    channels_last = axes.channels_last
    if not options.channels:
        log.info(f"Each file is read as one image of {axes.planes[0]} channels. `channels` says otherwise.")
    elif first.shape[0] == first.shape[2]:
        # The first image has as many channels as rows or columns, so the others must show the order.
        channels_last = all(
            read_header(*image_array(tree, name)).shape[-1] == options.channels for name in names
        )
    return ValueFiles(tree, names, [channels_last] * len(names), options.allows_gaps)
