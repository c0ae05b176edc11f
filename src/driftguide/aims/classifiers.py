"""The two kinds of classifier, behind one interface: one that saw noise, and one that never did."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

from torch import nn

from driftguide.backbones.backbone import Backbone
from driftguide.guidance.clean import CleanClassifier, CleanGuide
from driftguide.guidance.guides import Goal, Guide
from driftguide.results import Facts
from driftguide.sampling.defaults import CLEAN_GUIDE_DEFAULTS, Defaults
from driftguide.support.tensors import Tensors


class GuidingClassifier(ABC):
    classes: Sequence[str]
    defaults: Defaults
    noise_aware: nn.Module | None = None
    """(x_t, level) -> logits, if it is of that kind."""
    profiles: Tensors | None = None
    """For `Directions`, if it has them for this very denoiser."""
    exclusive: bool = True
    """Whether every image has exactly one of the classes."""
    max_batch: ClassVar[int | None] = None

    @abstractmethod
    def guide(self, goal: Goal, *, through_denoiser: bool) -> Guide | CleanGuide:
        """The log-probability of the goal."""


@dataclass
class NoiseAwareClassifier(GuidingClassifier):
    classes: Sequence[str]
    defaults: Defaults
    noise_aware: nn.Module
    profiles: Tensors | None = None

    def guide(self, goal: Goal, *, through_denoiser: bool) -> Guide:
        return lambda x, level: goal(self.noise_aware(x, level))


class OrdinaryClassifier(GuidingClassifier):
    # For its backward pass, a ResNet-50 keeps 86 MB an image, however small the model's images are.
    max_batch = 16
    defaults = CLEAN_GUIDE_DEFAULTS
    training_folder = None

    def __init__(self, clean: CleanClassifier) -> None:
        self.clean = clean
        self.classes = clean.classes
        self.exclusive = not clean.uses_sigmoid

    def guide(self, goal: Goal, *, through_denoiser: bool) -> CleanGuide:
        return CleanGuide(partial(self.clean.score, goal=goal), through_denoiser)

    def fitted_to(self, backbone: Backbone) -> Self:
        self.clean.prepare(backbone.device)
        return self

    @property
    def digest(self) -> str | None:
        return self.clean.digest

    def facts(self) -> Facts:
        return {"classifier": {"kind": "ordinary", "name": self.clean.name}}
