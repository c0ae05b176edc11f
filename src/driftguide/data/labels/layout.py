"""What the folders and file names of a set of image files say about its splits and classes.

A trail is the list of folders that lead to a file. Each step here removes those that it has accounted for.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import compress

from driftguide.data.files.tree import stem
from driftguide.data.labels.classes import Labels, differ_only_in_spelling, split_in, words
from driftguide.support.errors import InputError
from driftguide.support.names import fold

_CONTAINERS = {"images", "image", "imgs", "img", "data", "dataset", "photos", "pictures", "files", "samples"}
_SPLIT_COMPANIONS = _CONTAINERS | {"set", "split", "seg", "x", "npy", "npz"}
_PART_WORDS = _CONTAINERS | {"part", "batch", "shard", "chunk", "fold", "folder", "set", "vol", "volume"}
_PIECE_WORDS = _PART_WORDS | _SPLIT_COMPANIONS | {"eval", "holdout", "extra", "unlabeled", "unlabelled"}
# StyleGAN's `00001/img00001234.png` and FFHQ's `01000/01234.png`: the folder is part of the file's number.
_SHARDED = re.compile(r"(.*/)?((\d{5})/img\3|(\d\d)000/(img000)?\4)\d{3}\.\w+")
_MAX_FOLDERS_BESIDE_SPLITS = 8
_UNUSED_SPLIT = "other"


def splits_and_classes(names: Sequence[str]) -> tuple[list[str | None], Labels]:
    """For each path, its split and the class folder that it is in, or None."""
    parents = [name.rpartition("/")[0] for name in names]
    folders = Counter(parents)
    trails = [folder.split("/") if folder else [] for folder in folders]
    _unwrap(trails)
    _drop_repeats(trails)
    _divide_joined_names(trails)
    splits = _take_splits(trails, list(folders.values()))
    split_of = dict(zip(folders, splits, strict=True))
    by_split: dict[str | None, dict[str, list[str]]] = defaultdict(dict)
    for folder, trail in zip(folders, trails, strict=True):
        by_split[split_of[folder]][folder] = trail
    sharded = all(map(_SHARDED.fullmatch, names))
    classes = [] if sharded else list(map(_class_folders, by_split.values()))
    class_of = {folder: name for of_split in classes for folder, name in of_split.items()}
    case_sensitive = any(differ_only_in_spelling(of_split.values()) for of_split in classes)
    return list(map(split_of.get, parents)), Labels(list(map(class_of.get, parents)), (), case_sensitive)


def _class_folders(trails: dict[str, list[str]]) -> dict[str, str]:
    """The class of each folder in one split, where it has one."""
    _unwrap(list(trails.values()))
    classes = {folder: trail[0] for folder, trail in trails.items() if trail}
    names = set(classes.values())
    # A lone folder such as `images`, or `test/test`, holds unlabelled images and is no class.
    if len(names) == 1 and any(name.lower() in _CONTAINERS or _split(name) for name in names):
        return {}
    return classes


def are_storage_folders(names: Collection[str]) -> bool:
    """Whether folders are named like the pieces of a large set: `images`, `part_2`, or `00000` and on."""
    shards = "00000" in names and all(map(str.isdecimal, names))
    return shards or all(name.lower() in _CONTAINERS or _is_numbered_part(name) for name in names)


def may_name_a_class(name: str, *, numbered: bool) -> bool:
    """Whether a name may be a class, unlike `images` or `x_test`. `run_2` may only be one if `numbered`."""
    found = [word for word in words(name) if word not in _PIECE_WORDS]
    return (numbered or not any(map(str.isdecimal, found))) and not all(map(split_in, found))


def _is_numbered_part(name: str) -> bool:
    found = words(name)
    return any(map(str.isdecimal, found)) and not _PART_WORDS.isdisjoint(found)


def prefix_label(name: str) -> str:
    """The text before the number in `golden_retriever_12.png` or `cat.3.jpg`, or `cat` in `cat_a.png`."""
    match = re.match(r"(.+?)[_.\- ]+\(?\d", stem(name)) or re.match(r"(.+?)_", stem(name))
    if match is None:
        raise InputError(f"{name} has no class prefix. Name files like cat_12.png, or drop `prefix_labels`.")
    return match[1]


def _split(folder: str) -> str | None:
    """The split of `train` or `val_images`, but not of `freight_train`."""
    others = [word for word in words(folder) if not (word in _SPLIT_COMPANIONS or word.isdecimal())]
    return split_in(folder) if len(others) == 1 else None


def _unwrap(trails: list[list[str]]) -> None:
    """Drop outer folders that hold nothing but other folders, as archives add them."""
    while all(len(trail) > 1 and trail[0] == trails[0][0] for trail in trails):
        # `cat/images` is a class, but not if `images` has several folders of its own.
        if len({tuple(trail[1:3]) for trail in trails}) == 1 and trails[0][1].lower() in _CONTAINERS:
            return
        if _split(trails[0][0]) and not any(_split(trail[1]) for trail in trails):
            return
        for trail in trails:
            del trail[0]


def _drop_repeats(trails: list[list[str]]) -> None:
    """Shorten `train/train`, which comes from unpacking `train.zip` into a folder of its own."""
    plain = {trail[0] for trail in trails if trail and trail[1:2] != trail[:1]}
    for trail in trails:
        if trail and trail[0] not in plain:
            del trail[0]


def _divide_joined_names(trails: list[list[str]]) -> None:
    """Read CycleGAN's `trainA`, `trainB` and `testA` as `train/A`, `train/B` and `test/A`."""
    divided = {}
    for folder in {trail[0] for trail in trails if trail}:
        if _split(folder) or not split_in(folder):
            return
        split = next(filter(split_in, words(folder)))
        divided[folder] = [split, re.sub(split, "", folder, count=1, flags=re.IGNORECASE).strip("_-. ")]
    # `test_tube` and `freight_train` have no class in common.
    if 1 < len({fold(name) for _, name in divided.values()}) < len(divided):
        for trail in filter(None, trails):
            trail[:1] = divided[trail[0]]


