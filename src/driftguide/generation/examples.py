"""The option `like`: from example images to an aim, with its set-up kept in the cache."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftguide import options
from driftguide.aims.directions import MAX_EXAMPLES, Directions, mean_activations, profile, stacked
from driftguide.backbones.backbone import Backbone
from driftguide.data.image_set import ImageSet
from driftguide.data.reading import read_images
from driftguide.diffusion.spectrum import Spectrum
from driftguide.generation.edit_inputs import read_pictures, source_name
from driftguide.generation.plan import Plan
from driftguide.sampling.defaults import Defaults
from driftguide.support.cache import cached
from driftguide.support.console import log, progress_bar
from driftguide.support.declarations import only
from driftguide.support.devices import images_at_once
from driftguide.support.digests import network_digest
from driftguide.support.errors import InputError
from driftguide.support.tensors import Tensors, digest

_MAX_VALUES = 2**25
_OWN_SAMPLES = 64
# Raise it when what is cached is computed in another way.
_CACHE_VERSION = 2
# At 32 pixels, a class's Gaussian holds down to this log(α²/σ²). Twice the side needs twice the noise.
_START_LOG_SNR = -2.0


@dataclass(frozen=True)
class Examples:
    """Labelled data gives classes. Anything else is one aim with no name."""

    sets: Sequence[ImageSet]
    sources: list[str]

    @classmethod
    def read(cls, backbone: Backbone, asked: Mapping[str, Any]) -> "Examples":
        if not backbone.takes_shifts:
            raise InputError(
                f"`like` acts inside a U-Net that driftguide has loaded, and {backbone.name} is none."
            )
        like = asked["like"]
        parts = list(like) if isinstance(like, list | tuple) else [like]
        if not parts:
            raise InputError("`like` holds no image. Give a folder, a data set or some files.")
        image = backbone.codec.image
        if len(parts) == 1 and isinstance(parts[0], str | os.PathLike):
            reading: Any = only(options.Reading, asked)
            sets = [read_images(parts[0], size=image.shape[1:], **reading)]
        else:
            sets = [read_pictures(part, image.peak) for part in parts]
        return cls([one.training_images().as_format(image) for one in sets], list(map(source_name, parts)))

    @property
    def classes(self) -> list[str]:
        counts = self.sets[0].class_counts if len(self.sets) == 1 else {}
        present = [name for name, count in counts.items() if count]
        return present if len(present) > 1 else []

    def directions(
        self, backbone: Backbone, names: Sequence[str], weight: float, unguided: Callable[[], Plan]
    ) -> Directions:
        """`names` take turns. `unguided` makes the model's own samples, if those are needed."""
        betas = digest({"betas": backbone.schedule.betas})
        weights = f"{_CACHE_VERSION}-{network_digest(backbone.network)}-{betas}"
        own = cache(partial(cached, "baselines", weights, lambda: _own_samples(unguided())))
        baseline = backbone.mean_maps or own()
        spectrum = backbone.spectrum or Spectrum.fit(own()["samples"])
        wanted: Sequence[str | None] = names if self.classes else [None]
        distinct = list(dict.fromkeys(wanted))
        profiles = []
        with progress_bar("Looking at the examples", len(distinct)) as advance:
            for images in map(self._images, distinct):
                key = f"{weights}-{'x'.join(map(str, images.shape))}-{digest({'images': images})}"
                activations = cached("examples", key, partial(mean_activations, backbone, images))
                profiles.append(profile(images, activations, baseline, spectrum))
                advance(1)
        return Directions(stacked(profiles), spectrum, list(map(distinct.index, wanted)), weight)

    def _images(self, name: str | None) -> Tensor:
        """Evenly spread over the data, if there are more than enough."""
        members = [
            (images, index)
            for images in self.sets
            for index, own in enumerate(images.class_names)
            if name in (None, own)
        ]
        fitting = max(1, _MAX_VALUES // math.prod(self.sets[0].format.shape))
        places = (
            np.linspace(0, len(members) - 1, min(len(members), MAX_EXAMPLES, fitting)).round().astype(int)
        )
        return torch.stack([images[index][0] for images, index in (members[place] for place in places)])


def lowered_start(backbone: Backbone) -> Defaults:
    """Start where the examples' Gaussian still holds, so that it decides the coarse layout."""
    side = math.sqrt(math.prod(backbone.codec.image.shape[1:]))
    top = backbone.schedule.nearest(torch.tensor(_START_LOG_SNR - 2 * math.log(max(1, side / 32))))
    return Defaults("steering by examples", {"span": (0, int(top))})


def _own_samples(unguided: Plan) -> Tensors:
    """The model's own `samples`, and their mean activations. A large model makes fewer."""
    log.info("Sampling the model's usual images, to tell the examples from. This is done once.")
    backbone = unguided.backbone
    size = images_at_once(backbone.activations, backbone.device, training=False)
    count = min(_OWN_SAMPLES, 4 * size)
    samples = []
    with progress_bar("Sampling", count) as advance, torch.no_grad():
        for start in range(0, count, size):
            indices = range(start, min(start + size, count))
            for frame in unguided.frames(indices):
                x = frame.step.x
            samples.append(backbone.codec.decode(x).clamp(-1, 1).cpu())
            advance(len(indices))
    return {"samples": torch.cat(samples)} | mean_activations(backbone, torch.cat(samples))
