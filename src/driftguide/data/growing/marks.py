"""Knowing a file of many items that has grown. Its samples have no names that would tell."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from driftguide.data.files.tree import Tree, reading
from driftguide.data.growing.ids import MARK
from driftguide.support.cache import cache_folder
from driftguide.support.errors import InputError
from driftguide.support.files import exists, write_bytes


def mark(folder: Path, files: Iterable[str]) -> None:
    """Mark files in a folder. `files` names each once for each of its samples.

    A hidden note goes wherever the folder does. The cache knows a file that has left its folder.
    """
    for name, count in Counter(files).items():
        note = f"The last {count} items of {Path(name).name} are {MARK}.\n".encode()
        write_bytes(_note_beside(folder / name), note)
        with suppress(InputError):
            write_bytes(_note_in_cache(Tree.of_file(folder / name), Path(name).name), note)


def holds_samples(tree: Tree, name: str) -> bool:
    path = tree.path(name)
    return bool(path and exists(_note_beside(path))) or exists(_note_in_cache(tree, name))


def _note_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{MARK}")


def _note_in_cache(tree: Tree, name: str) -> Path:
    with reading(tree.describe(name), "a file"), tree.open(name) as file:
        digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
    return cache_folder("grown") / digest.hexdigest()
