"""`evaluate_maps`: how well an edit's maps find the true defects."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from driftguide import options
from driftguide.data.files.decoding import is_image
from driftguide.data.files.tree import DAMAGE, Tree
from driftguide.evaluation import segmentation
from driftguide.generation.masks import painted
from driftguide.results import EditRecord, MapScores
from driftguide.support.console import log
from driftguide.support.errors import InputError, first_line
from driftguide.support.files import exists, read_json, report_folder, user_path, write_json
from driftguide.support.names import fold, folder_name, listing

_RESULT = "eval.json"
_SUFFIXES = ("", "_mask", "-mask", "_gt", "_label", "_seg", "_segmentation")


def evaluate_maps(edits: options.Source, masks: options.Source, *, out: options.Report = None) -> MapScores:
    """Pixel AUROC and Dice of the maps in an edit's folder. An image without a mask has no defect.

    A mask has its image's stem, which may end in `_mask` or `_gt`.
    """
    folder = user_path(edits)
    records = _records(folder)
    found = _match(records, user_path(masks))
    halves = [np.zeros(1, np.int64), np.zeros(1, np.int64)]
    seen = {False: 0, True: 0}
    images = np.zeros(1, np.int64)
    for record, path in zip(records, found, strict=True):
        values = _read_map(folder, record["map"])
        mask = painted(path)[0].numpy() if path else np.zeros(values.shape, bool)
        if mask.shape != values.shape:
            raise InputError(
                "{} is {}×{}, but its image is {}×{}. Give masks of the images' size.".format(
                    path, *mask.shape, *values.shape
                )
            )
        defective = bool(mask.any())
        half = seen[defective] % 2
        seen[defective] += 1
        halves[half] = halves[half] + segmentation.counts(values, mask)
        images = images + segmentation.counts(np.array([record["change"]]), np.array([defective]))
    whole = halves[0] + halves[1]
    if not whole.sum(1).all():
        raise InputError("The masks are all black, or all white. Make them white on the defects alone.")
    best = segmentation.best_bin(whole)
    best_dice = segmentation.dice([whole], [best])
    if seen[True] > 1:
        dice = segmentation.dice(halves, list(map(segmentation.best_bin, reversed(halves))))
        method = "Each half of the maps was cut at the threshold with the best Dice on the other half."
    else:
        dice = best_dice
        method = (
            "With one defect, the threshold is the one with the best Dice on that very mask, which "
            "flatters it."
        )
    report = report_folder(out, [_RESULT])
    result: MapScores = {
        "pixel_auroc": segmentation.auroc(whole),
        "dice": dice,
        "threshold": segmentation.threshold(best),
        "threshold_method": method,
        "best_dice": best_dice,
        "image_auroc": segmentation.auroc(images) if seen[False] else None,
        "count": len(records),
        "without_mask": found.count(None),
        "out": str(report) if report else None,
    }
    if report:
        write_json(report / _RESULT, result)
    return result


def _records(folder: Path) -> list[EditRecord]:
    """One for each input."""
    manifest = read_json(folder / "manifest.json") if exists(folder / "manifest.json") else {}
    edits = manifest.get("edits")
    if not edits or "map" not in edits[0]:
        raise InputError(f"{folder} holds no maps. Give a folder that `driftguide edit` wrote.")
    return edits[manifest["each"] - 1 :: manifest["each"]]


def _read_map(folder: Path, stem: str) -> NDArray[np.float32]:
    path = folder / "maps" / f"{Path(stem).name}.npy"
    try:
        return np.load(path, allow_pickle=False)
    except DAMAGE as error:
        raise InputError(
            f"Cannot read the map {path} ({first_line(error)}). Edit that image again."
        ) from error


def _match(records: Sequence[EditRecord], masks: Path) -> list[Path | None]:
    """Where stems repeat, an image and its mask also have to agree in their folder."""
    if not masks.is_dir():
        raise InputError(f"{masks} is not a folder. Give `masks` one image for each input that has a defect.")
    by_stem = defaultdict(list)
    for name in filter(is_image, Tree.of_folder(masks).names):
        by_stem[fold(PurePosixPath(name).stem)].append(masks / name)
    found: list[Path | None] = []
    for record in records:
        source = PurePosixPath(record["source"])
        stems = dict.fromkeys(map(fold, (record["map"], source.stem)))
        rivals = next(filter(None, (by_stem.get(stem + end) for stem in stems for end in _SUFFIXES)), [])
        repeats = record["map"] != folder_name(source.stem) and source.parent.name
        if len(rivals) > 1 or (
            repeats and rivals and not fold(rivals[0].stem).startswith(fold(record["map"]))
        ):
            beside = [path for path in rivals if fold(path.parent.name) == fold(source.parent.name)]
            if len(beside) > 1 or not (beside or (repeats and all(path.parent != masks for path in rivals))):
                raise InputError(
                    f"It is unclear whether {listing(list(map(str, rivals)), 3)} is the mask of {source}. "
                    "Keep "
                    f"one, and call it {record['map']}.png."
                )
            rivals = beside
        found.append(rivals[0] if rivals else None)
    if not any(found):
        raise InputError(
            f"No file in {masks} has the stem of an input, such as {records[0]['map']}. Rename them."
        )
    if missing := [record["source"] for record, path in zip(records, found, strict=True) if not path]:
        log.warning(
            f"{len(missing):,} images have no mask, and count as free of defects: {listing(missing, 5)}."
        )
    return found
