"""`tune`: sweep the strength of guidance on the same noise, recommend one, and find the presets."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, cast

from driftguide import options
from driftguide.checkpoints.pipelines import StoredPipeline
from driftguide.checkpoints.saving import FoundDefaults, check_same_model, save_defaults, storable
from driftguide.checkpoints.sources import AnyDenoiser
from driftguide.commands.inputs import Data, as_images
from driftguide.commands.load import AnyModel, as_model
from driftguide.data.image_set import ImageSet
from driftguide.evaluation.crops import random_crops
from driftguide.evaluation.reference import Reference
from driftguide.generation.jobs.job import Job
from driftguide.generation.request import SampleRequest
from driftguide.generation.samples import Samples
from driftguide.model import Model
from driftguide.plots.curves import plot_sweep
from driftguide.results import Json, Tuning
from driftguide.sampling.registry import DEFAULT_SAMPLER, SAMPLERS
from driftguide.sampling.settings import Settings
from driftguide.support.declarations import takes_options
from driftguide.support.errors import InputError
from driftguide.support.files import report_folder, user_path, write_json
from driftguide.tuning.judge import REFERENCE_IMAGES, SampleJudge
from driftguide.tuning.qualities import DECIDED, PresetSearch
from driftguide.tuning.sweep import beats_chance, recommend, sweep
from driftguide.tuning.trials import Trials

_MULTIPLES = (0, 1 / 20, 1 / 5, 1, 3)
_CLASSIFIER_FREE_SCALES = (0, 1, 2, 3, 5)
_RESULT = "tune.json"
_SHEET = "sheet.png"
_CURVE = "curve.png"


@takes_options
def tune(model: AnyModel, reference: Data, **asked: Unpack[options.Tune]) -> Tuning:
    """Make the same images at each scale, and recommend a scale by the independent judge.

    A class-conditional model with no classifier has its `cfg_scale` swept. `save` stores the scale and the
    sampling settings that are given. Unless those fix the steps, it also finds and stores the presets.
    """
    began = time.perf_counter()
    model = as_model(model, asked)
    trials = _trials(model, asked)
    swept = "scale" if model.has_classifier else "cfg_scale"
    scales = (
        _scales(trials, swept, asked.get("scales"))
        if trials.request.goals.classes is not None or "targets" in asked
        else []
    )
    runs = {scale: trials.run(Settings.read({swept: scale}, "`scales`")) for scale in scales}
    real, targets = _read_reference(model, reference, runs[scales[-1]].job if runs else None, asked)
    destination = _destination(model, trials, asked)
    folder = report_folder(asked.get("out"), [_RESULT, _SHEET, _CURVE])
    features = model.kind.measures.network(asked["features"], model.device, asked.get("batch_size"))
    judge = SampleJudge(real, features, targets, asked["seed"])

    result: Tuning = {
        "recommended_scale": None,
        "setting": None,
        "qualities": None,
        "sweep": [],
        "better_than_chance": True,
        "settings": {},
        "features": features.name,
        "seed": asked["seed"],
        "seconds": 0,
        "saved": None,
        "out": str(folder) if folder else None,
    }
    if runs:
        rows = sweep(runs, judge, folder and folder / _SHEET)
        best = recommend(rows)
        trials = trials.with_settings(Settings().changed(**{swept: best["scale"]}))
        result.update({"recommended_scale": best["scale"], "setting": swept, "sweep": rows})
        result["better_than_chance"] = beats_chance(best, rows, judge.chance)
        if folder:
            plot_sweep(folder / _CURVE, rows, best["scale"])
    result["settings"] = trials.settings().model_dump(mode="json")
    if destination and result["better_than_chance"]:
        found = _found_defaults(model, trials, judge)
        save_defaults(destination, _savable(model), storable(model.stored_classifier), found)
        result.update({"saved": str(asked["save"]), "qualities": cast(Json, found.presets) or None})
        result["settings"] |= found.presets.get("balanced", {})
    result["seconds"] = round(time.perf_counter() - began, 1)
    if folder:
        write_json(folder / _RESULT, result)
    return result


def _trials(model: Model, asked: options.Tune) -> Trials:
    """The trials for the user's options. They take every class in turn, unless there is nothing to sweep."""
    if model.has_classifier and not (model.classes or asked.keys() & {"classes", "targets"}):
        raise InputError("The classifier has no classes. Say which values to tune for, with `targets`.")
    request = replace(SampleRequest.of(**asked), reading={})
    trials = Trials(model.backbone, model.guiding, request)
    only_presets = (
        "save" in asked and not (model.classes or "scales" in asked) and _finds_presets(model, trials)
    )
    if only_presets or asked.keys() & {"classes", "targets"}:
        return trials
    return replace(trials, request=replace(request, goals=replace(request.goals, classes="all")))


