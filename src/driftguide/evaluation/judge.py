"""The judge of class rates: a plain classifier of features. No guide ever learns from it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftguide.evaluation.metrics import Estimate

_FOLDS = 5


class Judge:
    def __init__(self, features: Tensor, names: Sequence[str | None], new: Callable[[], Any]) -> None:
        self._new = new
        self._features = features.double().numpy()
        self._names = np.array(names)
        self._regression = new().fit(self._features, self._names)

    def agrees(self, features: Tensor, names: Sequence[str | None]) -> Tensor:
        """For each image, whether the judge gives it that class."""
        return torch.from_numpy(self._regression.predict(features.double().numpy()) == np.array(names))

    def held_out_accuracy(self, classes: Sequence[str | None]) -> Estimate | None:
        """The class rate of real images of those classes in those proportions, by cross-validation."""
        folds = np.empty(len(self._names), dtype=int)
        folds[np.argsort(self._names, kind="stable")] = np.arange(len(folds)) % _FOLDS
        hits = np.zeros(len(folds), dtype=bool)
        for held in (folds == fold for fold in np.unique(folds)):
            if len(set(self._names[~held])) < 2:
                return None
            regression = self._new().fit(self._features[~held], self._names[~held])
            hits[held] = regression.predict(self._features[held]) == self._names[held]
        own = Counter(self._names.tolist())
        wanted = Counter(name for name in classes if name in own) or own
        weights = np.array([wanted[name] / own[name] for name in self._names.tolist()]) / wanted.total()
        rate = float(np.average(hits, weights=weights))
        return Estimate(rate, math.sqrt(rate * (1 - rate) * np.square(weights).sum()))
