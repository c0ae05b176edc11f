"""The copy of a whole data set, with new items beside their examples."""

import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from driftguide.data.arrays.cifar import NAME_FILES, is_cifar
from driftguide.data.arrays.idx import is_idx
from driftguide.data.arrays.named_arrays import is_named_as_class_list
from driftguide.data.arrays.numpy_files import is_numpy
from driftguide.data.files.decoding import Picture
from driftguide.data.files.own_files import OwnFiles
from driftguide.data.files.parquet import is_parquet
from driftguide.data.files.tree import DAMAGE, Tree, reading, stem
from driftguide.data.growing.addition import Addition, Files, Growth
from driftguide.data.growing.ids import MARK, NewIds
from driftguide.data.growing.marks import holds_samples
from driftguide.data.growing.pictures import grow_files, grow_parquet, new_names
from driftguide.data.growing.stacks import grow_cifar, grow_idx, grow_numpy, grow_series_table
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import Pixels
from driftguide.data.reading import read_images
from driftguide.support.console import muted, progress_bar
from driftguide.support.errors import InputError
from driftguide.support.files import partial_folder, writing_to

_WRITERS: Sequence[tuple[Callable[[str], bool], Callable[[Growth], Files]]] = (
    (is_parquet, grow_parquet),
    (is_numpy, grow_numpy),
    (is_idx, grow_idx),
    (is_cifar, grow_cifar),
    (bool, grow_series_table),
)
"""The writer for each name of a file of many items."""
_OF_A_SIGNAL = (".npy", ".csv", ".tsv", ".txt")
_ONLY_REAL = "They would be scored as real items. Give the real data, and name all its `classes` to fill."
_REMEDY = "Sort the items into a folder for each class, or save them as arrays x_train and y_train."


class NewItem(NamedTuple):
    example: int
    """The index, among the training items, of the real one that gives it its place, form and labels."""
    values: Callable[[Picture], Pixels]
    """Gives its stored values from those of the example."""


class Place(NamedTuple):
    file: str
    row: int | None
    """The item's index in a file of many."""


