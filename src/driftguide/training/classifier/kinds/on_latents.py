"""Labelled images as latents, for a classifier that never has to pass through the large networks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from driftguide.backbones.latents import Latents
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.units import Axes, Units
from driftguide.networks.on_latents import LatentSpace
from driftguide.support.cache import cached
from driftguide.support.console import progress_bar
from driftguide.support.tensors import digest

_PIXELS_TOGETHER = 2**21
_MEASURED_PIXELS = 2**22
_MEASURED_IMAGES = 1000


def measure_space(images: ImageSet, codec: Latents) -> LatentSpace:
    count = np.clip(_MEASURED_PIXELS // math.prod(images.format.shape[1:]), 2, _MEASURED_IMAGES)
    few = images.at_random(int(count), 0)
    latents = torch.cat([_encoded(batch, codec) for _, batch in few.batches(_together(few))])
    means = [float(f"{mean:.4g}") for mean in latents.mean((0, 2, 3))]
    deviation = float(latents.var((0, 2, 3)).mean().sqrt())
    return LatentSpace(digest=codec.digest, means=tuple(means), unit=float(f"{2 * deviation:.4g}"))


def as_latents(images: ImageSet, codec: Latents, space: LatentSpace, *, flip: bool = False) -> ImageSet:
    """A mirrored image's latents are not the mirrored latents, so with `flip` both are encoded."""
    lows, highs = (tuple(np.add(space.means, side * space.unit)) for side in (-1, 1))
    kind = ImageFormat.of_units(Units(axes=Axes(shape=codec.shape), lows=lows, highs=highs, bounded=False))

    def encoded() -> Iterator[tuple[int, Tensor]]:
        with progress_bar("Encoding", len(images)) as advance:
            for indices, batch in images.batches(_together(images)):
                views = [kind.from_units(_encoded(view, codec)) for view in [batch, *[batch.flip(3)] * flip]]
                yield from zip(indices, torch.stack(views, 1), strict=True)
                advance(len(indices))

    return replace(images, format=kind).spooled(encoded()) if len(images) else images


def _together(images: ImageSet) -> int:
    return max(1, _PIXELS_TOGETHER // math.prod(images.format.shape[1:]))


def _encoded(images: Tensor, codec: Latents) -> Tensor:
    """It is kept in the cache, as it can take longer than the training that a run resumes."""
    encode = torch.no_grad()(partial(codec.encode, images.to(codec.device)))
    key = f"{codec.digest}-{'x'.join(map(str, images.shape))}-{digest({'images': images})}"
    return cached("latents", key, lambda: {"latents": encode().cpu()})["latents"]
