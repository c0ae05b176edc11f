"""A denoiser, with or without a classifier, ready to sample."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from driftguide.checkpoints.sources import Source, locate, read_classifier, read_denoiser
from driftguide.checkpoints.stored import StoredClassifier, StoredDenoiser
from driftguide.diffusion.prediction import Denoiser, network_denoiser
from driftguide.guidance.guides import Guide
from driftguide.networks.feature_head import FeatureClassifier, FeatureHead
from driftguide.pipeline.sample_job import SampleJob
from driftguide.pipeline.samples import Samples, write_run
from driftguide.sampling.settings import SamplingSettings
from driftguide.support.console import log
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.support.names import listing
from driftguide.support.world import World

Classes = str | Sequence[str] | None


def load(
    model: Source = "cifar10", *, classifier: Source | None = None, device: str | None = None
) -> "Model":
    """Load a built-in name, a folder, a checkpoint file or a hub id.

    Args:
        classifier: Another model, whose classifier is used in place of this one's.
        device: "cpu", "cuda", "cuda:1" or "mps". The default is the fastest that is there.
    """
    chosen = choose_device(device)
    folder, reference = locate(model)
    denoiser = read_denoiser(folder, reference)
    guide = read_classifier(folder if classifier is None else locate(classifier)[0])
    if classifier is not None and guide is None:
        raise InputError(f"{classifier} holds no classifier. Make one with `driftguide train-classifier`.")
    if (
        classifier is None
        and guide
        and guide.spec.denoiser_digest
        and guide.spec.denoiser_digest != denoiser.digest
    ):
        log.warning(
            f"The denoiser in {model} has changed since its classifier was trained, so that is left out."
        )
        guide = None
    names = {"model": os.fspath(model), "classifier": None if classifier is None else os.fspath(classifier)}
    return Model(denoiser, guide, chosen, names)


class Model:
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
        """The names that can be asked for."""
        if self.stored_classifier:
            return self.stored_classifier.spec.classes
        return self.stored_denoiser.spec.classes or []

    def __repr__(self) -> str:
        return (
            f"<driftguide model {self.names['model']}: {self.image}; {listing(self.classes) or 'no classes'}>"
        )

    def resolve_settings(self, asked: Mapping[str, Any]) -> SamplingSettings:
        """`asked` wins over the classifier's recommendations, and those over the denoiser's."""
        parts = (self.stored_denoiser, self.stored_classifier)
        recommended = [part.spec.recommended for part in parts if part]
        return SamplingSettings.resolve(self.schedule, recommended, asked)

    def conditional_denoiser(self, labels: Sequence[int] | None) -> Denoiser:
        """The denoiser of a class-conditional network for one label a sample. None: unconditional."""
        tensor = None if labels is None else torch.tensor(labels, device=self.device)
        return network_denoiser(self.network, self.stored_denoiser.spec.prediction, tensor)

    def sample(
        self,
        classes: Classes = None,
        n: int | None = None,
        *,
        seed: int = 0,
        batch_size: int | None = None,
        guide: Guide | None = None,
        **settings: Any,
    ) -> Samples:
        """Generate `n` images in memory, cycling through `classes` ("all": every class; None: unguided).

        Args:
            guide: Your own `(x, level) -> log-probabilities`, which is added to the classifier's.
            settings: sampler, steps, scale, cap, interval, form, cfg_scale, eta, variance, grid, span, clip.
        """
        job = SampleJob(self, classes, n, seed, batch_size, guide, settings)
        return Samples.collect(job, World.join(self.device))

    def sample_to(
        self,
        out: str | os.PathLike[str] | None = None,
        classes: Classes = None,
        n: int | None = None,
        *,
        seed: int = 0,
        batch_size: int | None = None,
        guide: Guide | None = None,
        **settings: Any,
    ) -> dict[str, Any]:
        """As `sample`, but write each image as it finishes, and return the manifest.

        `out` defaults to the next free folder under `samples`.
        """
        job, world = SampleJob(self, classes, n, seed, batch_size, guide, settings), World.join(self.device)
        folder = None if out is None else Path(out).expanduser()
        return write_run(folder, job.batches(world), job.manifest, self.image.peak, world)


def _check_fit(denoiser: StoredDenoiser, classifier: StoredClassifier) -> None:
    remedy = "Train one for this model with `driftguide train-classifier`."
    if classifier.spec.image.shape != denoiser.spec.image.shape:
        raise InputError(
            f"The classifier takes {classifier.spec.image} images, but the model makes "
            f"{denoiser.spec.image}. {remedy}"
        )
    if isinstance(classifier.network, FeatureHead) and classifier.spec.denoiser_digest != denoiser.digest:
        raise InputError(f"The classifier reads the features of another model's network. {remedy}")
