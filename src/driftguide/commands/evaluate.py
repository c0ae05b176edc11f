"""`evaluate`: how close samples are to real images."""

from pathlib import Path
from typing import Any, Unpack, cast

from PIL import Image

from driftguide import options
from driftguide.commands.inputs import Data, as_images
from driftguide.data.image_set import ImageSet
from driftguide.evaluation.copies import Copies, find_copies
from driftguide.evaluation.features import FeatureNetwork, feature_network
from driftguide.evaluation.reference import Reference
from driftguide.evaluation.scorer import Embedded, frechet_alone
from driftguide.evaluation.statistics import Statistics
from driftguide.evaluation.values import Values, told_apart, usefulness
from driftguide.generation.samples import Samples
from driftguide.plots.grid import png_bytes
from driftguide.plots.pictures import picture
from driftguide.plots.sheet import sheet
from driftguide.results import Evaluation
from driftguide.support.console import log
from driftguide.support.declarations import takes_options
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.support.files import report_folder, write_bytes, write_json

DEFAULT_REFERENCE_COUNT = 2000
MAX_IMAGES = 200_000
_PAPERS_SAMPLES = 50_000
_PAPERS_MIN_REFERENCE = 10_000
_SHEET_ROWS = 20
_SHEET_SIDE = 192
_RESULT = "eval.json"
_SHEET = "nearest.png"
_NEAREST = "nearest.json"


@takes_options
def evaluate(samples: Data, reference: Data, **asked: Unpack[options.Evaluate]) -> Evaluation:
    """Fréchet distance, KID, precision, recall and class rate, with `errors`, a `floor` and `per_class`.

    The options for reading data are the reference's. With Inception's features, the `mu` and `sigma` of an
    .npz that is given by its path make the FID.
    """
    split = asked.get("split")
    seed = asked["seed"]
    made = as_images(
        samples,
        {name: asked.get(name) for name in ("signals", "channels")}
        if not isinstance(samples, Samples | ImageSet)
        else {},
        need_labels=not asked.get("ignore_classes"),
    )
    made = made.with_classes([]) if asked.get("ignore_classes") else made
    if len(made) < 2:
        raise InputError(
            "One image has no spread to compare. Give at least 2 samples, and hundreds to trust."
        )
    count = asked.get("reference_count") or max(DEFAULT_REFERENCE_COUNT, len(made))
    if count < 2 or max(count, len(made)) > MAX_IMAGES:
        raise InputError(
            f"Give 2 to {MAX_IMAGES:,} samples and reference images, not {len(made):,} and {count:,}."
        )
    classes = {name: members for name, members in made.class_counts.items() if members}
    statistics = Statistics.stored_in(reference)
    if statistics and not statistics.beside_images:
        for name in asked.keys() & {"split", "reference_count", "judge"}:
            raise InputError(f"{statistics.path} holds statistics and no images. Drop `{name}`.")
        return _against_statistics(made, statistics, asked)
    whole = as_images(reference, asked, need_labels=bool(classes), like=made.format)
    if made.format.units:
        made = made.as_format(
            whole.format.at_size(*made.format.shape[1:]) if not whole.format.is_series else whole.format
        )
    judge = as_images(asked["judge"], {}, like=made.format) if "judge" in asked else None
    real = Reference.read(whole, split, judge, made.format, classes, "The samples have")
    if classes and not real.judged:
        log.warning(
            "The reference has no labels of two classes or more, so there is no class rate. Sort it into a "
            "folder for each class, or give `judge`."
        )
    folder = report_folder(asked.get("out"), [_RESULT, _SHEET, _NEAREST])
    features = Values() if made.format.units else _network(asked)

    unused = statistics and (
        "the reference's mu and sigma are not of one `split`" if split else statistics.mismatch(features)
    )
    stored = statistics.gaussian if statistics and not unused else None
    scorer = real.scorer(features, count, seed, stored=stored)
    embedded = Embedded.of(real.named_alike(made), features, keep=False)
    result = scorer.overall(embedded) | features.extra_scores(embedded.features)
    floor = real.floor(scorer, embedded, seed)
    result |= {"floor": floor, "per_class": scorer.per_class(embedded), "features": features.name}
    is_whole = stored or len(scorer.real) >= max(len(real.images), _PAPERS_MIN_REFERENCE)
    obstacle = unused or (None if is_whole else "papers use the whole of a large reference")
    if stored and whole.stored_sizes != {made.format.shape[1:]}:
        obstacle = "the reference's mu and sigma are of images of another size"
    result |= _comparability(features, len(made), obstacle)
    result |= {"stored_statistics": stored is not None, "seed": seed, "split": split}
    if made.format.units:
        spare = whole.spare_split()
        held_out = (
            Embedded.of(spare.as_format(made.format).at_random(count, seed), features, keep=False)
            if spare
            else None
        )
        result["told_apart"] = told_apart(embedded, held_out or scorer.real)
        result["trained_on"] = usefulness(embedded, scorer.real, held_out) if held_out else None
    # A model copies from what it was trained on, whichever split it is scored against.
    training = whole.split("train").as_format(made.format) if "train" in whole.splits else real.images
    copies = find_copies(made, training, whole.spare_split() if "train" in whole.splits else None)
    least = copies.nearest.distances[:, 0]
    result["nearest_distance"] = {"least": float(least.min()), "median": float(least.median())}
    result |= {"copies": int(copies.found.sum()), "copy_check": copies.check}
    if folder:
        _write_nearest(folder, made, training, copies)
        write_json(folder / _RESULT, result)
    return cast(Evaluation, result | {"out": folder and str(folder)})


