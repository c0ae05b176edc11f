"""Which samples copy a training image.

A plain image lies close to many others, so a distance alone says little. A copy lies far closer to one
training image than to the rest. Real images that the model never saw show how far that goes by chance.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.evaluation.nearest import Nearest, TrainingIndex
from driftguide.results import CopyCheck

NEIGHBOURS = 5
_REAL_IMAGES = 500
# The threshold is this share of the ratio that one real image in a hundred falls below.
_RARE = 0.01
_MARGIN = 0.75
# The lower end holds where the real images have duplicates of their own.
_THRESHOLDS = (0.2, 0.5)


class Copies(NamedTuple):
    nearest: Nearest
    ratios: Tensor
    check: CopyCheck

    @property
    def found(self) -> Tensor:
        return self.ratios < self.check["threshold"]


def find_copies(samples: ImageSet, training: ImageSet, held_out: ImageSet | None) -> Copies:
    """With no `held_out` images, some training images stand in, each compared with all but itself."""
    index = TrainingIndex(training.as_format(samples.format))
    if held_out:
        real = _ratios(index.nearest(held_out.at_random(_REAL_IMAGES, 0), NEIGHBOURS).distances)
    else:
        real = _ratios(index.nearest(training.at_random(_REAL_IMAGES, 0), NEIGHBOURS + 1).distances[:, 1:])
    threshold = round(float((_MARGIN * real.quantile(_RARE)).clamp(*_THRESHOLDS)), 3)
    check: CopyCheck = {
        "threshold": threshold,
        "real_images": len(real),
        "real_copies": int((real < threshold).sum()),
    }
    nearest = index.nearest(samples, NEIGHBOURS)
    return Copies(nearest, _ratios(nearest.distances), check)


def _ratios(distances: Tensor) -> Tensor:
    return distances[:, 0] / distances[:, -1].clamp(min=torch.finfo().eps)
