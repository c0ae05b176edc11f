"""Images as the latents of an autoencoder, which are computed once and kept in the cache."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from driftguide.backbones.latents import Latents
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.support.cache import cached
from driftguide.support.console import progress_bar
from driftguide.support.tensors import digest

_PIXELS_A_BATCH = 2**18
_MEASURED_PIXELS = 2**22
_MEASURED_IMAGES = 1000


def some_latents(images: ImageSet, codec: Latents) -> Tensor:
    """The latents of enough images to measure their mean and deviation on."""
    count = np.clip(_MEASURED_PIXELS // math.prod(images.format.shape[1:]), 2, _MEASURED_IMAGES)
    few = images.at_random(int(count), 0)
    return torch.cat([latents for _, latents in _encoded(few, codec, flip=False)])


def as_latents(images: ImageSet, codec: Latents, kind: ImageFormat, *, flip: bool = False) -> ImageSet:
    """Encode the images. With `flip` each is also encoded mirrored, as its latents cannot be mirrored."""
    scaled = ((index, kind.from_units(latents)) for index, latents in _encoded(images, codec, flip=flip))
    return replace(images, format=kind).spooled(scaled) if len(images) else images


def _encoded(images: ImageSet, codec: Latents, *, flip: bool) -> Iterator[tuple[int, Tensor]]:
    """Each image's index, and the latents of its one or two views."""
    unscaled = replace(codec, scale=1.0, shift=0.0)
    size = max(1, _PIXELS_A_BATCH // math.prod(images.format.shape[1:]))
    with progress_bar("Encoding", len(images)) as advance:
        for indices, batch in images.batches(size):
            views = [batch, batch.flip(3)] if flip else [batch]
            latents = torch.stack([_from_cache(view, unscaled) for view in views], 1)
            yield from zip(indices, (latents - codec.shift) * codec.scale, strict=True)
            advance(len(indices))


def _from_cache(images: Tensor, codec: Latents) -> Tensor:
    """Each image has an entry of its own, so that a classifier finds those that its denoiser encoded."""
    encode = cache(lambda: codec.encode(images.to(codec.device)).cpu())

    def entry(row: int) -> dict[str, Tensor]:
        return {"latents": encode()[row].contiguous()}

    prefix = f"{codec.digest}-{'x'.join(map(str, images.shape[1:]))}"
    keys = [f"{prefix}-{digest({'image': image})}" for image in images]
    return torch.stack(
        [cached("latents", key, partial(entry, row))["latents"] for row, key in enumerate(keys)]
    )