def _finds_presets(model: Model, trials: Trials) -> bool:
    """Whether the user leaves the presets' settings open, for a model whose pixels have a spectrum."""
    backbone = model.backbone
    has_spectrum = bool(backbone.spectrum) or (backbone.codec.is_exact and model.kind.is_spatial)
    is_open = trials.request.choices.settings.named.isdisjoint(DECIDED)
    return has_spectrum and is_open and trials.settings().sampler == DEFAULT_SAMPLER


def _found_defaults(model: Model, trials: Trials, judge: SampleJudge) -> FoundDefaults:
    settings = trials.settings()
    stored = settings.model_dump(include=trials.request.choices.settings.named)
    if not _finds_presets(model, trials):
        return FoundDefaults(settings.sampler, stored)
    search = PresetSearch(trials, judge)
    return FoundDefaults(settings.sampler, stored, search.presets(), search.spectrum, DECIDED)


def _scales(trials: Trials, swept: str, asked: Sequence[float] | None) -> list[float]:
    if asked is None and swept == "scale":
        own = trials.settings().scale
        asked = [round(own * multiple, 3) for multiple in _MULTIPLES]
    scales = sorted(set(_CLASSIFIER_FREE_SCALES if asked is None else asked))
    if not any(scales):
        raise InputError("A sweep needs one of its `scales` above 0.")
    return scales


def _read_reference(
    model: Model, reference: Data, job: Job | None, asked: options.Tune
) -> tuple[Reference, list[dict[str, Any]]]:
    """The real data, and each sample's targets. `job` makes the samples of a sweep, if there is one."""
    indices = range(job.count if job else 0)
    targets = list(map(job.targets, indices)) if job and "targets" in asked else []
    wanted = Counter(str(slot.label) for slot in job.slots(indices)) if job and not targets else Counter()
    images = as_images(reference, _columns(model, reference, asked), need_labels=bool(job), like=model.image)
    if model.backbone.crops:
        images = random_crops(images, model.image, REFERENCE_IMAGES)
    real = Reference.read(
        images, asked.get("split"), None, model.image, model.kind.measures, wanted, "The model has"
    )
    if job and not (real.judged or targets):
        raise InputError(
            "The reference has no labels of two classes or more, so nothing can judge the class of a sample. "
            "Sort it into a folder for each class, add a labels CSV, or give `prefix_labels`."
        )
    return real, targets


def _columns(model: Model, reference: Data, asked: options.Tune) -> Mapping[str, Any]:
    """The options, with the columns that the classifier learned from unless the user names some."""
    attributes = model.attributes
    are_known = len(attributes) > 1 or any(one.range or one.name != "label" for one in attributes)
    if (
        not are_known
        or isinstance(reference, ImageSet | Samples)
        or asked.keys() & {"label_column", "numeric"}
    ):
        return asked
    if "targets" not in asked:
        return {**asked, "label_column": attributes[0].name} if len(attributes) > 1 else asked
    classes = [one.column or one.name for one in attributes if one.classes]
    return {**asked, "label_column": classes, "numeric": [one.name for one in attributes if one.range]}


def _savable(model: Model) -> AnyDenoiser:
    """The denoiser to save. A pipeline stays where it is, and its defaults are stored with its classifier."""
    stored = model.stored
    return stored if isinstance(stored, StoredPipeline) and model.stored_classifier else stored.as_denoiser()


def _destination(model: Model, trials: Trials, asked: options.Tune) -> Path | None:
    """The folder to save in. It is checked before the work, so that a refusal costs no time."""
    if not (save := asked.get("save")):
        return None
    if "quality" in asked:
        raise InputError("A `quality` is chosen for each run, and is not stored. Drop it, or give `steps`.")
    if trials.settings().sampler not in SAMPLERS:
        raise InputError("Only a registered `sampler` can be stored, as a model folder holds no code.")
    folder = user_path(save)
    check_same_model(folder, _savable(model), storable(model.stored_classifier))
    return folder
