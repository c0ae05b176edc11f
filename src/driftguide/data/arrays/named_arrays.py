"""Sets of NumPy arrays whose names say what they hold, as OpenAI, Keras and MedMNIST save them."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftguide.data.arrays.numpy_files import (
    IMAGE_WORDS,
    USUAL_ROW_LENGTHS,
    is_mask_array,
    is_named_as_images,
    is_named_as_labels,
    is_npy,
    load_array,
    members,
    read_header,
    unflattened,
)
from driftguide.data.arrays.pixel_arrays import ArrayImages
from driftguide.data.arrays.value_arrays import ValueArrays, stack_axes
from driftguide.data.files.tables import Cells
from driftguide.data.files.tree import Tree, stem
from driftguide.data.forms.arrays import ArrayForm
from driftguide.data.labels.classes import (
    LABEL_WORDS,
    Labels,
    check_marks,
    labels_from_array,
    split_of_file,
    words,
)
from driftguide.data.parts import Images, Part
from driftguide.data.read_options import ReadOptions
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing, name_key


def read_numpy(tree: Tree, names: Sequence[str], options: ReadOptions) -> Iterator[Part]:
    """The images in NumPy files. Statistics and features that were saved beside them are skipped."""
    kept = [arrays for arrays in _array_sets(tree, names) if options.signals or arrays.may_hold_images()]
    skipped = sorted(set(names).difference(*(arrays.files for arrays in kept)))
    if kept and skipped:
        log.warning(f"Skipped arrays that hold no images: {listing(sorted(skipped, key=is_npy), 5)}.")
    for arrays in kept or _array_sets(tree, names):
        yield from arrays.parts(options)


@dataclass(frozen=True)
class _ArraySet:
    """The arrays `names`. Their labels and class names may be any other arrays in `tree`."""

    tree: Tree
    names: Sequence[str]
    archive: str = ""
    """The name of the `.npz` file, if they are in one."""
    read_archive: Callable[[], bytes] = bytes

    @property
    def files(self) -> Sequence[str]:
        return [self.archive] if self.archive else self.names

    def may_hold_images(self) -> bool:
        shapes = (read_header(self.tree, name).shape for name in self.names)
        laid_out = (len(shape) > 2 or (len(shape) == 2 and shape[1] in USUAL_ROW_LENGTHS) for shape in shapes)
        return any(map(is_named_as_images, self.names)) or any(laid_out)

    def parts(self, options: ReadOptions) -> Iterator[Part]:
        stacks = self._stacks()
        pairings = set(map(_pairing, stacks))
        named = filter(is_named_as_labels, filter(is_npy, self.tree.names))
        label_arrays = [
            name for name in named if name not in self._class_lists and not is_mask_array(self.tree, name)
        ]
        paired = [name for name in label_arrays if _pairing(name) in pairings]
        # The only images of an archive go with its labels, whatever their names.
        labels = paired or (label_arrays if self.archive and len(stacks) == 1 else [])
        for name in stacks:
            own = [other for other in paired if _pairing(other) == _pairing(name)] if paired else labels
            images = self._with_form(_read_stack(self.tree, name, options), name, len(stacks))
            yield Part(
                images,
                [split_of_file(f"{self.archive}/{name}")] * len(images),
                partial(self._labels, name, len(images), own, labels, options.class_names),
                partial(self._cells, name, len(images), own),
                file=self.archive or name,
                has_labels=bool(own),
            )
        self._report_unused({*stacks, *labels}, options.columns)

    def _with_form(self, images: ArrayImages | ValueArrays, name: str, stacks: int) -> Images:
        """An archive of one stack comes back whole, and one of several as a folder of them."""
        layout = images.axes.planes, images.axes.channels_last
        if self.archive and stacks == 1:
            return replace(images, file=ArrayForm(self.archive, self.read_archive, *layout, name))
        path = posixpath.join(posixpath.splitext(self.archive)[0], name)
        return replace(images, file=ArrayForm(path, partial(self.tree.read, name), *layout))

    @cached_property
    def _class_lists(self) -> list[str]:
        """The arrays of class names. One called `classes` that holds numbers is the labels instead."""
        named = (name for name in self.tree.names if is_named_as_class_list(name))
        return [name for name in named if read_header(self.tree, name).dtype.kind in "US"]

    @cached_property
    def _classes(self) -> list[str]:
        lists = self._class_lists
        return load_array(self.tree, lists[-1])[:].astype(str).reshape(-1).tolist() if lists else []

    def _stacks(self) -> list[str]:
        """The arrays that hold the images."""
        rest = list(filterfalse(is_named_as_class_list, filterfalse(is_named_as_labels, self.names)))
        rest = [name for name in rest if not is_mask_array(self.tree, name)] or rest
        stacks = list(filter(is_named_as_images, rest))
        # An array with one value for each image only describes the images.
        stacks = stacks or [name for name in rest if len(read_header(self.tree, name).shape) > 1] or rest
        # In one archive, several arrays of images make sense only as different splits.
        if not stacks or (self.archive and len(set(map(split_of_file, stacks))) < len(stacks)):
            raise InputError(
                f"Cannot tell which array of {self.tree.root} holds the images: it has "
                f"{listing(list(map(stem, self.names)))}. Name that one 'images'."
            )
        return stacks

    def _report_unused(self, used: set[str], columns: Sequence[str]) -> None:
        asked = set(map(fold, columns))
        keys = [stem(name) for name in self.names if name not in used and not is_named_as_class_list(name)]
        keys = [key for key in keys if asked.isdisjoint([fold(key), *words(key)])]
        # `eval` reads the statistics mu and sigma.
        if unused := [key for key in keys if key.partition("_")[0] not in ("mu", "sigma")]:
            log.warning(f"Ignored arrays that are not named as images or as their labels: {listing(unused)}.")

    def _cells(self, stack: str, count: int, labels: Sequence[str], heading: str) -> Cells | None:
        """The labels are the column `label`. Any other array is a column under its name, less the split."""
        if fold(heading) in LABEL_WORDS:
            found = [] if self._classes else labels
        else:
            wanted = sorted([*_pairing(stack), *_telling_words(heading)])
            others = (name for name in self.tree.names if name.endswith(".npy") and name != stack)
            found = [name for name in others if sorted(_pairing(name)) == wanted]
        if len(found) != 1:
            return None
        values = load_array(self.tree, found[0])
        return values[:].reshape(-1).astype(str).tolist() if values.shape in ((count,), (count, 1)) else None

    def _labels(
        self, stack: str, count: int, own: Sequence[str], all_splits: Sequence[str], asked: Sequence[str]
    ) -> Labels:
        """The labels of `stack`, from its `own` array of them. `asked` are the user's class names."""
        title = self.tree.describe(stack)
        classes = self._classes
        if not own:
            return Labels([None] * count, classes)
        if len(own) > 1:
            raise InputError(f"{title} has several label arrays: {listing(own)}. Keep one.")
        name = own[0]
        array = load_array(self.tree, name)
        if len(array.shape) not in (1, 2) or array.shape[0] != count:
            raise InputError(
                f"{title} holds {count} images, but the labels {name} have a shape {array.shape}. "
                "Give one label for each image."
            )
        numbers = array[:]
        if classes and _are_class_names(classes, (load_array(self.tree, other)[:] for other in all_splits)):
            return labels_from_array(numbers, name, kept=classes)._replace(classes=classes)
        labels = labels_from_array(numbers, name, classes, asked)
        if not classes and numbers.dtype.kind in "if" and "-1" not in labels.values:
            counts = Counter(filter(None, labels.values))
            counts["-1"] = int(np.count_nonzero(numbers == -1))
            check_marks(self.tree.describe(name), counts, {"-1"}, asked)
        return labels