def _siblings_like_train(trails: list[list[str]]) -> set[str]:
    """Folders such as `eval` that hold the classes of `train`, and so are splits by whatever name."""
    inside: dict[str, set[str]] = defaultdict(set)
    for folder, *rest in filter(None, trails):
        inside[folder].update(fold(name) for name in rest[:1] if not _split(name))
    classes = {name for folder, names in inside.items() if _split(folder) == "train" for name in names}
    siblings = [folder for folder in inside if not _split(folder)]
    if len(classes) < 2 or are_storage_folders(classes) or len(siblings) > _MAX_FOLDERS_BESIDE_SPLITS:
        return set()
    alike = {folder for folder in siblings if 2 * len(inside[folder] & classes) > len(inside[folder])}
    return alike if 2 * len(alike) >= len(siblings) else set()


def _take_splits(trails: list[list[str]], counts: Sequence[int]) -> list[str | None]:
    """Remove the split's folder from each trail, whether it is outside the class's folder or inside."""
    for depth in (0, 1):
        splits = [_split(trail[depth]) if len(trail) > depth else None for trail in trails]
        divides = _divides_the_set(trails, counts, splits, depth)
        alike = set() if divides or depth else _siblings_like_train(trails)
        if divides or alike:
            for row, trail in enumerate(trails):
                if trail and trail[0] in alike:
                    splits[row] = fold(trail[0])
                del trail[depth : depth + 1]
            rest = _UNUSED_SPLIT if "train" in splits else None
            return [split or rest for split in splits]
    return [None] * len(trails)


def _divides_the_set(
    trails: list[list[str]], counts: Sequence[int], splits: list[str | None], depth: int
) -> bool:
    """Whether the folders at `depth` that are named like splits are splits, and not classes or subfolders."""
    named = set(splits) - {None}
    folders = {trail[depth]: split for trail, split in zip(trails, splits, strict=True) if len(trail) > depth}
    others = [folder for folder, split in folders.items() if split is None]
    # Beside `bus` and `car`, `train` is a class. Beside `test`, it is a split, unless among many classes.
    if not named or (others and (len(named) == 1 or len(others) > _MAX_FOLDERS_BESIDE_SPLITS)):
        return False
    if named == {"train"} and 2 * sum(compress(counts, splits)) <= sum(counts):
        return False
    divided = {trail[0] for trail in compress(trails, splits)}
    return depth == 0 or 2 * len(divided) > len({trail[0] for trail in trails if trail})
