"""Scoring the maps that `locate` or `edit` wrote against true masks."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean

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
    scores: dict[bool, list[float]] = {False: [], True: []}
    precisions = []
    for record, paths in zip(records, found, strict=True):
        values = _read_map(edits, record["map"])
        mask = np.zeros(values.shape, bool)
        for path in paths:
            mask |= _read_mask(path, values.shape, read_painted)
        # Sound images and defective ones are each dealt to the two halves in turn.
        defective = bool(mask.any())
        half = len(scores[defective]) % 2
        halves[half] = halves[half] + segmentation.counts(values, mask)
        scores[defective].append(record["score"] if "score" in record else record["change"])
        if defective:
            precisions.append(segmentation.average_precision(values, mask))
    whole = halves[0] + halves[1]
    if not whole.sum(1).all():
        raise InputError("The masks mark no pixel, or every pixel. Make them 0 outside the defects alone.")
    best = segmentation.best_bin(whole)
    dice = best_dice = segmentation.dice([whole], [best])
    if len(precisions) > 1:
        dice = segmentation.dice(halves, [segmentation.best_bin(other) for other in reversed(halves)])
    folder = report_folder(out, [RESULT])
    result: MapScores = {
        "pixel_auroc": segmentation.auroc(whole),
        "dice": dice,
        "threshold": segmentation.threshold(best),
        "threshold_method": _CROSSED if len(precisions) > 1 else _OWN,
        "best_dice": best_dice,
        "mean_ap": fmean(precisions),
        "image_auroc": segmentation.rank_auroc(scores[False], scores[True]) if scores[False] else None,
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
    edits = manifest.get("edits") or manifest.get("locations")
    if not edits or "map" not in edits[0]:
        raise InputError(
            f"{folder} holds no maps. Give a folder that `driftguide locate` or `driftguide edit` wrote."
        )
    each = manifest.get("each", 1)
    return edits[each - 1 :: each], manifest.get("images", [])


def _read_map(folder: Path, stem: str) -> NDArray[np.float32]:
    path = folder / "maps" / f"{Path(stem).name}.npy"
    with as_input_error(f"Cannot read the map {path}", "Make the maps again.", *DAMAGE):
        return np.load(path, allow_pickle=False)
