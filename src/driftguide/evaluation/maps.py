"""Scoring the maps in an edit's folder against true masks."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from driftguide.data.files.decoding import BROKEN_IMAGE
from driftguide.data.files.tree import DAMAGE, Tree
from driftguide.data.masks import looks_like_a_mask, marked, mask_pixels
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
    edits: Path, masks: Path, read_painted: Callable[[Path], NDArray[np.bool_]], out: Source | None
) -> MapScores:
    """Pixel AUROC and Dice of the maps in the folder `edits`, against the files in the folder `masks`.

    `read_painted` reads a mask that was painted on a clear layer.
    """
    records, inputs = _records(edits)
    found = find_masks(records, masks, inputs)
    halves = [np.zeros(1, np.int64), np.zeros(1, np.int64)]
    images = np.zeros(1, np.int64)
    seen = {False: 0, True: 0}
    for record, paths in zip(records, found, strict=True):
        values = _read_map(edits, record["map"])
        mask = np.zeros(values.shape, bool)
        for path in paths:
            mask |= _read_mask(path, values.shape, read_painted)
        # Sound images and defective ones are each dealt to the two halves in turn.
        defective = bool(mask.any())
        half = seen[defective] % 2
        seen[defective] += 1
        halves[half] = halves[half] + segmentation.counts(values, mask)
        images = images + segmentation.counts(np.array([record["change"]]), np.array([defective]))
    whole = halves[0] + halves[1]
    if not whole.sum(1).all():
        raise InputError("The masks mark no pixel, or every pixel. Make them 0 outside the defects alone.")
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
        "without_mask": found.count([]),
        "out": str(folder) if folder else None,
    }
    if folder:
        write_json(folder / RESULT, result)
    return result


def _read_mask(
    path: Path, size: tuple[int, ...], read_painted: Callable[[Path], NDArray[np.bool_]]
) -> NDArray[np.bool_]:
    tree = Tree.of_file(path)
    with as_input_error(f"Cannot read the mask {path}", "Save it as a PNG file.", *BROKEN_IMAGE):
        pixels = mask_pixels(tree, tree.names[0])
    if pixels.shape[:2] != size:
        sizes = "{}×{}, but its image is {}×{}".format(*pixels.shape[:2], *size)
        raise InputError(f"{path} is {sizes}. Give masks of the images' size.")
    if pixels.shape[2] in (2, 4):
        if np.ptp(pixels[..., -1]):
            return read_painted(path)
        pixels = pixels[..., :-1]
    if not looks_like_a_mask(pixels):
        raise InputError(f"{path} is a picture, and no mask. Give `masks` that are 0 outside the defects.")
    return marked(pixels, path.name)


def _records(folder: Path) -> tuple[list[EditRecord], list[str]]:
    """The manifest's record of each input's last edit, and the paths that the edit was given."""
    manifest = read_json(folder / "manifest.json") if exists(folder / "manifest.json") else {}
    edits = manifest.get("edits")
    if not edits or "map" not in edits[0]:
        raise InputError(f"{folder} holds no maps. Give a folder that `driftguide edit` wrote.")
    return edits[manifest["each"] - 1 :: manifest["each"]], manifest.get("images", [])


def _read_map(folder: Path, stem: str) -> NDArray[np.float32]:
    path = folder / "maps" / f"{Path(stem).name}.npy"
    with as_input_error(f"Cannot read the map {path}", "Edit that image again.", *DAMAGE):
        return np.load(path, allow_pickle=False)
