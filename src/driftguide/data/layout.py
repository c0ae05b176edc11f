"""What the folders and file names of a set of image files say about its splits and classes."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from driftguide.data.labels import split_in, words
from driftguide.support.errors import InputError

_CONTAINERS = {"images", "image", "imgs", "img", "data", "dataset", "photos", "pictures", "files", "samples"}
_SPLIT_COMPANIONS = _CONTAINERS | {"set", "split", "seg", "x"}
UNUSED_SPLIT = "other"


def splits_and_classes(names: Sequence[str]) -> tuple[list[str | None], list[str | None]]:
    """For each path, its split and the class folder that it is in, or None."""
    folders = list(dict.fromkeys(name.rpartition("/")[0] for name in names))
    trails = [folder.split("/") if folder else [] for folder in folders]
    _unwrap(trails)
    splits = _take_splits(trails)
    for split in set(splits):
        _unwrap([trail for trail, at in zip(trails, splits, strict=True) if at == split])
    labels = [trail[0] if trail else None for trail in trails]
    for split in set(splits):
        rows = [row for row, at in enumerate(splits) if at == split]
        # A lone folder such as `images`, or `test/test`, holds unlabelled images and is no class.
        lone = {labels[row] for row in rows} - {None}
        if len(lone) == 1 and (name := str(lone.pop())) and (name.lower() in _CONTAINERS or _split(name)):
            for row in rows:
                labels[row] = None
    row_of = {folder: row for row, folder in enumerate(folders)}
    rows = [row_of[name.rpartition("/")[0]] for name in names]
    return [splits[row] for row in rows], [labels[row] for row in rows]


def prefix_label(name: str) -> str:
    """`golden_retriever_12.png` and `cat.3.jpg` give the text before the number, `cat_a.png` gives `cat`."""
    stem = PurePosixPath(name).stem
    match = re.match(r"(.+?)[_.\- ]+\(?\d", stem) or re.match(r"(.+?)_", stem)
    if match is None:
        raise InputError(f"{name} has no class prefix. Name files like cat_12.png, or drop --prefix-labels.")
    return match[1]


def _split(folder: str) -> str | None:
    """The split of `train` or `val_images`, but not of `freight_train`."""
    others = [word for word in words(folder) if not (word in _SPLIT_COMPANIONS or word.isdecimal())]
    return split_in(folder) if len(others) == 1 else None


def _unwrap(trails: list[list[str]]) -> None:
    """Drop outer folders that hold nothing but other folders, as archives add them."""
    while all(len(trail) > 1 and trail[0] == trails[0][0] for trail in trails):
        if len({trail[1] for trail in trails}) == 1 and trails[0][1].lower() in _CONTAINERS:
            return
        if _split(trails[0][0]) and not any(_split(trail[1]) for trail in trails):
            return
        for trail in trails:
            del trail[0]


def _take_splits(trails: list[list[str]]) -> list[str | None]:
    """Remove the split's folder from each trail, whether it is outside the class's folder or inside."""
    for depth in (0, 1):
        folders = {trail[depth] for trail in trails if len(trail) > depth}
        found = {folder: _split(folder) for folder in folders}
        # Beside `bus` and `car`, `train` is a class. Beside `test`, it is a split.
        if found and (all(found.values()) or len(set(found.values()) - {None}) > 1):
            return [
                (found[trail.pop(depth)] if len(trail) > depth else None) or UNUSED_SPLIT for trail in trails
            ]
    return [None] * len(trails)
