"""A denoiser, with or without a classifier, ready to sample."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from driftguide.checkpoints.stored import StoredClassifier, StoredDenoiser
from driftguide.diffusion.prediction import Denoiser, network_denoiser
from driftguide.networks.feature_head import FeatureClassifier, FeatureHead
from driftguide.pipeline.image_model import Classes, ImageModel
from driftguide.pipeline.sample_job import SampleJob
from driftguide.sampling.settings import SamplingSettings
from driftguide.support.errors import InputError
from driftguide.support.records import given


class Model(ImageModel):
    """`schedule`, `denoiser` and `classifier` are the pieces, for use with your own sampler or guide."""

    def __init__(
        self,
        denoiser: StoredDenoiser,
        classifier: StoredClassifier | None,
        device: torch.device,
        names: dict[str, str | None],
    ) -> None:
        self.stored_denoiser, self.stored_classifier = denoiser, classifier
        self.device, self.names = device, names
        self.image, self.schedule = denoiser.spec.image, denoiser.spec.schedule.build()
        self.network = denoiser.network
        self.activations = denoiser.spec.network.activations(self.image.height, self.image.width)
        self.denoiser = self.conditional_denoiser(None)
        self.classifier: nn.Module | None = None
        if classifier:
            _check_fit(denoiser, classifier)
            head = classifier.network
            self.classifier = FeatureClassifier(self.network, head) if isinstance(head, FeatureHead) else head
        with torch.inference_mode(False):
            for module in filter(None, (self.network, self.classifier)):
                module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def classes(self) -> list[str]:
        if self.stored_classifier:
            return self.stored_classifier.spec.classes
        return self.stored_denoiser.spec.classes or []

    def identity(self) -> dict[str, Any]:
        denoiser, classifier = self.stored_denoiser, self.stored_classifier
        return self.names | {
            "hub": denoiser.hub and str(denoiser.hub),
            "denoiser_digest": denoiser.digest,
            "classifier_digest": classifier and classifier.digest,
        }

    def resolve_settings(self, asked: Mapping[str, Any]) -> SamplingSettings:
        """`asked` wins over the classifier's recommendations, and those over the denoiser's."""
        specs = [part.spec for part in (self.stored_denoiser, self.stored_classifier) if part]
        sampler = next((spec.sampler for spec in reversed(specs) if spec.sampler), None)
        asked = {"sampler": sampler} | given(asked)
        return SamplingSettings.resolve(self.schedule, [spec.recommended for spec in specs], asked)

    def conditional_denoiser(self, labels: Sequence[int] | None) -> Denoiser:
        """The denoiser of a class-conditional network for one label a sample. None: unconditional."""
        tensor = None if labels is None else torch.tensor(labels, device=self.device)
        return network_denoiser(self.network, self.stored_denoiser.spec.prediction, tensor)

    def job(self, classes: Classes = None, n: int | None = None, **options: Any) -> SampleJob:
        return SampleJob(self, classes, n, **options)


def _check_fit(denoiser: StoredDenoiser, classifier: StoredClassifier) -> None:
    remedy = "Train one for this model with `driftguide train-classifier`."
    if classifier.spec.image.shape != denoiser.spec.image.shape:
        raise InputError(
            f"The classifier takes {classifier.spec.image} images, but the model makes "
            f"{denoiser.spec.image}. {remedy}"
        )
    if isinstance(classifier.network, FeatureHead) and classifier.spec.denoiser_digest != denoiser.digest:
        raise InputError(f"The classifier reads the features of another model's network. {remedy}")
