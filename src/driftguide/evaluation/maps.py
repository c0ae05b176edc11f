"""Scoring the maps in an edit's folder against true masks."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from driftguide.data.files.tree import DAMAGE
from driftguide.evaluation import segmentation
from driftguide.evaluation.evaluator import RESULT
from driftguide.evaluation.mask_files import find_masks
from driftguide.options import Source
from driftguide.results import EditRecord, MapScores
from driftguide.support.errors import InputError, as_input_error
from driftguide.support.files import exists, read_json, report_folder, write_json

_CROSSED = "Each half of the maps was cut at the threshold with the best Dice on the other half."
_OWN = "With one defect, the threshold is the one with the best Dice on that very mask, which flatters it."


def score_maps(
    edits: Path, masks: Path, read_mask: Callable[[Path], NDArray[np.bool_]], out: Source | None
) -> MapScores:
    """Pixel AUROC and Dice of the maps in the folder `edits`, against the files in the folder `masks`."""
    records = _records(edits)
    paths = find_masks(records, masks)
    halves = [np.zeros(1, np.int64), np.zeros(1, np.int64)]
    images = np.zeros(1, np.int64)
    seen = {False: 0, True: 0}
    for record, path in zip(records, paths, strict=True):
        values = _read_map(edits, record["map"])
        mask = read_mask(path) if path else np.zeros(values.shape, bool)
        if mask.shape != values.shape:
            sizes = "{}×{}, but its image is {}×{}".format(*mask.shape, *values.shape)
            raise InputError(f"{path} is {sizes}. Give masks of the images' size.")
        # Sound images and defective ones are each dealt to the two halves in turn.
        defective = bool(mask.any())
        half = seen[defective] % 2
        seen[defective] += 1
        halves[half] = halves[half] + segmentation.counts(values, mask)
        images = images + segmentation.counts(np.array([record["change"]]), np.array([defective]))
    whole = halves[0] + halves[1]
    if not whole.sum(1).all():
        raise InputError("The masks are all black, or all white. Make them white on the defects alone.")
    best = segmentation.best_bin(whole)
    dice = best_dice = segmentation.dice([whole], [best])
    if seen[True] > 1:
        dice = segmentation.dice(halves, [segmentation.best_bin(other) for other in reversed(halves)])
    folder = report_folder(out, [RESULT])
    result: MapScores = {
        "pixel_auroc": segmentation.auroc(whole),
        "dice": dice,
        "threshold": segmentation.threshold(best),
        "threshold_method": _CROSSED if seen[True] > 1 else _OWN,
        "best_dice": best_dice,
        "image_auroc": segmentation.auroc(images) if seen[False] else None,
        "count": len(records),
        "without_mask": paths.count(None),
        "out": str(folder) if folder else None,
    }
    if folder:
        write_json(folder / RESULT, result)
    return result


def _records(folder: Path) -> list[EditRecord]:
    """The manifest's record of each input's last edit."""
    manifest = read_json(folder / "manifest.json") if exists(folder / "manifest.json") else {}
    edits = manifest.get("edits")
    if not edits or "map" not in edits[0]:
        raise InputError(f"{folder} holds no maps. Give a folder that `driftguide edit` wrote.")
    return edits[manifest["each"] - 1 :: manifest["each"]]


def _read_map(folder: Path, stem: str) -> NDArray[np.float32]:
    path = folder / "maps" / f"{Path(stem).name}.npy"
    with as_input_error(f"Cannot read the map {path}", "Edit that image again.", *DAMAGE):
        return np.load(path, allow_pickle=False)
