"""The names under which the results of input files are written."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import count, groupby, takewhile
from pathlib import Path, PureWindowsPath

from driftguide.kinds.kind import Destination, Original
from driftguide.support.files import user_path
from driftguide.support.names import fold

_SUFFIX = re.compile(r"(?i)(\.nii\.gz|\.[^./]*)?$")


def destinations(inputs: Sequence[tuple[object, Sequence[Original]]], each: int) -> list[Destination | None]:
    """Each result's destination, from each argument and its items. An item that is in no file has none."""
    folders = folders_of([given for given, _ in inputs])
    files = [
        (folder, list(items))
        for folder, (_, originals) in zip(folders, inputs, strict=True)
        for _, items in groupby(originals, lambda item: item.file and item.file[0].name)
    ]
    # A file that keeps its suffix has the first claim to its name.
    names = [_result_name(folder, items[0]) for folder, items in files]
    by_claim = sorted(range(len(files)), key=lambda at: _is_renamed(names[at], files[at][1][0]))
    taken: set[str] = set()
    paths = {at: _claim(names[at], each, taken) for at in by_claim}
    return [
        item.file and Destination(path, *item.file, is_last=item is items[-1])
        for at, (_, items) in enumerate(files)
        for item in items
        for path in paths[at]
    ]


def folders_of(arguments: Sequence[object]) -> list[str]:
    """For each argument, the way to its files from the deepest folder that holds all the arguments."""
    roots = [root_of(given) if isinstance(given, str | os.PathLike) else None for given in arguments]
    levels = zip(*(root.parts for root in roots if root), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(root.parts[max(shared, 1) :]) if root else "" for root in roots]


def root_of(given: str | os.PathLike[str]) -> Path:
    """The folder below which an argument's files have their names."""
    path = Path(os.path.abspath(user_path(given)))  # noqa: PTH100 - resolving would leave a linked folder
    if path.is_dir():
        return path
    return path.with_suffix("") if path.suffix.lower() == ".zip" else path.parent


def _result_name(folder: str, item: Original) -> str:
    name = posixpath.join(folder, item.file[0].result_name() if item.file else "")
    # An archive's member may be named as a drive is, which Windows would take for the root.
    return name.replace(":", "%3A") if PureWindowsPath(name).drive else name


def _is_renamed(name: str, item: Original) -> bool:
    return not (item.file and name.endswith(item.file[0].name))


def _claim(name: str, each: int, taken: set[str]) -> list[str]:
    """A path for each of a file's results that no other file has, even where letter case does not count."""
    paths = next(paths for paths in _candidates(name, each) if taken.isdisjoint(map(fold, paths)))
    taken.update(map(fold, paths) if name else ())
    return paths


def _candidates(name: str, each: int) -> Iterator[list[str]]:
    stem = _SUFFIX.sub("", name)
    turns = [f"-{turn}" for turn in range(1, each + 1)] if each > 1 else [""]
    for copy in count(1):
        mark = f" ({copy})" if copy > 1 else ""
        yield [stem + mark + turn + name.removeprefix(stem) for turn in turns]
