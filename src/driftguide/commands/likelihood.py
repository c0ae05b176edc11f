"""`likelihood`: a model's variational bound on a data set."""

import math
import time
from typing import Unpack, cast

from driftguide import options
from driftguide.backbones.backbone import BoundRequest
from driftguide.commands.inputs import Data, as_images
from driftguide.commands.load import AnyModel, as_model
from driftguide.evaluation import likelihood as bound
from driftguide.model import Model
from driftguide.plots.curves import plot_bound
from driftguide.results import Likelihood
from driftguide.support.declarations import takes_options
from driftguide.support.errors import InputError
from driftguide.support.files import report_folder, write_json

_RESULT = "likelihood.json"
_PLOT = "likelihood.png"


@takes_options
def likelihood(model: AnyModel, data: Data, **asked: Unpack[options.Likelihood]) -> Likelihood:
    """The variational bound in bits/dim on random images, as the sum of `prior`, `steps` and `decoder`."""
    model = as_model(model, asked)
    backbone = model.backbone
    model.kind.require_pictures("The likelihood")
    bound.check_has_bound(backbone)
    terms = _term_count(asked["terms"], model)
    images = as_images(data, asked, need_labels=model.needs_labels)
    split = asked.get("split") or bound.held_out_split(images)
    images = (images.split(split) if split else images).at_random(asked["n"], asked["seed"])
    images = bound.in_model_format(images, model.image)
    labels = bound.model_labels(images, backbone) if model.needs_labels else None
    clip = backbone.diffuses and model.resolve_settings().clip
    request = BoundRequest(images.values, terms, asked["seed"], asked.get("variance"), clip)
    folder = report_folder(asked.get("out"), [_RESULT, _PLOT])

    began = time.perf_counter()
    parts = bound.sum_bound(backbone, images, labels, request, asked.get("batch_size"))
    result = bound.mean_bound(parts) | {
        "count": len(images),
        "split": split,
        "terms": terms or "all",
        "seed": asked["seed"],
        "dimensions": math.prod(images.format.shape),
        "values": images.values,
        "conditional": model.needs_labels,
        "by_noise": bound.by_noise(parts, backbone),
        "model": model.identity(),
        "seconds": round(time.perf_counter() - began, 3),
        "out": str(folder) if folder else None,
    }
    if asked.get("per_image"):
        each = enumerate(bound.bits_per_dim(parts).tolist())
        result["per_image"] = [{"name": images.name(index), "bits_per_dim": bits} for index, bits in each]
    if folder:
        plot_bound(folder / _PLOT, result)
        write_json(folder / _RESULT, result)
    return cast(Likelihood, result)


def _term_count(terms: int | str, model: Model) -> int | None:
    """The number of terms to draw for each image, or None to sum all of them."""
    text = str(terms).strip().lower()
    if text == "all":
        return None
    if not (text.isdecimal() and 0 < int(text) <= options.MAX_COUNT):
        raise InputError(f"`terms` must be a whole number of at least 1, or 'all', not '{terms}'.")
    return None if model.backbone.diffuses and int(text) >= len(model.schedule) - 1 else int(text)
