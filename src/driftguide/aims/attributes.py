"""Classifier guidance, towards classes and numbers alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from driftguide.aims.aim import Effect
from driftguide.aims.class_names import find_blend, find_classes
from driftguide.aims.classifiers import RunningClassifier
from driftguide.aims.steering import RequestedAim, Steering
from driftguide.aims.targets import ClassTarget, NumberTarget, Target, Verdict
from driftguide.backbones.backbone import Backbone
from driftguide.data.labels.attributes import output_slices
from driftguide.diffusion.schedule import Level
from driftguide.guidance.compose import Guidance
from driftguide.guidance.guides import number_score
from driftguide.results import Manifest
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.settings import Settings


@dataclass(frozen=True)
class AttributeAim(RequestedAim):
    """The options `classes`, `blend`, `avoid` and `targets`. One pass of the classifier serves them all."""

    steering: Steering
    settings: Settings
    classifier: RunningClassifier
    targets: Sequence[Target]

    @classmethod
    def defaults(cls, steering: Steering) -> Defaults | None:
        # A preset's interval ends once the class is settled, which is long before a number is.
        attributes = steering.classifier.attributes if steering.classifier else ()
        has_number = any(one.range and one.name in steering.targets for one in attributes)
        return Defaults("a number", Settings(interval=None)) if has_number else None

    @classmethod
    def build(cls, steering: Steering, settings: Settings) -> Self | None:
        if not (steering.classifier and steering.asks_classifier):
            return None
        running = steering.classifier.running(
            steering.backbone, steering.precision, settings.through_denoiser
        )
        return cls(steering, settings, running, targets_of(steering))

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        classes = [target for target in self.targets if isinstance(target, ClassTarget)]
        numbers = [target for target in self.targets if isinstance(target, NumberTarget)]
        scorers = [target.scorer(indices) for target in classes]
        guide = self.classifier.guide(lambda outputs: _total([score(outputs) for score in scorers]))
        if numbers:
            return Effect(guide if classes else None, guidances=[self._number_guidance(numbers, indices)])
        turns = tuple(index % max(1, len(target.labels)) for target in classes for index in indices)
        return Effect(guide, key=turns if self.classifier.is_noise_aware else None)

    def _number_guidance(self, targets: Sequence[NumberTarget], indices: Sequence[int]) -> Guidance:
        """A scale below 1 weakens the gradient, and one above 1 narrows the number's distribution."""
        scale = self.settings.scale
        wanted = [target.standardised(indices, self.steering.backbone.device) for target in targets]

        def guide(x: Tensor, level: Level) -> Tensor:
            outputs = self.classifier.outputs(x, level)
            scores = [
                number_score(outputs[:, target.outputs], values, x, level, max(1, scale))
                for target, values in zip(targets, wanted, strict=True)
            ]
            return _total(scores)

        return Guidance(guide, min(1, scale), self.settings.cap, self.settings.interval)

    def verdicts(self, images: Tensor, indices: Sequence[int]) -> list[Verdict]:
        """The classifier's verdict on clean images, for each of the targets."""
        outputs = self.classifier.clean_outputs(images).cpu()
        return [target.verdict(outputs, indices) for target in self.targets]

    @property
    def settings_used(self) -> set[str]:
        return {"scale", "cap", "interval"} | (
            set() if self.classifier.is_noise_aware else {"through_denoiser"}
        )

    def manifest(self) -> Manifest:
        steering = self.steering
        first = self.targets[0]
        manifest: Manifest = {}
        if isinstance(first, ClassTarget):
            names = first.attribute.classes or []
            manifest["blend"] = {names[label]: weight for label, weight in first.blend.items()}
            manifest["avoid"] = [names[label] for label in first.avoid]
        if steering.goals.targets:
            classes = {first.attribute.name: steering.classes} if steering.classifier_labels else {}
            manifest["target_turns"] = classes | steering.targets
        return manifest


def targets_of(steering: Steering) -> list[Target]:
    """The target of the class options comes first, and then those of `targets` in the classifier's order."""
    classifier = steering.classifier
    assert classifier is not None
    goals = steering.goals
    slices = output_slices(classifier.attributes)
    targets: list[Target] = []
    if steering.classifier_labels or goals.blend or goals.avoid:
        attribute = classifier.class_attribute()
        known = attribute.classes or []
        labels = steering.classifier_labels
        blend = find_blend(goals.blend, known)
        avoid = sorted(set(find_classes(goals.avoid, known)))
        targets.append(ClassTarget(attribute, slices[0], labels, blend, avoid, classifier.exclusive))
    for attribute, outputs in zip(classifier.attributes, slices, strict=True):
        values = steering.targets.get(attribute.name)
        if values and attribute.range:
            targets.append(NumberTarget(attribute, outputs, values, attribute.range))
        elif values and attribute.classes:
            targets.append(ClassTarget(attribute, outputs, list(map(attribute.classes.index, values))))
    return targets


def _total(scores: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(scores)).sum(0)
