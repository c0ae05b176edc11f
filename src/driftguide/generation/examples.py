"""The option `like`: from example images to an aim, with its set-up kept in the cache."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftguide import options
from driftguide.aims.directions import (
    MAX_EXAMPLES,
    Directions,
    mean_activations,
    profile,
    stacked,
    variations,
)
from driftguide.backbones.backbone import Backbone
from driftguide.data.files.decoding import is_image
from driftguide.data.image_set import ImageSet
from driftguide.data.reading import read_images, reading_as
from driftguide.generation.baseline import Baseline
from driftguide.generation.originals import read_pictures, source_name
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.few_steps import timestep_at
from driftguide.sampling.registry import DEFAULT_SAMPLER
from driftguide.support.cache import cached
from driftguide.support.console import progress_bar
from driftguide.support.declarations import only
from driftguide.support.errors import InputError
from driftguide.support.tensors import digest, under

EXAMPLE_WEIGHT = 1.3
_AUTOGUIDANCE = 0.4
_MAX_VALUES = 2**25
_MAX_KEPT_ACTIVATIONS = 2**26
# At 32 pixels, a class's Gaussian holds down to this log(α²/σ²).
_START_LOG_SNR = -2.5


@dataclass(frozen=True)
class Examples:
    """Labelled data gives classes. Anything else is one aim with no name."""

    sets: Sequence[ImageSet]
    sources: list[str]
    limit: int = MAX_EXAMPLES
    """Of the examples that are looked at in each class."""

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
            sets = [read_images(parts[0], size=image.shape[1:], **reading_as(image) | reading)]
        else:
            sets = [read_pictures(part, image.peak) for part in parts]
        return cls([one.training_images().as_format(image) for one in sets], list(map(source_name, parts)))

    @property
    def classes(self) -> list[str]:
        counts = self.sets[0].class_counts if len(self.sets) == 1 else {}
        present = [name for name, count in counts.items() if count]
        return present if len(present) > 1 else []

    def directions(
        self, baseline: Baseline, names: Sequence[str], weight: float, seed: int | None
    ) -> Directions:
        """`names` take turns. With no `seed`, all of a class's images get the same direction."""
        wanted: Sequence[str | None] = names if self.classes else [None]
        distinct = list(dict.fromkeys(wanted))
        each = sum(one.numel() for one in under("mean", baseline.activations).values())
        kept = 0 if seed is None else _MAX_KEPT_ACTIVATIONS // (each * max(1, len(self.classes)))
        profiles = []
        varied = []
        with progress_bar("Looking at the examples", len(distinct)) as advance:
            for images in map(self._images, distinct):
                described = "-".join(map(str, (*images.shape, min(kept, len(images)))))
                key = f"{baseline.key}-{described}-{digest({'images': images})}"
                look = partial(mean_activations, baseline.backbone, images, kept)
                # Single files are quick to look at, and an upload must leave nothing behind.
                found = look() if any(map(is_image, self.sources)) else cached("examples", key, look)
                profiles.append(profile(images, found, baseline.activations, baseline.spectrum))
                varied += [variations(found, baseline.activations, len(images))] if kept else []
                advance(1)
        labels = list(map(distinct.index, wanted))
        return Directions(stacked(profiles), baseline.spectrum, labels, weight, varied, seed or 0)

    def _images(self, name: str | None) -> Tensor:
        """Evenly spread over the data, if there are more than enough."""
        members = [
            (images, index)
            for images in self.sets
            for index, own in enumerate(images.class_names)
            if name in (None, own)
        ]
        fitting = max(1, _MAX_VALUES // math.prod(self.sets[0].format.shape))
        places = np.linspace(0, len(members) - 1, min(len(members), self.limit, fitting)).round().astype(int)
        return torch.stack([images[index][0] for images, index in (members[place] for place in places)])


def example_defaults(backbone: Backbone, *, from_noise: bool) -> Defaults:
    """Start where the examples' Gaussian still holds, so that it decides the coarse layout."""
    top = timestep_at(_START_LOG_SNR, backbone.schedule, backbone.codec.image.shape)
    # A measured quality has a start of its own.
    start = {"span": (0, top)} if from_noise and not backbone.qualities else {}
    sharper = {DEFAULT_SAMPLER: {"autoguidance": _AUTOGUIDANCE}} if from_noise else {}
    return Defaults("steering by examples", {"directions": EXAMPLE_WEIGHT, **start}, sharper)
