"""`likelihood`: a model's variational bound on a data set."""

import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Unpack

import torch
from torch import Tensor

from driftguide import options
from driftguide.backbones.backbone import BoundParts, BoundRequest
from driftguide.commands.inputs import Data, as_images, needs_pixels
from driftguide.commands.load import AnyModel, as_model
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.schedule import Schedule
from driftguide.model import Model
from driftguide.plots.curves import plot_bound
from driftguide.results import Likelihood
from driftguide.support.console import log, progress_bar
from driftguide.support.declarations import takes_options
from driftguide.support.devices import images_at_once, without_tf32
from driftguide.support.errors import DivergedError, InputError
from driftguide.support.files import report_folder, write_json
from driftguide.support.names import listing

_BANDS = 16
_RESULT = "likelihood.json"
_PLOT = "likelihood.png"


@takes_options
def likelihood(model: AnyModel, data: Data, **asked: Unpack[options.Likelihood]) -> Likelihood:
    """The variational bound in bits/dim on random images, as the sum of `prior`, `steps` and `decoder`."""
    model = as_model(model, asked)
    backbone = model.backbone
    needs_pixels(model.image, "The likelihood")
    if backbone.diffuses and (backbone.schedule.is_continuous or not backbone.codec.is_exact):
        raise InputError(
            f"{backbone.name} works on latents or in continuous time, where the bound on pixels that this "
            "command sums does not exist. Use `driftguide eval` to measure it."
        )
    terms = _term_count(asked["terms"], model)
    images = as_images(data, asked, need_labels=model.needs_labels)
    split = asked.get("split") or next(
        (name for name in ("test", "validation") if name in images.splits), None
    )
    images = (images.split(split) if split else images).at_random(asked["n"], asked["seed"])
    images = _in_model_format(images, model.image)
    labels = _labels(images, model)
    clip = backbone.diffuses and model.resolve_settings().clip
    request = BoundRequest(images.values, terms, asked["seed"], asked.get("variance"), clip)
    batch_size = asked.get("batch_size") or images_at_once(backbone.activations, model.device, training=False)
    folder = report_folder(asked.get("out"), [_RESULT, _PLOT])

    began = time.perf_counter()
    batches = []
    with without_tf32(model.device):
        for indices, x0 in _batches(images, batch_size):
            own_labels = labels and labels[indices.start : indices.stop]
            batches.append(backbone.bound(x0.to(model.device), indices, own_labels, request))
    parts = BoundParts(*map(torch.cat, zip(*batches, strict=True)))
    totals = parts.prior + parts.steps + parts.decoder
    if not totals.isfinite().all():
        raise DivergedError("The bound is not finite. Check that the model's weights are sound.")
    if len(totals) == 1:
        log.warning("One image gives no standard error. `terms` all takes most of the chance out.")
    by_timestep = torch.stack([batch.by_timestep for batch in batches]).sum(0) / len(images)
    result: Likelihood = {
        "bits_per_dim": float(totals.mean()),
        "standard_error": float(totals.std() / len(totals) ** 0.5) if len(totals) > 1 else None,
        "prior": float(parts.prior.mean()),
        "steps": float(parts.steps.mean()),
        "decoder": float(parts.decoder.mean()),
        "count": len(images),
        "split": split,
        "terms": terms or "all",
        "seed": asked["seed"],
        "dimensions": x0[0].numel(),
        "values": images.values,
        "conditional": model.needs_labels,
        "by_noise": _by_noise(by_timestep, model.schedule) if len(by_timestep) else [],
        "model": model.identity(),
        "seconds": round(time.perf_counter() - began, 3),
        "out": str(folder) if folder else None,
    }
    if asked.get("per_image"):
        result["per_image"] = [
            {"name": images.name(index), "bits_per_dim": bits} for index, bits in enumerate(totals.tolist())
        ]
    if folder:
        plot_bound(folder / _PLOT, result)
        write_json(folder / _RESULT, result)
    return result


def _labels(images: ImageSet, model: Model) -> list[int] | None:
    if not model.needs_labels:
        return None
    labels = images.with_classes(model.backbone.classes).labels
    if (labels < 0).any():
        raise InputError(
            f"{model.backbone.name} needs the class of every image, as one of: "
            f"{listing(model.backbone.classes, 10)}. Label the data so, or see `class_names`."
        )
    return labels.tolist()


def _by_noise(by_timestep: Tensor, schedule: Schedule) -> list[dict[str, float]]:
    """The steps' share of the bound, in bands of timesteps that widen as the terms shrink."""
    edges = (len(schedule) ** torch.linspace(0, 1, _BANDS + 1).double()).round().long().unique().tolist()
    return [
        {
            "first": first,
            "last": end - 1,
            "noise": round(float(schedule.level(first).sigma), 4),
            "bits_per_dim": float(by_timestep[first:end].sum()),
        }
        for first, end in pairwise(edges)
    ]


def _term_count(terms: int | str, model: Model) -> int | None:
    """None stands for all of them."""
    text = str(terms).strip().lower()
    if text != "all" and not (text.isdecimal() and 0 < int(text) <= options.MAX_COUNT):
        raise InputError(f"`terms` must be a whole number of at least 1, or 'all', not '{terms}'.")
    whole = text == "all" or (model.backbone.diffuses and int(text) >= len(model.schedule) - 1)
    return None if whole else int(text)


def _in_model_format(images: ImageSet, target: ImageFormat) -> ImageSet:
    if images.format.channels != target.channels:
        # Three copies of a gray channel would divide the bits by three, and a gray copy is other data.
        raise InputError(
            f"The data is {images.format} and the model makes {target} images, so bits per dimension would "
            "mislead. Give data with the model's number of channels."
        )
    if images.stored_sizes != {target.shape[1:]}:
        log.warning(f"The images are resized to the model's {target}. The bound is for the resized images.")
    return images.as_format(target)


def _batches(images: ImageSet, size: int) -> Iterator[tuple[range, Tensor]]:
    half_range = (images.values - 1) / 2
    with progress_bar("Bounding", len(images)) as advance:
        for indices, x0 in images.batches(size):
            # The decoder's bins are centred on whole values, and a resize or float data lies between them.
            yield indices, ((x0 + 1) * half_range).round() / half_range - 1
            advance(len(indices))
