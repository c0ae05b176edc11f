"""The kinds of classifier behind one interface: those that saw noise, and one that never did."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

from torch import Tensor, nn

from driftguide.acceleration.choice import allows_bfloat16, autocast_like
from driftguide.acceleration.tuned_classifier import in_bfloat16
from driftguide.backbones.backbone import Backbone
from driftguide.backbones.network import UNetBackbone
from driftguide.diffusion.spectrum import Spectrum
from driftguide.guidance.clean import CleanClassifier, CleanGuide
from driftguide.guidance.guides import Classifier, Goal, Guide
from driftguide.networks.classifier import ConvClassifier
from driftguide.networks.feature_head import FeatureClassifier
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
    exclusive: bool = True
    """Whether every image has exactly one of the classes."""
    max_batch: ClassVar[int | None] = None

    @abstractmethod
    def guides(self, backbone: Backbone, running: Running) -> Callable[[Goal], Guide | CleanGuide]:
        """For one run: from a goal to its log-probability."""


@dataclass
class NoiseAwareClassifier(GuidingClassifier):
    classes: Sequence[str]
    defaults: Defaults
    noise_aware: nn.Module
    profiles: Tensors | None = None
    spectrum: Spectrum | None = None

    def guides(self, backbone: Backbone, running: Running) -> Callable[[Goal], Guide]:
        classifier = self._fastest(backbone, running.precision)
        return lambda goal: lambda x, level: goal(classifier(x, level))

    def _fastest(self, backbone: Backbone, precision: str) -> Classifier:
        network = self.noise_aware
        if isinstance(network, FeatureClassifier):
            assert isinstance(backbone, UNetBackbone)
            return backbone.tuned(precision).classifier(network.head)
        lossy = backbone.device.type == "cpu" and allows_bfloat16(
            backbone.precision(precision), backbone.device
        )
        return in_bfloat16(network) if lossy and isinstance(network, ConvClassifier) else network


class OrdinaryClassifier(GuidingClassifier):
    # For its backward pass, a ResNet-50 keeps 86 MB an image, however small the model's images are.
    max_batch = 16
    defaults = CLEAN_GUIDE_DEFAULTS
    training_folder = None

    def __init__(self, clean: CleanClassifier) -> None:
        self.clean = clean
        self.classes = clean.classes
        self.exclusive = not clean.uses_sigmoid

    def guides(self, backbone: Backbone, running: Running) -> Callable[[Goal], CleanGuide]:
        precision = backbone.precision(running.precision)

        def score(goal: Goal, x0: Tensor) -> Tensor:
            with autocast_like(precision, x0.device):
                return self.clean.score(x0, goal)

        return lambda goal: CleanGuide(partial(score, goal), running.through_denoiser)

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