def _network(asked: options.Evaluate) -> FeatureNetwork:
    return feature_network(asked["features"], choose_device(asked.get("device")), asked.get("batch_size"))


def _against_statistics(made: ImageSet, statistics: Statistics, asked: options.Evaluate) -> Evaluation:
    network = _network(asked)
    if mismatch := statistics.mismatch(network):
        raise InputError(
            f"{statistics.path} holds no images, and {mismatch}. Change `features` or `reference`."
        )
    folder = report_folder(asked.get("out"), [_RESULT])
    features = network(made)
    result = frechet_alone(features, statistics.gaussian) | network.extra_scores(features)
    result |= {"floor": None, "per_class": {}, "features": network.name, "stored_statistics": True}
    result |= _comparability(network, len(made), None)
    if folder:
        write_json(folder / _RESULT, result)
    return cast(Evaluation, result | {"out": folder and str(folder)})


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
    cell = picture(images[index][0], images.format)
    cell.thumbnail((_SHEET_SIDE, _SHEET_SIDE))
    return cell


def _write_nearest(folder: Path, samples: ImageSet, training: ImageSet, copies: Copies) -> None:
    """Copies come first, and then the closest of the others."""
    distances, indices = copies.nearest
    found = copies.found.tolist()
    order = sorted(range(len(samples)), key=lambda row: (not found[row], float(distances[row, 0])))
    rows = [
        (
            f"{samples.name(row)[-18:]}  {distances[row, 0]:.1%}{'  copy' if found[row] else ''}",
            [_cell(samples, row), *(_cell(training, index) for index in indices[row].tolist())],
        )
        for row in order[:_SHEET_ROWS]
    ]
    write_bytes(folder / _SHEET, png_bytes(sheet(rows, ["sample", "nearest real"])))
    pairs = [
        {
            "sample": samples.name(row),
            "copy": found[row],
            "ratio": round(float(copies.ratios[row]), 3),
            "nearest": [training.name(index) for index in indices[row].tolist()],
            "distances": [round(distance, 4) for distance in distances[row].tolist()],
        }
        for row in order
    ]
    write_json(folder / _NEAREST, pairs)
