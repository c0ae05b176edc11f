"""`tune`: sweep the strength of guidance on the same noise, and recommend one."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any

from driftguide.data.pixels import to_pil
from driftguide.evaluation.features import DEFAULT_FEATURES, FeatureNetwork, feature_network
from driftguide.evaluation.recommendation import recommend
from driftguide.evaluation.scorer import Embedded
from driftguide.pipeline.class_names import Classes
from driftguide.pipeline.inputs import Data, as_images
from driftguide.pipeline.loading import AnyModel, as_diffusion_model
from driftguide.pipeline.reference import Reference
from driftguide.pipeline.samples import Samples
from driftguide.pipeline.saving import check_destination, save_model
from driftguide.plots.curves import plot_sweep
from driftguide.plots.grid import png_bytes
from driftguide.plots.sheet import sheet
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import report_folder, write_bytes, write_json
from driftguide.support.records import given
from driftguide.support.world import World

DEFAULT_IMAGES = 80
REFERENCE_IMAGES = 1000
_LEAST_IMAGES = 4
_MULTIPLES = (0, 1 / 20, 1 / 5, 1, 3)
_CLASSIFIER_FREE_SCALES = (0, 1, 2, 3, 5)
_SHEET_COLUMNS = 10
_RESULT, _SHEET, _CURVE = "tune.json", "sheet.png", "curve.png"


def tune(
    model: AnyModel,
    reference: Data,
    *,
    classes: Classes = "all",
    scales: Sequence[float] | None = None,
    n: int = DEFAULT_IMAGES,
    features: str | FeatureNetwork = DEFAULT_FEATURES,
    split: str | None = None,
    save: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    device: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Make the same `n` images at each scale, and recommend a scale by the independent judge.

    Args:
        scales: The default is 0, and 1/20 to 3 times the model's own scale. A class-conditional model
            with no classifier has its `cfg_scale` swept.
        save: A model folder, the model's own or a new one, in which to store the result as the default.
        out: A folder for the result, the contact sheet and the curve. Without it nothing is written.
        settings: Other sampling settings, such as sampler, steps and cap. They are stored too.
    """
    began, model, settings = time.perf_counter(), as_diffusion_model(model, device), given(settings)
    swept = "scale" if model.has_classifier else "cfg_scale"
    if scales is None:
        own = model.resolve_settings(settings).scale
        scales = [round(own * m, 3) for m in _MULTIPLES] if swept == "scale" else _CLASSIFIER_FREE_SCALES
    if n < _LEAST_IMAGES or not any(scales):
        raise InputError(f"A sweep needs at least {_LEAST_IMAGES} images (-n) and a scale above 0.")
    jobs = {
        scale: model.job(classes or "all", n, seed=seed, batch_size=batch_size, **settings | {swept: scale})
        for scale in sorted(set(scales))
    }
    wanted = Counter(islice(cycle(jobs[max(jobs)].classes), n))
    real = Reference.read(as_images(reference), split, None, model.image, wanted, "The model has")
    if not real.judged:
        raise InputError(
            "The reference has no labels of two classes or more, so nothing can judge the class of a sample. "
            "Sort it into a folder for each class, add a labels CSV, or give --prefix-labels."
        )
    if save is not None:
        if "quality" in settings:
            raise InputError("A quality is chosen for each run, and is not stored. Drop it, or give steps.")
        check_destination(model, save)
    folder = None if out is None else report_folder(out, [_RESULT, _SHEET, _CURVE])
    if isinstance(features, str):
        features = feature_network(features, model.device, batch_size)

    scorer, sweep, rows = real.scorer(features, REFERENCE_IMAGES, seed, REFERENCE_IMAGES), [], []
    for scale, job in jobs.items():
        samples = Samples.collect(job, World())
        scores = scorer.overall(Embedded.of(real.named_alike(samples.as_data()), features, keep=False))
        log.info(f"Scale {scale:g}: class rate {scores['class_rate']:.0%}, KID {scores['kid']:.3f}.")
        sweep.append({"scale": scale} | scores)
        rows.append((f"scale {scale:g}", [to_pil(image) for image in samples.images[:_SHEET_COLUMNS]]))
    best = recommend(sweep)
    if best["class_rate"] <= 1 / len(real.judged.classes or wanted) + 2 * best["errors"]["class_rate"]:
        log.warning(
            "The class rate is no better than chance, so this scale means little. Check the classifier with "
            "`driftguide inspect`, and the judge with `driftguide eval`."
        )
    elif best["scale"] == max(jobs) and len(jobs) > 1:
        log.info("The strongest scale won, so a stronger one, or a higher --cap, may do better still.")
    chosen = jobs[best["scale"]].settings
    result = {"recommended_scale": best["scale"], "setting": swept, "sweep": sweep}
    result |= {"settings": chosen.model_dump(mode="json"), "features": features.name, "seed": seed}
    result["seconds"] = round(time.perf_counter() - began, 1)
    if folder:
        headings = [str(name)[:14] for name in samples.classes[:_SHEET_COLUMNS]]
        write_bytes(folder / _SHEET, png_bytes(sheet(rows, headings)))
        plot_sweep(folder / _CURVE, sweep, best["scale"])
        write_json(folder / _RESULT, result)
    if save is not None:
        save_model(model, save, chosen.sampler, chosen.model_dump(include={*settings, swept} - {"sampler"}))
    return result | {"saved": save and os.fspath(save), "out": folder and str(folder)}
