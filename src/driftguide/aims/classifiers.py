"""The kinds of classifier behind one interface: those that saw noise, and one that never did."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from driftguide.acceleration.choice import allows_bfloat16, autocast_like
from driftguide.acceleration.tuned_classifier import in_bfloat16
from driftguide.backbones.backbone import Backbone
from driftguide.backbones.network import UNetBackbone
from driftguide.backbones.tiles import Tiles
from driftguide.data.labels.attributes import Attribute
from driftguide.diffusion.schedule import Level
from driftguide.diffusion.spectrum import Spectrum
from driftguide.guidance.clean import CleanClassifier, CleanGuide
from driftguide.guidance.guides import Classifier, Goal, Guide
from driftguide.networks.classifier import ConvClassifier
from driftguide.networks.feature_head import FeatureClassifier
from driftguide.networks.patch_classifier import PatchClassifier
from driftguide.plots.series import Bands
from driftguide.results import Facts
from driftguide.sampling.defaults import CLEAN_GUIDE_DEFAULTS, Defaults
from driftguide.sampling.registry import DEFAULT_SAMPLER
from driftguide.support.tensors import Tensors


class Running(NamedTuple):
    """How a classifier's gradient is to be taken."""

    through_denoiser: bool
    precision: str


class GuidingClassifier(ABC):
    classes: Sequence[str]
    defaults: Defaults
    noise_aware: nn.Module | None = None
    """(x_t, level) -> logits, if it is of that kind."""
    profiles: Tensors | None = None
    """For `Directions`, if it has them for this very denoiser."""
    spectrum: Spectrum | None = None
    """Of the images of the denoiser that it was trained or tuned with."""
    bands: Bands | None = None
    errors: Mapping[str, float]
    """For each number, its error on clean data, in the data's deviations."""
    attributes: Sequence[Attribute] = ()
    """What `targets` can name. The first is `classes`, if it has any."""
    exclusive: bool = True
    """Whether every image has exactly one of the classes."""
    max_batch: ClassVar[int | None] = None

    @abstractmethod
    def guides(self, backbone: Backbone, running: Running) -> Callable[[Goal], Guide | CleanGuide]:
        """For one run: from a goal to its log-probability."""

    @abstractmethod
    def probabilities(self, backbone: Backbone, images: Tensor, classes: slice, precision: str) -> Tensor:
        """For clean images, of the `classes` of one attribute."""

    def outputs(self, backbone: Backbone, precision: str) -> Classifier:
        """Those of all its attributes."""
        raise NotImplementedError


@dataclass
class NoiseAwareClassifier(GuidingClassifier):
    classes: Sequence[str]
    defaults: Defaults
    noise_aware: nn.Module
    profiles: Tensors | None = None
    spectrum: Spectrum | None = None
    attributes: Sequence[Attribute] = ()
    errors: Mapping[str, float] = field(default_factory=dict)
    bands: Bands | None = None

    def outputs(self, backbone: Backbone, precision: str) -> Classifier:
        return self._at_any_size(backbone, self._fastest(backbone, precision))

    def guides(self, backbone: Backbone, running: Running) -> Callable[[Goal], Guide]:
        classifier = self.outputs(backbone, running.precision)
        return lambda goal: lambda x, level: goal(classifier(x, level)[:, : len(self.classes)])

    @torch.no_grad()
    def probabilities(self, backbone: Backbone, images: Tensor, classes: slice, precision: str) -> Tensor:
        outputs = self.outputs(backbone, precision)(backbone.codec.encode(images), backbone.schedule.level(0))
        return outputs[:, classes].softmax(1)

    def _at_any_size(self, backbone: Backbone, classifier: Classifier) -> Classifier:
        """An image of another size has the mean logits of its tiles."""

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
        lossy = backbone.device.type == "cpu" and allows_bfloat16(
            backbone.precision(precision), backbone.device
        )
        return in_bfloat16(network) if lossy and isinstance(network, ConvClassifier) else network


class LocatingClassifier(NoiseAwareClassifier):
    """One of patches, which takes images of any size and knows where in them a class shows."""

    noise_aware: PatchClassifier

    def _at_any_size(self, backbone: Backbone, classifier: Classifier) -> Classifier:
        return classifier


class OrdinaryClassifier(GuidingClassifier):
    # For its backward pass, a ResNet-50 keeps 86 MB an image, however small the model's images are.
    max_batch = 16
    defaults = CLEAN_GUIDE_DEFAULTS
    training_folder = None

    def __init__(self, clean: CleanClassifier) -> None:
        self.clean = clean
        self.classes = clean.classes
        self.attributes = [Attribute(name="label", classes=list(clean.classes))]
        self.exclusive = not clean.uses_sigmoid

    def guides(self, backbone: Backbone, running: Running) -> Callable[[Goal], CleanGuide]:
        precision = backbone.precision(running.precision)

        def score(goal: Goal, x0: Tensor) -> Tensor:
            with autocast_like(precision, x0.device):
                return self.clean.score(x0, goal)

        return lambda goal: CleanGuide(partial(score, goal), running.through_denoiser)

    @torch.no_grad()
    def probabilities(self, backbone: Backbone, images: Tensor, classes: slice, precision: str) -> Tensor:
        logits = self.clean(images)
        return logits.softmax(1) if self.exclusive else logits.sigmoid()

    def fitted_to(self, backbone: Backbone) -> Self:
        self.clean.prepare(backbone.device)
        # Its gradient costs several calls, and under faint noise no longer changes the class.
        quicker = {"steps": 20, "cap": 0.42, "interval": backbone.schedule.noisier_than(0.9)}
        usual = CLEAN_GUIDE_DEFAULTS.recommended
        recommended = usual | {DEFAULT_SAMPLER: usual[DEFAULT_SAMPLER] | quicker}
        self.defaults = replace(CLEAN_GUIDE_DEFAULTS, recommended=recommended)
        return self

    @property
    def digest(self) -> str | None:
        return self.clean.digest

    def facts(self) -> Facts:
        return {"classifier": {"kind": "ordinary", "name": self.clean.name}}
