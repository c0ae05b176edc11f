"""An independent judge of targets, for `tune`: one linear model on features for each attribute."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.labels.attributes import Attribute
from driftguide.evaluation.features import FeatureNetwork
from driftguide.support.errors import InputError
from driftguide.support.extras import import_extra
from driftguide.support.names import find_name, fold

# A number counts as met within this many of the data's deviations.
_NEAR = 0.5


class TargetJudge:
    def __init__(self, reference: ImageSet, network: FeatureNetwork, names: Sequence[str]) -> None:
        self.features = network(reference, keep=True)
        self._fitted = {}
        # Data with one column of classes has labels, and no attributes.
        attributes = reference.attributes or [Attribute(name=names[0], classes=reference.classes or [])]
        labels = np.where(reference.labels < 0, np.nan, reference.labels)[:, None]
        values = reference.attribute_values if reference.attributes else labels
        known = [fold(attribute.name) for attribute in attributes]
        for name in names:
            column = known.index(fold(name)) if fold(name) in known else None
            if column is None or np.isnan(values[:, column]).all():
                raise InputError(
                    f"The reference has no attribute {name}. Give data with the classifier's columns."
                )
            attribute = attributes[column]
            rows = ~np.isnan(values[:, column])
            ridge = import_extra("sklearn.linear_model", "eval").RidgeCV(np.logspace(-2, 4, 7))
            model = ridge if attribute.range else network.judge()
            model.fit(self.features[rows].double().numpy(), values[rows, column])
            self._fitted[name] = attribute, model

    def chance(self, targets: Sequence[Mapping[str, Any]]) -> float:
        """How often real images meet the targets by chance, when those are dealt to them in turn."""
        turns = [targets[row % len(targets)] for row in range(len(self.features))]
        return float(self.agrees(self.features, turns).double().mean())

    def agrees(self, features: Tensor, targets: Sequence[Mapping[str, Any]]) -> Tensor:
        """For each sample, whether it meets all of its targets."""
        met = np.ones(len(features), dtype=bool)
        for name, (attribute, model) in self._fitted.items():
            found = model.predict(features.double().numpy())
            wanted = [target[name] for target in targets]
            if attribute.range:
                met &= np.abs(found - wanted) <= _NEAR * attribute.range.deviation
            else:
                met &= found == [find_name(value, attribute.classes or []) for value in wanted]
        return torch.from_numpy(met)