@dataclass(frozen=True)
class DataCopy:
    """Writes the `data` that `read_images` found at `path` with the arguments `reading`."""

    path: Path
    data: ImageSet
    reading: Mapping[str, Any]

    @cached_property
    def _is_one_file(self) -> bool:
        return self.path.is_file() and self.path.suffix.lower() != ".zip"

    @cached_property
    def _has_a_file_each(self) -> bool:
        return not all(origin.file for origin in self.data.origins)

    @cached_property
    def _has_a_signal_each(self) -> bool:
        """Whether each signal is a file of its own. The reader takes each of those for a stack."""
        parts = zip(self.data.sources, self.data.origins, strict=True)
        return all(
            len(images) == 1 and origin.file.lower().endswith(_OF_A_SIGNAL) for images, origin in parts
        )

    @cached_property
    def _tree(self) -> Tree:
        if self._is_one_file:
            return Tree.of_folder(self.path.parent, recursive=self._has_a_file_each)
        tree = Tree.of_folder(self.path) if self.path.is_dir() else Tree.of_zip(self.path)
        own = OwnFiles(tree)
        if own.samples and not self._files_of_items() <= set(own.others.names):
            raise InputError(f"{self.path} holds generated items, and only real ones can be added to.")
        return own.others

    def location(self, folder: Path) -> Path:
        """The path at which the copy in `folder` is read."""
        return folder / self.path.name if self._is_one_file else folder

    def check_apart(self, out: Path) -> None:
        """Refuse a folder whose files would be read as a part of the data, or would replace it."""
        root = self.path.parent if self._is_one_file and self._has_a_file_each else self.path
        if out.resolve().is_relative_to(root.resolve()):
            raise InputError(f"The copy would be read as a part of the data. Put `out` outside {root}.")
        if root.resolve().is_relative_to(out.resolve()):
            raise InputError(f"{out} holds the data itself. Choose an `out` that is empty or new.")

    def check_growable(self) -> None:
        """Refuse data in which new items would land in a split for scoring, or take the names of files."""
        if held_out := {"test", "validation"}.intersection(self.data.training_images().splits):
            raise InputError(
                f"{self.path} has only a {min(held_out)} split, which must stay real. Give the training data."
            )
        if marked := sorted(name for name in self._files() if re.search(rf"_{MARK}\d+$", stem(name))):
            raise InputError(f"{self.path} already holds samples, such as {marked[0]}. {_ONLY_REAL}")
        stacks = sorted({origin.file for origin in self.data.origins if origin.file})
        if grown := next((name for name in stacks if holds_samples(self._tree, name)), None):
            raise InputError(f"{self.path} already holds samples, in {grown}. {_ONLY_REAL}")

    def rehearse(self, examples: Sequence[int], scratch: Path) -> None:
        """Write a copy in which those training items stand twice, and refuse data that does not read back."""
        refusal = f"New items cannot be written into a copy of {self.path}"
        with partial_folder(scratch) as folder, muted():
            try:
                self.write(folder, [NewItem(at, attrgetter("pixels")) for at in examples])
                copy = read_images(self.location(folder), **self._reading_of_copy())
            except DAMAGE as error:
                raise InputError(f"{refusal}. {str(error).rstrip('.')}.") from error
        expected = _census(self.data) + _census(self.data.training_images().subset(examples))
        if _census(copy) != expected:
            raise InputError(f"{refusal}: they would lose their class or their split. {_REMEDY}")

    def write(self, folder: Path, items: Sequence[NewItem]) -> list[Place]:
        """Write the copy, and return where each new item is in it."""
        rows = self.data.training_images().rows[[item.example for item in items]]
        by_source = defaultdict(list)
        for number, source in enumerate(rows["source"].tolist()):
            by_source[source].append(number)
        places: dict[int, Place] = {}
        written = set()
        column = cache(self.data.column)
        for source, numbers in by_source.items():
            additions = [Addition(int(rows["index"][at]), items[at].values) for at in numbers]
            file, tables, _ = self.data.origins[source]
            file = "" if self._has_a_signal_each else file
            ids = NewIds(column, earlier=len(places))
            growth = Growth(self._tree, self.data.sources[source], file, tables, additions, ids)
            writer = next((write for claims, write in _WRITERS if claims(growth.file)), grow_files)
            for name, content in writer(growth):
                with _new_file(folder, name) as path:
                    path.write_bytes(content)
                written.add(name)
            places |= dict(zip(numbers, _places(growth), strict=True))
        self._copy_files(folder, sorted(self._files() - written))
        return [places[number] for number in range(len(items))]

    def _files_of_items(self) -> set[str]:
        files = {origin.file for origin in self.data.origins if origin.file}
        for images, origin in zip(self.data.sources, self.data.origins, strict=True):
            forms = () if origin.file else map(images.form, range(len(images)))
            files.update(form.name for form in forms if form)
        return files

    def _files(self) -> set[str]:
        """The files of the data. Beside a single file, only those count that it is read with."""
        if not self._is_one_file:
            return set(self._tree.names)
        tables = [table for origin in self.data.origins for table in origin.tables]
        class_lists = [
            name for name in self._tree.names if name in NAME_FILES or is_named_as_class_list(name)
        ]
        return {*self._files_of_items(), *tables, *class_lists}.intersection(self._tree.names)

    def _copy_files(self, folder: Path, names: Sequence[str]) -> None:
        with progress_bar("Copying", len(names)) as advance:
            for name in names:
                with (
                    reading(self._tree.describe(name), "a file"),
                    self._tree.open(name) as given,
                    _new_file(folder, name) as path,
                    path.open("wb") as copy,
                ):
                    shutil.copyfileobj(given, copy)
                advance(1)

    def _reading_of_copy(self) -> dict[str, Any]:
        """The arguments for reading the copy, which must take its labels from its own table."""
        arguments = dict(self.reading)
        table = Path(arguments.get("labels_from") or "").resolve()
        if table.is_file() and table.is_relative_to(root := self._tree.root.resolve()):
            arguments["labels_from"] = table.relative_to(root).as_posix()
        return arguments


def _places(growth: Growth) -> list[Place]:
    if not growth.file:
        return [Place(name, None) for name in new_names(growth)]
    return [Place(growth.file, len(growth.images) + number) for number in range(len(growth.additions))]


def _census(data: ImageSet) -> Counter[tuple[str | None, str | None]]:
    """How many items there are of each split and class."""
    return Counter(zip((data.split_names[at] for at in data.rows["split"]), data.class_names, strict=True))


@contextmanager
def _new_file(folder: Path, name: str) -> Iterator[Path]:
    path = folder / name
    if not path.is_relative_to(folder):
        raise InputError(f"The data has a file named {name}, which would lie outside the copy. Rename it.")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
