"""Example images, and the directions that are found in them. The set-up is kept in the cache."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from driftguide import options
from driftguide.aims.baseline import Baseline
from driftguide.aims.directions import (
    MAX_EXAMPLES,
    Directions,
    mean_activations,
    profile,
    stacked,
    states_of,
    variations,
)
from driftguide.backbones.backbone import Backbone
from driftguide.data.files.decoding import is_image
from driftguide.data.image_set import ImageSet
from driftguide.data.reading import read_images, reading_options
from driftguide.kinds.kind import Input, as_list, input_name
from driftguide.kinds.pictures import as_image_set
from driftguide.support.cache import cached
from driftguide.support.console import progress_bar
from driftguide.support.errors import InputError
from driftguide.support.tensors import digest, under

_MAX_VALUES = 2**25
_MAX_KEPT_ACTIVATIONS = 2**26


@dataclass(frozen=True)
class ExampleSets:
    sets: Sequence[ImageSet]
    sources: list[str]
    limit: int = MAX_EXAMPLES
    """The most examples of a class that are looked at."""

    @classmethod
    def read(cls, like: Input | Sequence[Input], backbone: Backbone, reading: options.Reading) -> Self:
        if not backbone.takes_shifts:
            raise InputError(
                f"`like` acts inside a U-Net that driftguide has loaded, and {backbone.name} is none."
            )
        parts = as_list(like)
        if not parts:
            raise InputError("`like` holds no image. Give a folder, a data set or some files.")
        image = backbone.codec.image
        if len(parts) == 1 and isinstance(parts[0], str | os.PathLike):
            layout: dict[str, Any] = {**reading_options(image), **reading}
            sets = [read_images(parts[0], size=image.shape[1:], **layout)]
        else:
            sets = [as_image_set(part, image.peak) for part in parts]
        return cls([one.training_images().as_format(image) for one in sets], list(map(input_name, parts)))

    @property
    def classes(self) -> list[str]:
        """The classes of labelled examples. Any other examples are one aim with no name."""
        counts = self.sets[0].class_counts if len(self.sets) == 1 else {}
        present = [name for name, count in counts.items() if count]
        return present if len(present) > 1 else []

    def directions(
        self, baseline: Baseline, names: Sequence[str], weight: float, seed: int | None
    ) -> Directions:
        """The directions of the classes `names`, which take turns. With no `seed`, they are not varied."""
        wanted: Sequence[str | None] = names if self.classes else [None]
        distinct = list(dict.fromkeys(wanted))
        each = sum(one.numel() for one in under("mean", baseline.activations).values())
        kept = 0 if seed is None else _MAX_KEPT_ACTIVATIONS // (each * max(1, len(self.classes)))
        profiles = []
        varied = []
        with progress_bar("Looking at the examples", len(distinct)) as advance:
            for name in distinct:
                states = states_of(baseline.backbone, self._images(name))
                described = "-".join(map(str, (*states.shape, min(kept, len(states)))))
                key = f"{baseline.key}-{described}-{digest({'images': states})}"
                look = partial(mean_activations, baseline.backbone, states, kept)
                # Single files are quick to look at, and an upload must leave nothing behind.
                found = look() if any(map(is_image, self.sources)) else cached("examples", key, look)
                profiles.append(profile(states, found, baseline.activations, baseline.spectrum))
                varied += [variations(found, baseline.activations, len(states))] if kept else []
                advance(1)
        labels = list(map(distinct.index, wanted))
        return Directions(stacked(profiles), baseline.spectrum, labels, weight, varied, seed or 0)

    def _images(self, name: str | None) -> Tensor:
        """The examples of one class, or of all. Of too many, an even spread is taken."""
        members = [
            (images, index)
            for images in self.sets
            for index, own in enumerate(images.class_names)
            if name in (None, own)
        ]
        fitting = max(1, _MAX_VALUES // math.prod(self.sets[0].format.shape))
        places = np.linspace(0, len(members) - 1, min(len(members), self.limit, fitting)).round().astype(int)
        return torch.stack([images[index][0] for images, index in (members[place] for place in places)])
