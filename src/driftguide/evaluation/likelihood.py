"""A backbone's variational bound on a set of images."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from driftguide.backbones.backbone import Backbone, BoundParts, BoundRequest
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.evaluation.batches import tracked_batches
from driftguide.results import Json
from driftguide.support.console import log
from driftguide.support.devices import images_at_once, without_tf32
from driftguide.support.errors import DivergedError, InputError
from driftguide.support.names import listing

_BANDS = 16


def check_has_bound(backbone: Backbone) -> None:
    if backbone.diffuses and (backbone.schedule.is_continuous or not backbone.codec.is_exact):
        raise InputError(
            f"{backbone.name} works on latents, through a decoder or in continuous time, where the bound on "
            "pixels that this command sums does not exist. Use `driftguide eval` to measure it."
        )


def held_out_split(images: ImageSet) -> str | None:
    return next((name for name in ("test", "validation") if name in images.splits), None)


def in_model_format(images: ImageSet, target: ImageFormat) -> ImageSet:
    if images.format.channels != target.channels:
        # Three copies of a gray channel would divide the bits by three, and a gray copy is other data.
        raise InputError(
            f"The data is {images.format} and the model makes {target} images, so bits per dimension would "
            "mislead. Give data with the model's number of channels."
        )
    if images.stored_sizes != {target.shape[1:]}:
        log.warning(f"The images are resized to the model's {target}. The bound is for the resized images.")
    return images.as_format(target)


def model_labels(images: ImageSet, backbone: Backbone) -> list[int]:
    """Each image's class, by the number that a conditional backbone knows it under."""
    labels = images.with_classes(backbone.classes).labels
    if (labels < 0).any():
        raise InputError(
            f"{backbone.name} needs the class of every image, as one of: {listing(backbone.classes, 10)}. "
            "Label the data so, or see `class_names`."
        )
    return labels.tolist()


def sum_bound(
    backbone: Backbone,
    images: ImageSet,
    labels: Sequence[int] | None,
    request: BoundRequest,
    batch_size: int | None,
) -> BoundParts:
    """The parts of the bound for all the images, computed a batch at a time."""
    batch_size = batch_size or images_at_once(backbone.activations, backbone.device, training=False)
    half_range = (images.values - 1) / 2
    batches = []
    with without_tf32(backbone.device):
        for indices, batch in tracked_batches("Bounding", images, batch_size):
            # The decoder's bins are centred on whole values, and a resize or float data lies between them.
            x0 = ((batch + 1) * half_range).round() / half_range - 1
            own_labels = labels and labels[indices.start : indices.stop]
            batches.append(backbone.bound(x0.to(backbone.device), indices, own_labels, request))
    prior, steps, decoder, by_timestep = zip(*batches, strict=True)
    return BoundParts(torch.cat(prior), torch.cat(steps), torch.cat(decoder), torch.stack(by_timestep).sum(0))


def bits_per_dim(parts: BoundParts) -> Tensor:
    """Each image's whole bound."""
    return parts.prior + parts.steps + parts.decoder


def mean_bound(parts: BoundParts) -> Json:
    """The bound's mean over the images with its standard error, and the means of its parts."""
    totals = bits_per_dim(parts)
    if not totals.isfinite().all():
        raise DivergedError("The bound is not finite. Check that the model's weights are sound.")
    if len(totals) == 1:
        log.warning("One image gives no standard error. `terms` all takes most of the chance out.")
    return {
        "bits_per_dim": float(totals.mean()),
        "standard_error": float(totals.std() / len(totals) ** 0.5) if len(totals) > 1 else None,
        "prior": float(parts.prior.mean()),
        "steps": float(parts.steps.mean()),
        "decoder": float(parts.decoder.mean()),
    }


def by_noise(parts: BoundParts, backbone: Backbone) -> list[dict[str, float]]:
    """The steps' share of the mean bound, in bands of timesteps that widen as the terms shrink."""
    if not len(parts.by_timestep):
        return []
    schedule = backbone.schedule
    by_timestep = parts.by_timestep / len(parts.prior)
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
