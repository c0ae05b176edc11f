"""Finding the file that holds the true mask of each edited image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from driftguide.data.files.decoding import is_image
from driftguide.data.files.tree import Tree
from driftguide.results import EditRecord
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, folder_name, listing

_SUFFIXES = ("", "_mask", "-mask", "_gt", "_label", "_seg", "_segmentation")


def find_masks(records: Sequence[EditRecord], folder: Path) -> list[Path | None]:
    """Each record's mask under `folder`, or None for an image that has none."""
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. Give `masks` one image for each input that has a defect."
        )
    by_stem = defaultdict(list)
    for name in filter(is_image, Tree.of_folder(folder).names):
        by_stem[fold(PurePosixPath(name).stem)].append(folder / name)
    found = [_choose(record, _namesakes(record, by_stem), folder) for record in records]
    if not any(found):
        raise InputError(
            f"No file in {folder} has the stem of an input, such as {records[0]['map']}. Rename them."
        )
    if missing := [record["source"] for record, path in zip(records, found, strict=True) if not path]:
        log.warning(
            f"{len(missing):,} images have no mask, and count as free of defects: {listing(missing, 5)}."
        )
    return found


def _namesakes(record: EditRecord, by_stem: Mapping[str, list[Path]]) -> list[Path]:
    """The files that are named after the image's map, or else after the image."""
    names = record["map"], PurePosixPath(record["source"]).stem
    stems = (fold(name) + suffix for name in names for suffix in _SUFFIXES)
    return next((by_stem[stem] for stem in stems if stem in by_stem), [])


def _choose(record: EditRecord, candidates: list[Path], root: Path) -> Path | None:
    """The image's own mask among its namesakes. Where a stem repeats, their folders' names must agree too."""
    if not candidates:
        return None
    source = PurePosixPath(record["source"])
    # A map is named after its image's stem, unless another input has that stem too.
    stem_repeats = record["map"] != folder_name(source.stem) and source.parent.name
    named_as_map = fold(candidates[0].stem).startswith(fold(record["map"]))
    if len(candidates) == 1 and (named_as_map or not stem_repeats):
        return candidates[0]
    same_folder = [path for path in candidates if fold(path.parent.name) == fold(source.parent.name)]
    if len(same_folder) == 1:
        return same_folder[0]
    if stem_repeats and not same_folder and all(path.parent != root for path in candidates):
        return None  # They belong to the images of other folders.
    raise InputError(
        f"It is unclear whether {listing(list(map(str, candidates)), 3)} is the mask of {source}. Keep one, "
        f"and call it {record['map']}.png."
    )
