"""How each kind of data is measured. No extra is imported, and no network loaded, until it is needed."""

from typing import Protocol

import torch

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.evaluation.features import FeatureNetwork, feature_network
from driftguide.evaluation.scorer import Embedded, Scorer
from driftguide.evaluation.values import Values, told_apart, told_apart_floor, trained_on
from driftguide.results import Json
from driftguide.support.devices import choose_device

Device = str | torch.device | None


class Measures(Protocol):
    """All that `evaluate` does differently for one kind of data."""

    def network(self, name: str | FeatureNetwork, device: Device, batch_size: int | None) -> FeatureNetwork:
        """The network that gives this data's features. `name` is the user's choice, where there is one."""

    def conform_samples(self, samples: ImageSet, real: ImageFormat) -> ImageSet:
        """The samples, on the scale of the real data."""

    def conform_real(self, real: ImageSet, samples: ImageFormat) -> ImageSet:
        """The real data, at the size of the samples. Data of another kind is refused."""

    def own_scores(self, made: Embedded, scorer: Scorer, real: ImageSet, held_out: ImageSet | None) -> Json:
        """The scores that only this kind of data has, with their `floor`. The sets are in stored order."""


class PictureMeasures(Measures):
    """Gray and colour pictures are compared in the features of a pretrained network."""

    def network(self, name: str | FeatureNetwork, device: Device, batch_size: int | None) -> FeatureNetwork:
        return feature_network(name, choose_device(device), batch_size)

    def conform_samples(self, samples: ImageSet, real: ImageFormat) -> ImageSet:
        return samples

    def conform_real(self, real: ImageSet, samples: ImageFormat) -> ImageSet:
        # Pictures keep their own channels and depth. `as_format` refuses all other data.
        if real.format.units is None:
            return real.at_size(samples.height, samples.width)
        return real.as_format(samples)

    def own_scores(self, made: Embedded, scorer: Scorer, real: ImageSet, held_out: ImageSet | None) -> Json:
        return {}


class ValueMeasures(Measures):
    """Series and images of many channels are compared by value, as no pretrained network knows them."""

    def network(self, name: str | FeatureNetwork, device: Device, batch_size: int | None) -> FeatureNetwork:
        return Values()

    def conform_samples(self, samples: ImageSet, real: ImageFormat) -> ImageSet:
        return samples.as_format(real if real.is_series else real.at_size(*samples.format.shape[1:]))

    def conform_real(self, real: ImageSet, samples: ImageFormat) -> ImageSet:
        return real.as_format(samples)

    def own_scores(self, made: Embedded, scorer: Scorer, real: ImageSet, held_out: ImageSet | None) -> Json:
        training = Embedded.of(real, scorer.network, keep=False)
        test = Embedded.of(held_out.as_format(real.format), scorer.network, keep=False) if held_out else None
        return {
            "told_apart": told_apart(made, test or training),
            "trained_on": trained_on(made, scorer.real, test) if test else None,
            "floor": {"told_apart": told_apart_floor(made, training, test)},
        }
