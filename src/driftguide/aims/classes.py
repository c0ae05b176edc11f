"""Steering towards classes: by a classifier's gradient, and by the label of a conditional network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from driftguide.aims.aim import Aim, Effect
from driftguide.aims.classifiers import GuidingClassifier
from driftguide.backbones.backbone import Backbone
from driftguide.guidance.clean import CleanGuide
from driftguide.guidance.guides import Goal, Guide
from driftguide.support.errors import InputError
from driftguide.support.names import find_name

T = TypeVar("T")


def take_turns(items: Sequence[T], indices: Sequence[int]) -> list[T]:
    """The item of each image, or nothing if there are no items."""
    return [items[index % len(items)] for index in indices] if items else []


@dataclass(frozen=True)
class ClassifierAim(Aim):
    """Classifier guidance. `labels` take turns over the images. `blend` and `avoid` hold for all."""

    classifier: GuidingClassifier
    labels: Sequence[int]
    blend: Mapping[int, float]
    avoid: Sequence[int]
    guide_to: Callable[[Goal], Guide | CleanGuide]
    """The classifier's `guides`."""

    def __post_init__(self) -> None:
        if both := [label for label in self.avoid if label in self.labels or label in self.blend]:
            name = self.classifier.classes[both[0]]
            raise InputError(f"'{name}' is both asked for and avoided. Drop one of the two.")
        if len(self.avoid) == len(self.classifier.classes) and self.classifier.exclusive:
            raise InputError("Every class is avoided, which leaves nothing. Avoid fewer.")

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        labels = take_turns(self.labels, indices)
        goal = Goal(labels or None, self.blend, self.avoid)
        guide = self.guide_to(goal)
        return Effect(guide, key=tuple(labels) if self.classifier.noise_aware else None)


@dataclass(frozen=True)
class Conditioning(Aim):
    """Gives a conditional network the label of each image. A name that it does not know is "no class"."""

    names: Sequence[str | None]

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        found = [None if name is None else find_name(name, backbone.classes) for name in self.names]
        labels = take_turns([len(backbone.classes) if label is None else label for label in found], indices)
        return Effect(labels=labels, key=tuple(labels))
