"""`evaluate`: how close samples are to real images."""

import os
from pathlib import Path
from typing import Any

from PIL import Image

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import to_pil
from driftguide.evaluation.features import DEFAULT_FEATURES, FeatureNetwork, feature_network
from driftguide.evaluation.nearest import nearest_images
from driftguide.evaluation.scorer import Embedded, frechet_alone
from driftguide.evaluation.statistics import Statistics
from driftguide.pipeline.inputs import Data, as_images
from driftguide.pipeline.reference import Reference
from driftguide.plots.grid import png_bytes
from driftguide.plots.sheet import sheet
from driftguide.support.console import log
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.support.files import report_folder, write_bytes, write_json
from driftguide.support.records import given

DEFAULT_REFERENCE_COUNT = 2000
MOST_IMAGES = 200_000
_PAPERS_SAMPLES = 50_000
_PAPERS_LEAST_REFERENCE = 10_000
_SHEET_ROWS = 20
_SHEET_SIDE = 192
_RESULT, _SHEET, _NEAREST = "eval.json", "nearest.png", "nearest.json"


def evaluate(
    samples: Data,
    reference: Data,
    *,
    features: str | FeatureNetwork = DEFAULT_FEATURES,
    split: str | None = None,
    reference_count: int | None = None,
    judge: Data | None = None,
    ignore_classes: bool = False,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    device: str | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Fréchet distance, KID, precision, recall and class rate, with `errors`, a `floor` and `per_class`.

    Args:
        reference: With "inception", the `mu` and `sigma` of an .npz that is given by its path make the FID.
        features: "inception", a size such as "dinov2-large", or a DINOv2 model's hub id or folder.
        split: The reference's split. The default is its training images.
        reference_count: How many of them to draw. The default is 2,000, or as many as there are samples.
        judge: Other labelled images on which to fit the judge of class rates.
        out: A folder for the result and the nearest training images. Without it nothing is written.
        reading: Options of `read_images`, for the reference.
    """
    made = as_images(samples)
    made = made.with_classes([]) if ignore_classes else made
    if len(made) < 2:
        raise InputError(
            "One image has no spread to compare. Give at least 2 samples, and hundreds to trust."
        )
    count = max(DEFAULT_REFERENCE_COUNT, len(made)) if reference_count is None else reference_count
    if count < 2 or max(count, len(made)) > MOST_IMAGES:
        raise InputError(
            f"Give 2 to {MOST_IMAGES:,} samples and reference images, not {len(made):,} and {count:,}."
        )
    classes = {name: members for name, members in made.class_counts.items() if members}
    statistics = Statistics.stored_in(reference)
    if statistics and not statistics.beside_images:
        if idle := given({"--split": split, "--reference-count": reference_count, "--judge": judge}):
            raise InputError(f"{statistics.path} holds statistics and no images. Drop {min(idle)}.")
        return _against_statistics(made, statistics, _network(features, device, batch_size), out)
    whole = as_images(reference, **reading)
    real = Reference.read(whole, split, judge, made.format, classes, "The samples have")
    if classes and not real.judged:
        log.warning(
            "The reference has no labels of two classes or more, so there is no class rate. Sort it into a "
            "folder for each class, or give --judge."
        )
    folder = None if out is None else report_folder(out, [_RESULT, _SHEET, _NEAREST])
    features = _network(features, device, batch_size)

    unused = statistics and (
        "the reference's mu and sigma are not of one --split" if split else statistics.mismatch(features)
    )
    stored = statistics.gaussian if statistics and not unused else None
    scorer = real.scorer(features, count, seed, stored=stored)
    embedded = Embedded.of(real.named_alike(made), features, keep=False)
    result = scorer.overall(embedded) | features.extra_scores(embedded.features)
    floor = real.floor(scorer, embedded, seed)
    result |= {"floor": floor, "per_class": scorer.per_class(embedded), "features": features.name}
    is_whole = stored or len(scorer.real) >= max(len(real.images), _PAPERS_LEAST_REFERENCE)
    obstacle = unused or (None if is_whole else "papers use the whole of a large reference")
    if stored and whole.stored_sizes != {made.format.shape[1:]}:
        obstacle = "the reference's mu and sigma are of images of another size"
    result |= _comparability(features, len(made), obstacle)
    result |= {"stored_statistics": stored is not None, "seed": seed, "split": split}
    if folder:
        # A model copies from what it was trained on, whichever split it is scored against.
        training = (
            whole.split("train").as_format(real.images.format) if "train" in whole.splits else real.images
        )
        result["nearest_distance"] = _write_nearest(folder, made, training)
        write_json(folder / _RESULT, result)
    return result | {"out": folder and str(folder)}


def _network(features: str | FeatureNetwork, device: str | None, batch_size: int | None) -> FeatureNetwork:
    return (
        feature_network(features, choose_device(device), batch_size)
        if isinstance(features, str)
        else features
    )


def _against_statistics(
    made: ImageSet, statistics: Statistics, network: FeatureNetwork, out: str | os.PathLike[str] | None
) -> dict[str, Any]:
    if mismatch := statistics.mismatch(network):
        raise InputError(
            f"{statistics.path} holds no images, and {mismatch}. Change --features or --reference."
        )
    folder = None if out is None else report_folder(out, [_RESULT])
    features = network(made)
    result = frechet_alone(features, statistics.gaussian) | network.extra_scores(features)
    result |= {"floor": None, "per_class": {}, "features": network.name, "stored_statistics": True}
    result |= _comparability(network, len(made), None)
    if folder:
        write_json(folder / _RESULT, result)
    return result | {"out": folder and str(folder)}


def _comparability(network: FeatureNetwork, samples: int, obstacle: str | None) -> dict[str, Any]:
    """`obstacle` is what the reference lacks."""
    obstacles = {
        "papers use inception or dinov2-large features": network.paper_metric is None,
        f"papers use {_PAPERS_SAMPLES:,} samples": samples != _PAPERS_SAMPLES,
    }
    reasons = [reason for reason, holds in obstacles.items() if holds] + ([obstacle] if obstacle else [])
    if reasons:
        return {"comparable_with_papers": False, "comparability": f"Not comparable: {'; '.join(reasons)}."}
    note = f"Comparable with papers' {network.paper_metric}, if the reference holds their very pixels."
    return {"comparable_with_papers": True, "comparability": note}


def _cell(images: ImageSet, index: int) -> Image.Image:
    picture = to_pil(images[index][0])
    picture.thumbnail((_SHEET_SIDE, _SHEET_SIDE))
    return picture


def _write_nearest(folder: Path, samples: ImageSet, training: ImageSet) -> dict[str, float]:
    distances, indices = nearest_images(samples, training)
    order = distances[:, 0].argsort(stable=True).tolist()
    rows = [
        (
            f"{samples.name(row)[-18:]}  {distances[row, 0]:.1%}",
            [_cell(samples, row), *(_cell(training, index) for index in indices[row].tolist())],
        )
        for row in order[:_SHEET_ROWS]
    ]
    write_bytes(folder / _SHEET, png_bytes(sheet(rows, ["sample", "nearest real"])))
    pairs = [
        {
            "sample": samples.name(row),
            "nearest": [training.name(index) for index in indices[row].tolist()],
            "distances": [round(distance, 4) for distance in distances[row].tolist()],
        }
        for row in order
    ]
    write_json(folder / _NEAREST, pairs)
    return {"least": float(distances[:, 0].min()), "median": float(distances[:, 0].median())}
