"""A denoiser, with or without a classifier, ready to sample."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from driftguide.acceleration.choice import Tuner
from driftguide.acceleration.tuned_unet import TunedUNet
from driftguide.checkpoints.stored import StoredClassifier, StoredDenoiser
from driftguide.checkpoints.wrapped import WrappedDenoiser
from driftguide.diffusion.prediction import Denoiser, Network, network_denoiser
from driftguide.guidance.clean import CleanClassifier
from driftguide.networks.feature_head import FeatureClassifier, FeatureHead
from driftguide.networks.unet import UNet
from driftguide.pipeline.class_names import Classes
from driftguide.pipeline.edit_inputs import Pictures
from driftguide.pipeline.edit_job import EditJob, Edits
from driftguide.pipeline.image_model import ImageModel
from driftguide.pipeline.sample_job import SampleJob
from driftguide.pipeline.samples import Samples
from driftguide.sampling.settings import CLEAN_GUIDE_DEFAULTS, Recommendations, SamplingSettings
from driftguide.support.errors import InputError
from driftguide.support.records import given
from driftguide.support.world import World

# For its backward pass, a ResNet-50 keeps 86 MB an image, however small the model's images are.
_MOST_WITH_A_CLEAN_CLASSIFIER = 16


class Model(ImageModel):
    """`schedule`, `denoiser` and `classifier` are the pieces, for use with your own sampler or guide."""

    def __init__(
        self,
        denoiser: StoredDenoiser | WrappedDenoiser,
        classifier: StoredClassifier | CleanClassifier | None,
        device: torch.device,
        names: dict[str, str | None],
    ) -> None:
        self.stored_denoiser, self.spec, self.network = denoiser, denoiser.spec, denoiser.network
        self.stored_classifier = classifier if isinstance(classifier, StoredClassifier) else None
        self.clean_classifier = classifier if isinstance(classifier, CleanClassifier) else None
        self.has_classifier, self.needs_labels = classifier is not None, denoiser.needs_labels
        self.device, self.names, self.activations = device, names, denoiser.activations
        self.image, self.schedule = self.spec.image, self.spec.schedule.build()
        self._tuning = threading.Lock()
        self._tuner: tuple[object, Tuner] | None = None
        self.denoiser = self.conditional_denoiser(None)
        self.classifier = self.stored_classifier and _fitted(self.stored_classifier, denoiser)
        # A network of the user's own may rely on the layout of its weights.
        layout = torch.channels_last if isinstance(denoiser, StoredDenoiser) else torch.preserve_format
        with torch.inference_mode(False):
            self.network.to(device, memory_format=layout)  # type: ignore[call-overload]
            if self.classifier:
                self.classifier.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            if self.clean_classifier:
                self.clean_classifier.prepare(device)

    @property
    def classes(self) -> list[str]:
        if self.clean_classifier:
            return list(self.clean_classifier.classes)
        return (self.stored_classifier.spec if self.stored_classifier else self.spec).classes or []

    def identity(self) -> dict[str, Any]:
        denoiser, classifier = self.stored_denoiser, self.stored_classifier or self.clean_classifier
        return self.names | {
            "hub": denoiser.hub and str(denoiser.hub),
            "denoiser_digest": denoiser.digest,
            "classifier_digest": classifier and classifier.digest,
        }

    def batch_size(self, asked: int | None = None) -> int:
        size = super().batch_size(asked)
        return min(size, _MOST_WITH_A_CLEAN_CLASSIFIER) if self.clean_classifier and not asked else size

    def resolve_settings(self, asked: Mapping[str, Any], *for_job: Recommendations) -> SamplingSettings:
        """The first of these wins: `asked`, the job's defaults, the classifier's, the denoiser's."""
        specs = [part.spec for part in (self.stored_denoiser, self.stored_classifier) if part]
        layers = [spec.recommended for spec in specs]
        layers += [CLEAN_GUIDE_DEFAULTS] if self.clean_classifier else []
        first: dict[str, Any] = {"sampler": next((s.sampler for s in reversed(specs) if s.sampler), None)}
        first |= {"cfg_scale": 1} if self.needs_labels else {}
        return SamplingSettings.resolve(
            self.schedule, [*layers, *for_job], first | given(asked), self.spec.qualities
        )

    def conditional_denoiser(self, labels: Sequence[int] | None, network: Network | None = None) -> Denoiser:
        """The denoiser of a class-conditional network for one label a sample. None: unconditional."""
        with torch.inference_mode(False):
            tensor = None if labels is None else torch.tensor(labels, device=self.device)
        return network_denoiser(network or self.network, self.spec.prediction, tensor)

    def tuned_network(self, precision: str = "auto") -> TunedUNet | None:
        """A faster `network` that has no gradient. A wrapped network runs as it is, and has none."""
        if not isinstance(self.network, UNet):
            if precision not in ("auto", "float32"):
                raise InputError("A wrapped network runs in its own precision. Drop that option.")
            return None
        # The tuned copy holds weights of its own making, which must follow any change to the real ones.
        state = [(weight.data_ptr(), weight._version) for weight in self.network.parameters()]
        with self._tuning:
            if self._tuner is None or state != self._tuner[0]:
                self._tuner = (
                    state,
                    Tuner(self.network, self.image.shape, self.schedule, self.spec.prediction),
                )
            return self._tuner[1].tuned(precision)

    def job(self, classes: Classes = None, n: int | None = None, **options: Any) -> SampleJob:
        return SampleJob(self, classes, n, **options)

    def watch(self, classes: Classes = None, n: int | None = None, **options: Any) -> Iterator[Samples]:
        """As `sample`, in one batch: the images that each step predicts, and last the finished ones.

        To cancel, stop iterating.
        """
        job = self.job(classes, n, **options)
        for step in job.steps(indices := range(job.count)):
            batch = job.finished(indices, step.x if step.level.index < 0 else step.x0)
            yield Samples(batch.images, batch.classes, job)

    def edit(self, images: Pictures | Sequence[Pictures], classes: Classes = None, **options: Any) -> Edits:
        """Turn real images into `classes`, which take turns, or paint under a mask. See `EditJob`."""
        return Edits.collect(EditJob(self, images, classes, **options), World())


def _fitted(classifier: StoredClassifier, denoiser: StoredDenoiser | WrappedDenoiser) -> nn.Module:
    remedy = "Train one for this model with `driftguide train-classifier`."
    if classifier.spec.image.shape != denoiser.spec.image.shape:
        raise InputError(
            f"The classifier takes {classifier.spec.image} images, but the model makes "
            f"{denoiser.spec.image}. {remedy}"
        )
    if not isinstance(classifier.network, FeatureHead):
        return classifier.network
    if not isinstance(denoiser, StoredDenoiser) or classifier.spec.denoiser_digest != denoiser.digest:
        raise InputError(f"The classifier reads the features of another model's network. {remedy}")
    return FeatureClassifier(denoiser.network, classifier.network)
