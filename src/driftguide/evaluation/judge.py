"""The judge of class rates: a plain classifier of features, which takes no part in guidance."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftguide.evaluation.metrics import Estimate
from driftguide.support.extras import import_extra

_FOLDS = 5


class Judge:
    """Fits a scikit-learn `classifier` to the features of real images, and to their classes' `names`."""

    def __init__(self, features: Tensor, names: Sequence[str | None], classifier: Any) -> None:
        self._features = features.double().numpy()
        self._names = np.array(names)
        self._classifier = classifier.fit(self._features, self._names)

    def agrees(self, features: Tensor, names: Sequence[str | None]) -> Tensor:
        """For each image, whether the judge gives it the class in `names`."""
        return torch.from_numpy(self._classifier.predict(features.double().numpy()) == np.array(names))

    def held_out_accuracy(self, classes: Sequence[str | None]) -> Estimate | None:
        """The cross-validated class rate of real images, weighted to the proportions of `classes`."""
        # scikit-learn's stratified folds refuse classes that are all smaller than their number.
        folds = np.empty(len(self._names), dtype=int)
        folds[np.argsort(self._names, kind="stable")] = np.arange(len(folds)) % _FOLDS
        if any(len(set(self._names[folds != fold])) < 2 for fold in range(_FOLDS)):
            return None
        selection = import_extra("sklearn.model_selection", "eval")
        splits = selection.PredefinedSplit(folds)
        predicted = selection.cross_val_predict(self._classifier, self._features, self._names, cv=splits)
        own = Counter(self._names.tolist())
        wanted = Counter(name for name in classes if name in own) or own
        weights = np.array([wanted[name] / own[name] for name in self._names.tolist()]) / wanted.total()
        rate = float(np.average(predicted == self._names, weights=weights))
        return Estimate(rate, math.sqrt(rate * (1 - rate) * np.square(weights).sum()))
