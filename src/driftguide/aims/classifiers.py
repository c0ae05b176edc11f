"""The classifiers that guide, behind one interface: those that saw noise, and those that never did."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from driftguide.acceleration.choice import allows_bfloat16, autocast_like
from driftguide.acceleration.tuned_classifier import tuned_classifier
from driftguide.backbones.backbone import Backbone
from driftguide.backbones.network import UNetBackbone
from driftguide.backbones.tiles import Tiles
from driftguide.data.labels.attributes import Attribute
from driftguide.diffusion.schedule import Level
from driftguide.diffusion.spectrum import Spectrum
from driftguide.guidance.clean import CleanClassifier, CleanGuide
from driftguide.guidance.guides import Classifier, Guide
from driftguide.networks.classifier import ConvClassifier
from driftguide.networks.feature_head import FeatureClassifier
from driftguide.networks.patch_classifier import PatchClassifier
from driftguide.plots.series import Bands
from driftguide.results import Facts
from driftguide.sampling.defaults import CLEAN_GUIDE_DEFAULTS, Defaults
from driftguide.sampling.registry import DEFAULT_SAMPLER
from driftguide.support.errors import InputError
from driftguide.support.tensors import Tensors

ScoreFunction = Callable[[Tensor], Tensor]
"""A function from a classifier's outputs to one log-probability for each sample."""


@dataclass(frozen=True)
class RunningClassifier:
    """A classifier in the form and the precision in which one run calls it."""

    guide: Callable[[ScoreFunction], Guide | CleanGuide]
    clean_outputs: Callable[[Tensor], Tensor]
    """The outputs for clean images, with no gradient."""
    noisy_outputs: Classifier | None = None

    @property
    def is_noise_aware(self) -> bool:
        return self.noisy_outputs is not None

    def outputs(self, x: Tensor, level: Level) -> Tensor:
        assert self.noisy_outputs is not None
        return self.noisy_outputs(x, level)


class GuidingClassifier(ABC):
    classes: Sequence[str]
    attributes: Sequence[Attribute]
    """Everything that `targets` can name. The first attribute holds the `classes`, if there are any."""
    defaults: Defaults
    noise_aware: nn.Module | None = None
    """The network of (x_t, level), if the classifier saw noise."""
    profiles: Tensors | None = None
    """Each class's directions and Gaussian, if they were found in this very denoiser."""
    spectrum: Spectrum | None = None
    """The spectrum of the images of the denoiser that the classifier was trained or tuned with."""
    bands: Bands | None = None
    exclusive: bool = True
    """Whether every image has exactly one of the classes."""
    max_batch: ClassVar[int | None] = None

    @abstractmethod
    def running(self, backbone: Backbone, precision: str, through_denoiser: bool) -> RunningClassifier: ...

    def class_attribute(self) -> Attribute:
        """The attribute that `classes`, `blend` and `avoid` refer to."""
        first = self.attributes[0]
        if not first.classes or first.column:
            raise InputError("The classifier has no classes. Name its attributes in `targets`.")
        return first


@dataclass
class NoiseAwareClassifier(GuidingClassifier):
    classes: Sequence[str]
    attributes: Sequence[Attribute]
    defaults: Defaults
    noise_aware: nn.Module
    profiles: Tensors | None = None
    spectrum: Spectrum | None = None
    bands: Bands | None = None

    def running(self, backbone: Backbone, precision: str, through_denoiser: bool) -> RunningClassifier:
        outputs = self._at_any_size(backbone, self._fastest(backbone, precision))

        def guide(score: ScoreFunction) -> Guide:
            return lambda x, level: score(outputs(x, level))

        @torch.no_grad()
        def clean_outputs(images: Tensor) -> Tensor:
            return outputs(backbone.codec.encode(images), backbone.schedule.level(0))

        return RunningClassifier(guide, clean_outputs, outputs)

    def _at_any_size(self, backbone: Backbone, classifier: Classifier) -> Classifier:
        """A classifier that gives an image of another size the mean outputs of its tiles."""

        def classify(x: Tensor, level: Level) -> Tensor:
            if x.shape[1:] == backbone.shape:
                return classifier(x, level)
            return Tiles(backbone, x.shape[2:]).run(lambda tiles, _: classifier(tiles, level), x).mean(1)

        return classify

    def _fastest(self, backbone: Backbone, precision: str) -> Classifier:
        network = self.noise_aware
        if isinstance(network, FeatureClassifier):
            assert isinstance(backbone, UNetBackbone)
            return backbone.tuned(precision).classifier(network.head)
        device = backbone.device
        if device.type != "cpu" or not isinstance(network, ConvClassifier):
            return network
        return tuned_classifier(network, "bfloat16" if allows_bfloat16(precision, device) else "float32")


class LocatingClassifier(NoiseAwareClassifier):
    """A classifier of patches, which takes images of any size and knows where in them a class shows."""

    noise_aware: PatchClassifier

    def _at_any_size(self, backbone: Backbone, classifier: Classifier) -> Classifier:
        return classifier


class OrdinaryClassifier(GuidingClassifier):
    """A classifier that never saw noise. It looks at the denoiser's prediction of the clean image."""

    # For its backward pass, a ResNet-50 keeps 86 MB an image, however small the model's images are.
    max_batch = 16
    defaults = CLEAN_GUIDE_DEFAULTS
    training_folder = None

    def __init__(self, clean: CleanClassifier) -> None:
        self.clean = clean
        self.classes = clean.classes
        self.attributes = [Attribute(name="label", classes=list(clean.classes))]
        self.exclusive = not clean.uses_sigmoid

    def running(self, backbone: Backbone, precision: str, through_denoiser: bool) -> RunningClassifier:
        def logits(x0: Tensor) -> Tensor:
            with autocast_like(precision, x0.device):
                return self.clean(x0)

        def guide(score: ScoreFunction) -> CleanGuide:
            return CleanGuide(lambda x0: score(logits(x0)), through_denoiser)

        return RunningClassifier(guide, torch.no_grad()(self.clean.__call__))

    def fitted_to(self, backbone: Backbone) -> Self:
        self.clean.prepare(backbone.device)
        usual = CLEAN_GUIDE_DEFAULTS.by_sampler
        # Its gradient costs several calls, and under faint noise no longer changes the class.
        quicker = usual[DEFAULT_SAMPLER].changed(
            steps=20, cap=0.42, interval=backbone.schedule.noisier_than(0.9)
        )
        self.defaults = replace(CLEAN_GUIDE_DEFAULTS, by_sampler={**usual, DEFAULT_SAMPLER: quicker})
        return self

    @property
    def digest(self) -> str | None:
        return self.clean.digest

    def facts(self) -> Facts:
        return {"classifier": {"kind": "ordinary", "name": self.clean.name}}
