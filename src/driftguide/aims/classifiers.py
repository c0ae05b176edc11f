"""The kinds of classifier behind one interface: those that saw noise, and one that never did."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from torch import Tensor, nn

from driftguide.acceleration.choice import autocast_like
from driftguide.backbones.backbone import Backbone
from driftguide.backbones.network import UNetBackbone
from driftguide.diffusion.spectrum import Spectrum
from driftguide.guidance.clean import CleanClassifier, CleanGuide
from driftguide.guidance.guides import Goal, Guide
from driftguide.networks.feature_head import FeatureClassifier
from driftguide.results import Facts
from driftguide.sampling.defaults import CLEAN_GUIDE_DEFAULTS, Defaults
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
    exclusive: bool = True
    """Whether every image has exactly one of the classes."""
    max_batch: ClassVar[int | None] = None

    @abstractmethod
    def guide(self, goal: Goal, backbone: Backbone, running: Running) -> Guide | CleanGuide:
        """The log-probability of the goal."""


@dataclass
class NoiseAwareClassifier(GuidingClassifier):
    classes: Sequence[str]
    defaults: Defaults
    noise_aware: nn.Module
    profiles: Tensors | None = None
    spectrum: Spectrum | None = None

    def guide(self, goal: Goal, backbone: Backbone, running: Running) -> Guide:
        return lambda x, level: goal(self.noise_aware(x, level))


class FeatureHeadClassifier(NoiseAwareClassifier):
    """It reads the fast copy of the denoiser's network, and only as far as it needs."""

    noise_aware: FeatureClassifier

    def guide(self, goal: Goal, backbone: Backbone, running: Running) -> Guide:
        assert isinstance(backbone, UNetBackbone)
        classifier = backbone.tuned(running.precision).classifier(self.noise_aware.head)
        return lambda x, level: goal(classifier(x, level))


class OrdinaryClassifier(GuidingClassifier):
    # For its backward pass, a ResNet-50 keeps 86 MB an image, however small the model's images are.
    max_batch = 16
    defaults = CLEAN_GUIDE_DEFAULTS
    training_folder = None

    def __init__(self, clean: CleanClassifier) -> None:
        self.clean = clean
        self.classes = clean.classes
        self.exclusive = not clean.uses_sigmoid

    def guide(self, goal: Goal, backbone: Backbone, running: Running) -> CleanGuide:
        precision = backbone.precision(running.precision)

        def score(x0: Tensor) -> Tensor:
            with autocast_like(precision, x0.device):
                return self.clean.score(x0, goal)

        return CleanGuide(score, running.through_denoiser)

    def fitted_to(self, backbone: Backbone) -> Self:
        self.clean.prepare(backbone.device)
        return self

    @property
    def digest(self) -> str | None:
        return self.clean.digest

    def facts(self) -> Facts:
        return {"classifier": {"kind": "ordinary", "name": self.clean.name}}
