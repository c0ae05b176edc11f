"""Measures for signals, and for images with channels of their own. No pretrained network knows such data."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.data.image_set import ImageSet
from driftguide.evaluation.features import FeatureNetwork
from driftguide.evaluation.scorer import Embedded
from driftguide.results import Json
from driftguide.support.extras import import_extra

_MAX_FEATURES = 1024
_FOLDS = 5
_MAX_COMPARED = 1000


class Values(FeatureNetwork):
    """The values themselves, with every channel on one scale. Many of them are averaged down first."""

    name = "values"

    def __init__(self) -> None:
        self.network = nn.Identity()
        super().__init__(torch.device("cpu"), 64)

    def embed(self, pixels: Tensor) -> Tensor:
        channels, height, width = pixels.shape[1:]
        room = max(1, _MAX_FEATURES // channels)
        rows = min(height, math.isqrt(room))
        return F.adaptive_avg_pool2d(pixels, (rows, min(width, room // rows))).flatten(1)

    def __call__(self, images: ImageSet, *, keep: bool = False) -> Tensor:
        return torch.cat([self.embed(batch) for _, batch in images.batches(self.batch_size)])

    def judge(self) -> Any:
        """The nearest neighbour, which is the archives' own baseline."""
        return import_extra("sklearn.neighbors", "eval").KNeighborsClassifier(1)


def _forest() -> Any:
    return import_extra("sklearn.ensemble", "eval").RandomForestClassifier(random_state=0)


def told_apart(made: Embedded, real: Embedded) -> float | None:
    """How often a random forest tells samples from real ones, by cross-validation. A half is chance.

    Both sides get the same number of each class, so that proportions give nothing away.
    """
    theirs = real.by_class()
    pairs = [(own, theirs[name]) for name, own in made.by_class().items() if name in theirs] or [(made, real)]
    counts = [min(len(own), len(other), _MAX_COMPARED // len(pairs)) for own, other in pairs]
    if sum(counts) < _FOLDS:
        return None
    features = torch.cat(
        [pair[side].features[:count] for side in (0, 1) for pair, count in zip(pairs, counts, strict=True)]
    )
    selection = import_extra("sklearn.model_selection", "eval")
    folds = selection.StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    return float(
        selection.cross_val_score(
            _forest(), features.numpy(), np.repeat([0, 1], sum(counts)), cv=folds
        ).mean()
    )


def usefulness(made: Embedded, training: Embedded, held_out: Embedded) -> Json | None:
    """The accuracy on held-out real data of a random forest that learned from samples, and from real data."""
    wanted = set(made.labelled().names)
    sets = [
        one.rows([row for row, name in enumerate(one.names) if name in wanted])
        for one in (made, training, held_out)
    ]
    if len(wanted) < 2 or not all(map(len, sets)):
        return None
    *sources, test = sets
    scores = (
        _forest().fit(one.features.numpy(), one.names).score(test.features.numpy(), test.names)
        for one in sources
    )
    return dict(zip(("samples", "real"), map(float, scores), strict=True))
