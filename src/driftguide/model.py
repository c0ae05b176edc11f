"""A denoiser, with or without a classifier, ready to sample."""

from collections.abc import Iterator, Sequence
from typing import Unpack

import torch
from torch import nn

from driftguide import options
from driftguide.aims.classifiers import OrdinaryClassifier
from driftguide.backbones.backbone import Call
from driftguide.checkpoints.locator import StoredLocator
from driftguide.checkpoints.sources import AnyDenoiser
from driftguide.checkpoints.stored import StoredAutoencoder, StoredClassifier
from driftguide.checkpoints.wrapped import WrappedDenoiser
from driftguide.diffusion.prediction import Denoiser
from driftguide.diffusion.schedule import Schedule
from driftguide.generation.jobs.registry import order_for
from driftguide.generation.presets import Choices, Resolved, resolve, whole_presets
from driftguide.generation.request import EditRequest, Request, RestoreRequest, SampleRequest
from driftguide.generation.runner import Run
from driftguide.generation.samples import Edits, Samples
from driftguide.generation.stream import SampleStream
from driftguide.generation.writer import write_run
from driftguide.kinds.kind import Input
from driftguide.kinds.registry import kind_of
from driftguide.results import Manifest
from driftguide.sampling.defaults import Qualities
from driftguide.sampling.settings import Settings
from driftguide.support.declarations import takes_options
from driftguide.support.names import listing
from driftguide.support.world import World


class Model:
    """Make one with `load` or `wrap`. `schedule`, `denoiser` and `classifier` are its pieces."""

    def __init__(
        self,
        stored: AnyDenoiser | WrappedDenoiser | StoredAutoencoder,
        stored_classifier: StoredClassifier | OrdinaryClassifier | None,
        device: torch.device,
        names: Manifest,
        stored_locator: StoredLocator | None = None,
    ) -> None:
        self.stored = stored
        self.stored_classifier = stored_classifier
        self.stored_locator = stored_locator
        self.device = device
        self.names = names
        """What the user called the model and its classifier."""
        self.backbone = stored.backbone(device, names["model"])
        self.guiding = stored_classifier.fitted_to(self.backbone) if stored_classifier else None
        self.spec = stored.spec
        self.image = self.backbone.codec.image
        self.kind = kind_of(self.image)
        self.classes = list((self.guiding or self.backbone).classes)
        self.attributes = list(self.guiding.attributes) if self.guiding else []
        """What `targets` can name."""
        self.has_classifier = self.guiding is not None
        self.needs_labels = self.backbone.needs_labels

    def __repr__(self) -> str:
        return (
            f"<driftguide model {self.backbone.name}: {self.image}; {listing(self.classes) or 'no classes'}>"
        )

    @property
    def network(self) -> nn.Module:
        return self.backbone.network

    @property
    def schedule(self) -> Schedule:
        return self.backbone.schedule

    @property
    def denoiser(self) -> Denoiser:
        """(x_t, level) -> the unconditional prediction. It is exact, and has a gradient."""
        return self.backbone.denoiser(Call(differentiable=True))

    @property
    def classifier(self) -> nn.Module | None:
        """(x_t, level) -> logits, if the model has a noise-aware classifier."""
        return self.guiding.noise_aware if self.guiding else None

    @property
    def presets(self) -> Qualities:
        """Every setting of each of the three qualities."""
        return whole_presets(self.backbone, self.guiding.defaults if self.guiding else None)

    @takes_options
    def sample(
        self, classes: options.Classes = None, n: options.Count = None, **asked: Unpack[options.Sampling]
    ) -> Samples:
        """Generate images in memory."""
        return self.run(SampleRequest.of(classes=classes, n=n, **asked)).collect(World.join(self.device))

    @takes_options
    def sample_to(
        self,
        out: options.Results = None,
        classes: options.Classes = None,
        n: options.Count = None,
        **asked: Unpack[options.SamplingTo],
    ) -> Manifest:
        """As `sample`, but write each image as it finishes. The same call finishes a run that was stopped."""
        run = self.run(SampleRequest.of(classes=classes, n=n, **asked))
        return write_run(run, out, World.join(self.device), npz=bool(asked.get("npz")))

    @takes_options
    def watch(
        self, classes: options.Classes = None, n: options.Count = None, **asked: Unpack[options.Sampling]
    ) -> Iterator[Samples]:
        """As `sample`, in one batch: what each step predicts, then the images. Stop iterating to cancel."""
        return self.run(SampleRequest.of(classes=classes, n=n, **asked)).watch()

    @takes_options
    def dataset(self, classes: options.Classes = None, **asked: Unpack[options.Streaming]) -> SampleStream:
        """Endless samples with their labels, for a `DataLoader`. They differ in every worker and epoch."""
        return SampleStream(self.run, SampleRequest.of(classes=classes, **asked))

    @takes_options
    def edit(
        self,
        images: Input | Sequence[Input],
        classes: options.Classes = None,
        **asked: Unpack[options.Editing],
    ) -> Edits:
        """Turn real images into other classes with the least change, or paint under a mask."""
        edits = self.run(EditRequest.of(images=images, classes=classes, **asked)).collect(World())
        assert isinstance(edits, Edits)
        return edits

    @takes_options
    def restore(
        self,
        images: Input | Sequence[Input],
        classes: options.Classes = None,
        **asked: Unpack[options.Restoring],
    ) -> Samples:
        """Find clean images that agree with damaged ones, or with an `operator`'s measurements."""
        return self.run(RestoreRequest.of(images=images, classes=classes, **asked)).collect(World())

    def run(self, request: Request) -> Run:
        """A checked run of the request, which is not yet carried out."""
        locator = self.stored_locator.locator if self.stored_locator else None
        return Run(order_for(request, self.backbone, self.guiding, locator), self.identity())

    def resolve(self, choices: Choices) -> Resolved:
        """The settings with which these choices would sample, and where each comes from."""
        return resolve(self.backbone, self.guiding.defaults if self.guiding else None, choices)

    def resolve_settings(self, **asked: Unpack[options.Sampling]) -> Settings:
        """The settings with which these options would sample."""
        return self.resolve(SampleRequest.of(**asked).choices).settings

    def identity(self) -> Manifest:
        """The model's names, and the digests of its weights as they are now."""
        classifier_digest = self.stored_classifier.digest if self.stored_classifier else None
        return {**self.names, **self.stored.identity(), "classifier_digest": classifier_digest}
