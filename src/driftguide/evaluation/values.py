"""The features and the scores of data that is compared by its values."""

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
_TREES = 100
_MAX_COMPARED = 1000


class Values(FeatureNetwork):
    """Features that are the values themselves, each channel on one scale, averaged down if they are many."""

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
        """A nearest-neighbour classifier, the baseline of the UCR and UEA archives."""
        return import_extra("sklearn.neighbors", "eval").KNeighborsClassifier(1)


def _forest() -> Any:
    return import_extra("sklearn.ensemble", "eval").RandomForestClassifier(_TREES, random_state=0)


def told_apart(made: Embedded, real: Embedded) -> float | None:
    """How often a random forest tells samples from real data, by cross-validation. A half is chance.

    Both sides get the same number of each class, so that proportions give nothing away. A fold is a stretch
    of each side in its stored order. Else the forest would know a window by those that overlap it.
    """
    pairs = _same_classes(made, real)
    counts = [min(len(own), len(other), _MAX_COMPARED // len(pairs)) for own, other in pairs]
    if sum(counts) < _FOLDS:
        return None
    features = torch.cat(
        [
            _spread(pair[side], count).features
            for side in (0, 1)
            for pair, count in zip(pairs, counts, strict=True)
        ]
    )
    is_real = np.repeat([0, 1], sum(counts))
    # The offsets spread classes of a few members over all folds.
    folds = np.concatenate(
        [(np.arange(count) * _FOLDS // count + at) % _FOLDS for at, count in enumerate(counts)]
    )
    selection = import_extra("sklearn.model_selection", "eval")
    splits = selection.PredefinedSplit(np.tile(folds, 2))
    return float(
        (selection.cross_val_predict(_forest(), features.numpy(), is_real, cv=splits) == is_real).mean()
    )


def told_apart_floor(made: Embedded, training: Embedded, held_out: Embedded | None) -> float | None:
    """`told_apart` of real data in the samples' place: training against held-out, or half against half."""
    firsts = []
    seconds = []
    for own, real in _same_classes(made, training):
        middle = len(real) if held_out else len(real) // 2
        first = real.rows(range(middle))
        firsts.append(_spread(first, min(len(own), middle)))
        seconds.append(real.rows(range(middle, len(real))))
    return told_apart(_joined(firsts), held_out or _joined(seconds))


def _same_classes(made: Embedded, real: Embedded) -> list[tuple[Embedded, Embedded]]:
    """Both sides' members of each class that they share, or else both sides whole and unlabelled."""
    theirs = real.by_class()
    pairs = [(own, theirs[name]) for name, own in made.by_class().items() if name in theirs]
    return pairs or [
        (Embedded(made.features, [None] * len(made)), Embedded(real.features, [None] * len(real)))
    ]


def _spread(members: Embedded, count: int) -> Embedded:
    return members.rows([at * len(members) // count for at in range(count)])


def _joined(parts: list[Embedded]) -> Embedded:
    return Embedded(
        torch.cat([part.features for part in parts]), [name for part in parts for name in part.names]
    )


def trained_on(made: Embedded, training: Embedded, held_out: Embedded) -> Json | None:
    """The accuracy on held-out real data of a random forest that learned from samples, and from real data."""
    classes = made.classes
    made, training, test = (one.of_classes(classes) for one in (made, training, held_out))
    if len(classes) < 2 or not training or not test:
        return None

    def accuracy(learned: Embedded) -> float:
        forest = _forest().fit(learned.features.numpy(), learned.names)
        return float(forest.score(test.features.numpy(), test.names))

    return {"samples": accuracy(made), "real": accuracy(training)}
