"""Finding the files that hold the true masks of each edited image."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from driftguide.data.arrays.numpy_files import is_numpy
from driftguide.data.files.decoding import is_image
from driftguide.data.files.tree import Tree
from driftguide.data.masks import Key, has_few_levels, key_starts, masks_among, mostly, says_mask, stem_key
from driftguide.results import EditRecord
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing


class _Image(NamedTuple):
    number: int
    path: Path
    map: str


class _Mask(NamedTuple):
    file: Path
    name: PurePosixPath
    """The path by which it is matched: its own in the folder of masks, or that of its image in a table."""


def find_masks(records: Sequence[EditRecord], folder: Path, inputs: Sequence[str] = ()) -> list[list[Path]]:
    """Each record's masks under `folder`. `inputs` are the files and folders that the edit was given."""
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. Give `masks` one image for each input that has a defect."
        )
    images = _images(records, inputs)
    by_key = defaultdict(list)
    for image in images:
        for key in {stem_key(image.path.stem), stem_key(image.map)}:
            by_key[key].append(image)
    found: list[list[_Mask]] = [[] for _ in images]
    for mask in _masks(Tree.of_folder(folder)):
        if owner := _owner(mask, _namesakes(mask, by_key), folder):
            found[owner.number].append(mask)
    if not any(found):
        raise InputError(
            f"No file in {folder} has the stem of an input, such as {records[0]['map']}. Rename them."
        )
    if missing := [record["source"] for record, masks in zip(records, found, strict=True) if not masks]:
        log.warning(
            f"{len(missing):,} images have no mask, and count as free of defects: {listing(missing, 5)}."
        )
    return [_nearest(image, masks, folder) for image, masks in zip(images, found, strict=True)]


def _images(records: Sequence[EditRecord], inputs: Sequence[str]) -> list[_Image]:
    """The images with their whole paths. A record has only the part below the input that it came from."""
    files = defaultdict(list)
    for given in map(Path, inputs):
        files[given.name].append(given)
    folders = [Path(given) for given in inputs if not (is_image(given) or is_numpy(given))]
    counts = Counter(record["source"] for record in records)
    seen: Counter[str] = Counter()
    images = []
    for number, record in enumerate(records):
        source = record["source"]
        below = [folder / source for folder in folders if (folder / source).exists() or not folder.exists()]
        paths = files[source] + below
        # Files and folders together leave open which record came from which.
        is_known = len(paths) == counts[source] and not (files[source] and below)
        images.append(_Image(number, paths[seen[source]] if is_known else Path(source), record["map"]))
        seen[source] += 1
    return images


def _masks(tree: Tree) -> list[_Mask]:
    """The masks among pictures, or else all files, as in a folder of nothing but masks."""
    masks = masks_among(tree)
    rest = [name for name in tree.names if (is_image(name) or is_numpy(name)) and name not in masks]
    if not masks or mostly(tree, rest, has_few_levels):
        masks |= {name: [] for name in rest}
    return [
        _Mask(tree.root / file, PurePosixPath(name))
        for file, images in masks.items()
        for name in images or [file]
    ]


def _namesakes(mask: _Mask, by_key: Mapping[Key, list[_Image]]) -> list[_Image]:
    """The images that the mask's folder is named after, or else the longest start of the mask's stem."""
    folder = mask.name.parent.name
    around = by_key.get(stem_key(folder), []) if stem_key(folder) else []
    found = next(filter(None, map(by_key.get, key_starts(mask.name.stem))), [])
    in_that_folder = any(image.path.parent.name == folder for image in found)
    return around if around and not in_that_folder else found


def _likeness(image: _Image, mask: _Mask, root: Path) -> tuple[int, bool]:
    """How many folders' names their paths share, and whether the mask's stem starts with the image's."""
    folders = set(map(fold, (root.absolute().name, *mask.name.parent.parts)))
    shared = folders.intersection(map(fold, image.path.parent.parts))
    return len(shared), fold(mask.name.stem).startswith(fold(image.path.stem))


def _owner(mask: _Mask, namesakes: Sequence[_Image], root: Path) -> _Image | None:
    """The image whose path is most like the mask's. It is None if that image was not edited."""
    best = max((_likeness(image, mask, root) for image in namesakes), default=None)
    owners = [image for image in namesakes if _likeness(image, mask, root) == best]
    folder = mask.name.parent.name
    if folder and not says_mask(folder) and all(folder not in image.path.parts for image in owners):
        twins = (image.path.parent.parent / folder / image.path.name for image in owners)
        if len(owners) > 1 or any(twin.exists() and not twin.samefile(mask.file) for twin in twins):
            return None
    if len(owners) > 1:
        raise _unclear([mask], owners[0])
    return owners[0] if owners else None


def _nearest(image: _Image, masks: Sequence[_Mask], root: Path) -> list[Path]:
    """The masks whose folders are most like the image's. Two of one name are rivals."""
    shared = [_likeness(image, mask, root)[0] for mask in masks]
    nearest = [mask for mask, count in zip(masks, shared, strict=True) if count == max(shared)]
    if len({mask.name.name for mask in nearest}) < len({mask.name for mask in nearest}):
        raise _unclear(nearest, image)
    return [mask.file for mask in nearest]


def _unclear(masks: Sequence[_Mask], image: _Image) -> InputError:
    files = listing([str(mask.file) for mask in masks], 3)
    return InputError(
        f"It is unclear whether {files} is the mask of {image.path}. "
        f"Put it in a folder named as the image's is, or keep one and call it {image.map}.png."
    )
