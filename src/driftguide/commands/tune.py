"""`tune`: sweep the strength of guidance on the same noise, and recommend one."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from driftguide import options
from driftguide.checkpoints.pipelines import StoredPipeline
from driftguide.checkpoints.saving import check_same_model, save_defaults, storable
from driftguide.checkpoints.sources import AnyDenoiser
from driftguide.commands.inputs import Data, as_images
from driftguide.commands.load import AnyModel, as_model
from driftguide.commands.qualities import DECIDED, QualitySearch
from driftguide.data.image_set import ImageSet
from driftguide.evaluation.features import feature_network
from driftguide.evaluation.metrics import share
from driftguide.evaluation.reference import Reference
from driftguide.evaluation.scorer import Embedded, Scores
from driftguide.evaluation.targets import TargetJudge
from driftguide.evaluation.values import Values
from driftguide.generation.run import Run
from driftguide.generation.samples import Samples
from driftguide.model import Model
from driftguide.plots.curves import plot_sweep
from driftguide.plots.grid import png_bytes
from driftguide.plots.pictures import picture
from driftguide.plots.sheet import sheet
from driftguide.results import Tuning
from driftguide.sampling.registry import DEFAULT_SAMPLER, SAMPLERS
from driftguide.support.console import log
from driftguide.support.declarations import only, takes_options
from driftguide.support.errors import InputError
from driftguide.support.files import report_folder, user_path, write_bytes, write_json
from driftguide.support.world import World
from driftguide.tuning.recommendation import recommend

REFERENCE_IMAGES = 1000
_MULTIPLES = (0, 1 / 20, 1 / 5, 1, 3)
_CLASSIFIER_FREE_SCALES = (0, 1, 2, 3, 5)
_SHEET_COLUMNS = 10
_RESULT = "tune.json"
_SHEET = "sheet.png"
_CURVE = "curve.png"


@takes_options
def tune(model: AnyModel, reference: Data, **asked: Unpack[options.Tune]) -> Tuning:
    """Make the same images at each scale, and recommend a scale by the independent judge.

    A class-conditional model with no classifier has its `cfg_scale` swept. `save` stores the scale and the
    sampling settings that are given. Unless those fix the steps, it also finds and stores the qualities.
    """
    began = time.perf_counter()
    model = as_model(model, asked)
    settings = dict(only(options.SamplingSettings, asked))
    shared = {**only(options.Batching, asked), **only(options.Arithmetic, asked), **settings}
    finds_qualities = "save" in asked and _leaves_room_for_qualities(model, settings)
    targets = asked.get("targets")
    shared |= {name: asked[name] for name in ("targets", "prompt") if name in asked}
    if model.has_classifier and not (model.classes or targets):
        raise InputError("The classifier has no classes. Say which values to tune for, with `targets`.")
    has_sweep = bool(model.classes or asked.keys() & {"classes", "scales", "targets"}) or not finds_qualities
    classes = asked.get("classes") or ("all" if has_sweep and not targets else None)
    swept = "scale" if model.has_classifier else "cfg_scale"
    scales = _scales(model, asked.get("scales"), settings) if has_sweep else []
    runs = {scale: model.run(classes, asked["n"], shared | {swept: scale}) for scale in scales}
    strongest = runs[max(runs)] if runs else None
    aimed = strongest.targets_of(range(asked["n"])) if strongest and targets else []
    wanted = Counter(map(str, strongest.classes_of(range(asked["n"])) if strongest and not targets else []))
    images = as_images(reference, _columns(model, reference, asked), need_labels=has_sweep, like=model.image)
    real = Reference.read(images, asked.get("split"), None, model.image, wanted, "The model has")
    if has_sweep and not (real.judged or targets):
        raise InputError(
            "The reference has no labels of two classes or more, so nothing can judge the class of a sample. "
            "Sort it into a folder for each class, add a labels CSV, or give `prefix_labels`."
        )
    destination = _destination(model, asked.get("save"), settings)
    folder = report_folder(asked.get("out"), [_RESULT, _SHEET, _CURVE])
    features = (
        Values()
        if model.image.units
        else feature_network(asked["features"], model.device, asked.get("batch_size"))
    )
    scorer = real.scorer(features, REFERENCE_IMAGES, asked["seed"], REFERENCE_IMAGES)
    judge = (
        TargetJudge(real.images.at_random(REFERENCE_IMAGES, asked["seed"]), features, list(aimed[0]))
        if aimed
        else None
    )

    def score(samples: Samples) -> Scores:
        made = Embedded.of(real.named_alike(samples.as_data()), features, keep=False)
        scores = scorer.overall(made)
        if judge:
            scores["class_rate"], scores["errors"]["class_rate"] = share(judge.agrees(made.features, aimed))
        return scores

    sweep = _sweep(runs, score, folder)
    scale = None
    steers = True
    if real.judged or judge:
        best = recommend(sweep)
        scale = best["scale"]
        chance = judge.chance(aimed) if judge else 1 / len((real.judged and real.judged.classes) or wanted)
        steers = _better_than_chance(best, sweep, chance)
        if folder:
            plot_sweep(folder / _CURVE, sweep, scale)
    strength = {swept: scale} if sweep else {}
    chosen = model.resolve_settings(settings | strength)
    measured: dict[str, Any] = {}
    if finds_qualities and steers:
        finder = QualitySearch(model, classes, asked["n"], shared | strength, score)
        measured = {"qualities": finder.qualities(), "spectrum": finder.spectrum}
    if destination and steers:
        stored = chosen.model_dump(include={*settings, *strength} - {"sampler"})
        classifier = storable(model.stored_classifier)
        save_defaults(destination, _savable(model), classifier, chosen.sampler, stored, measured)
    result: Tuning = {
        "recommended_scale": scale,
        "setting": swept if sweep else None,
        "qualities": measured.get("qualities"),
        "sweep": sweep,
        "better_than_chance": steers,
        "settings": chosen.model_dump(mode="json") | measured.get("qualities", {}).get("balanced", {}),
        "features": features.name,
        "seed": asked["seed"],
        "seconds": round(time.perf_counter() - began, 1),
        "saved": str(asked["save"]) if destination and steers else None,
        "out": str(folder) if folder else None,
    }
    if folder:
        write_json(folder / _RESULT, result)
    return result


def _columns(model: Model, reference: Data, asked: Mapping[str, Any]) -> Mapping[str, Any]:
    """The options, with the columns that the classifier learned from unless the user names some."""
    attributes = model.attributes
    known = len(attributes) > 1 or any(one.range or one.name != "label" for one in attributes)
    if not known or isinstance(reference, ImageSet | Samples) or asked.keys() & {"label_column", "numeric"}:
        return asked
    if not asked.get("targets"):
        return {**asked, "label_column": attributes[0].name} if len(attributes) > 1 else asked
    classes = [one.column or one.name for one in attributes if one.classes]
    return {**asked, "label_column": classes, "numeric": [one.name for one in attributes if one.range]}


def _sweep(
    runs: Mapping[float, Run], score: Callable[[Samples], Scores], folder: Path | None
) -> list[Scores]:
    """The scores at each scale. `folder` gets a sheet of their images."""
    sweep = []
    rows = []
    for scale, run in runs.items():
        samples = run.collect(World())
        scores = score(samples)
        log.info(f"Scale {scale:g}: class rate {scores['class_rate']:.0%}, KID {scores['kid']:.3f}.")
        sweep.append({"scale": scale} | scores)
        rows.append(
            (
                f"scale {scale:g}",
                [picture(image, samples.format) for image in samples.planes(samples.images[:_SHEET_COLUMNS])],
            )
        )
    if folder and sweep:
        headings = [(name or "")[:14] for name in samples.classes[:_SHEET_COLUMNS]]
        write_bytes(folder / _SHEET, png_bytes(sheet(rows, headings)))
    return sweep


def _better_than_chance(best: Scores, sweep: Sequence[Scores], chance: float) -> bool:
    if best["class_rate"] <= chance + 2 * best["errors"]["class_rate"]:
        log.warning(
            "The class rate is no better than chance, so no scale is stored. Check the classifier with "
            "`driftguide inspect` and the judge with `driftguide eval`, or raise `n`."
        )
        return False
    if best is sweep[-1] and len(sweep) > 1:
        log.info("The strongest scale won, so a stronger one, or a higher `cap`, may do better still.")
    return True


def _leaves_room_for_qualities(model: Model, settings: Mapping[str, Any]) -> bool:
    # Qualities rest on the spectrum of pixels.
    return (
        model.backbone.codec.is_exact
        and not model.image.is_series
        and model.resolve_settings(settings).sampler == DEFAULT_SAMPLER
        and settings.keys().isdisjoint(DECIDED)
    )


def _scales(model: Model, asked: Sequence[float] | None, settings: Mapping[str, Any]) -> list[float]:
    if asked is None:
        own = model.resolve_settings(settings).scale
        around_own = [round(own * multiple, 3) for multiple in _MULTIPLES]
        asked = around_own if model.has_classifier else _CLASSIFIER_FREE_SCALES
    if not any(asked):
        raise InputError("A sweep needs one of its `scales` above 0.")
    return sorted(set(asked))


def _savable(model: Model) -> AnyDenoiser:
    """A pipeline's defaults are stored with its classifier."""
    stored = model.stored
    return stored if isinstance(stored, StoredPipeline) and model.stored_classifier else stored.as_denoiser()


def _destination(model: Model, save: options.Source | None, settings: Mapping[str, Any]) -> Path | None:
    """Checked before the work, so that a refusal costs no time."""
    if save is None:
        return None
    if "quality" in settings:
        raise InputError("A `quality` is chosen for each run, and is not stored. Drop it, or give `steps`.")
    if model.resolve_settings(settings).sampler not in SAMPLERS:
        raise InputError("Only a registered `sampler` can be stored, as a model folder holds no code.")
    folder = user_path(save)
    check_same_model(folder, _savable(model), storable(model.stored_classifier))
    return folder