def arrays_about(tree: Tree, stack: str, count: int) -> list[str]:
    """The arrays that have a row for each of a stack's `count` items, as its labels do."""
    others = [name for name in tree.names if is_npy(name) and name != stack]
    others = [name for name in others if read_header(tree, name).shape[:1] == (count,)]
    others = list(filterfalse(is_named_as_class_list, others))
    paired = [name for name in others if set(_pairing(stack)) <= set(_pairing(name))]
    # The only images of an archive go with its labels, whatever their names.
    return paired or (others if tree.root.suffix.lower() == ".npz" else [])


def column_heading(name: str, stack: str) -> str:
    """The heading under which an array is a column of a stack, as `ids_train` is `ids` of `x_train`."""
    return "_".join(word for word in words(stem(name)) if word not in _pairing(stack))


def _array_sets(tree: Tree, names: Sequence[str]) -> Iterator[_ArraySet]:
    """Each `.npz` file is a set of arrays. The loose `.npy` files together are one more."""
    for name in filterfalse(is_npy, names):
        inner = members(tree, name)
        yield _ArraySet(inner, inner.names, name, partial(tree.read, name))
    if loose := list(filter(is_npy, names)):
        yield _ArraySet(tree, loose)


def _read_stack(tree: Tree, name: str, options: ReadOptions) -> ArrayImages | ValueArrays:
    array = load_array(tree, name)
    if not options.signals:
        array = unflattened(array)
    elif len(array.shape) == 1 or (len(array.shape) == 2 and 1 < array.shape[0] == options.channels):
        array = array.as_stack_of_one()
    if axes := stack_axes(tree.describe(name), array, options):
        return ValueArrays.of_stack(stem(name), array, axes, options.allows_gaps)
    return ArrayImages(stem(name), array)


def is_named_as_class_list(name: str) -> bool:
    return posixpath.basename(name) in ("class_names.npy", "label_names.npy", "classes.npy")


def _are_class_names(classes: Sequence[str], labels: Iterable[NDArray[Any]]) -> bool:
    """Whether the labels are the class names themselves, and cannot be indices into their list."""
    found = {label for array in labels for label in np.unique(array).tolist() if str(label) != "nan"}
    return found <= set(map(name_key, classes)) and not found <= set(range(len(classes)))


def _pairing(name: str) -> tuple[str, ...]:
    """What images and their labels have in common: the folder, and `train` in `x_train` and `y_train`."""
    key = "" if stem(name) in ("arr_0", "arr_1") else stem(name)
    return posixpath.dirname(name) or ".", *_telling_words(key)


def _telling_words(name: str) -> list[str]:
    return [word for word in words(name) if word not in IMAGE_WORDS and word not in LABEL_WORDS]
