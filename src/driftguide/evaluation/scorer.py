"""Scoring the features of samples against those of real images, overall and for each class."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.evaluation import metrics
from driftguide.evaluation.features import FeatureNetwork
from driftguide.evaluation.judge import Judge
from driftguide.evaluation.metrics import NEIGHBOURS, Estimate, Moments
from driftguide.support.errors import InputError

ScoreRow = dict[str, Any]
MEASURES = ("frechet", "kid", "precision", "recall", "class_rate")
_JUDGE_IMAGES_A_CLASS = 20


@dataclass(frozen=True)
class Embedded:
    """Images as their features, each with its class or None."""

    features: Tensor
    names: list[str | None]

    @classmethod
    def of(cls, images: ImageSet, network: FeatureNetwork, *, keep: bool) -> "Embedded":
        return cls(network(images, keep=keep), images.class_names)

    def __len__(self) -> int:
        return len(self.names)

    def rows(self, chosen: Sequence[int]) -> "Embedded":
        return Embedded(self.features[list(chosen)], [self.names[row] for row in chosen])

    def of_classes(self, wanted: Container[str | None]) -> "Embedded":
        return self.rows([row for row, name in enumerate(self.names) if name in wanted])

    @property
    def classes(self) -> set[str]:
        return {name for name in self.names if name is not None}

    def by_class(self) -> dict[str, "Embedded"]:
        members: dict[str, list[int]] = {}
        for row, name in enumerate(self.names):
            if name is not None:
                members.setdefault(name, []).append(row)
        return {name: self.rows(rows) for name, rows in members.items()}


class Scorer:
    """Scores samples against `real`. Class rates need a `judge`. `stored` moments replace those of `real`."""

    def __init__(
        self, network: FeatureNetwork, real: Embedded, judge: Judge | None, stored: Moments | None = None
    ) -> None:
        self.network = network
        self.real = real
        self.judge = judge
        self.stored = stored
        self.variance = network.kernel_variance(real.features)
        if not self.variance > 0:
            raise InputError("The reference's features do not vary at all. Give other images.")

    def overall(self, made: Embedded, real: Embedded | None = None) -> ScoreRow:
        """Every measure with its standard error. One that the counts do not allow is None."""
        stored = self.stored if real is None else None
        real = self.real if real is None else real
        found = {}
        if min(len(made), len(real)) > 1:
            found["frechet"] = metrics.frechet_with_error(made.features, stored or real.features)
            found["kid"] = metrics.kid(made.features, real.features, self.variance)
        if len(real) > NEIGHBOURS:
            found["precision"] = metrics.precision(made.features, real.features)
        if len(made) > NEIGHBOURS and len(real):
            found["recall"] = metrics.recall(made.features, real.features)
        if self.judge and len(labelled := made.of_classes(made.classes)):
            found["class_rate"] = metrics.share(self.judge.agrees(labelled.features, labelled.names))
        return _flatten(found) | {"count": len(made), "reference_count": len(real)}

    def per_class(self, made: Embedded) -> dict[str, ScoreRow]:
        real = self.real.by_class()
        nothing = self.real.rows([])
        return {name: self.overall(own, real.get(name, nothing)) for name, own in made.by_class().items()}


def frechet_alone(made: Tensor, stored: Moments) -> ScoreRow:
    """The scores without real images, of which only the Fréchet distance can be measured."""
    scores = _flatten({"frechet": metrics.frechet_with_error(made, stored)})
    return scores | {"count": len(made), "reference_count": None}


def fit_judge(labelled: ImageSet, network: FeatureNetwork, limit: int, seed: int) -> Judge:
    """Fit a judge on `limit` random images, and on a few more of any class that is rare among them."""
    labelled = labelled.subset(np.flatnonzero(labelled.labels >= 0))
    order = labelled.random_order(seed) if len(labelled) > limit else np.arange(len(labelled))
    chosen = order[:limit].tolist()
    counts = Counter(labelled.labels[order[:limit]].tolist())
    for index, label in zip(order[limit:].tolist(), labelled.labels[order[limit:]].tolist(), strict=True):
        if counts[label] < _JUDGE_IMAGES_A_CLASS:
            chosen.append(index)
            counts[label] += 1
    fitted = Embedded.of(labelled.subset(chosen), network, keep=True)
    return Judge(fitted.features, fitted.names, network.judge())


def _flatten(found: dict[str, Estimate]) -> ScoreRow:
    values = {name: found[name].value if name in found else None for name in MEASURES}
    return values | {"errors": {name: estimate.error for name, estimate in found.items()}}
