"""What a user asks to steer towards, and the type of the aims that are built from that."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from driftguide import options
from driftguide.aims.aim import Aim
from driftguide.aims.baseline import Baseline
from driftguide.aims.class_names import Blend, find_classes
from driftguide.aims.classifiers import GuidingClassifier
from driftguide.aims.example_sets import ExampleSets
from driftguide.aims.target_names import Turns, find_labels, find_targets
from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.spectrum import Spectrum
from driftguide.guidance.compose import Guides
from driftguide.kinds.kind import Input
from driftguide.results import Manifest
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.settings import Settings
from driftguide.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Goals:
    """The options that say what to steer towards, as the user gave them."""

    classes: options.ClassNames = None
    targets: Mapping[str, Any] | Sequence[str] = ()
    blend: Blend = None
    avoid: options.ClassNames = None
    like: Input | Sequence[Input] | None = None
    prompt: str = ""
    negative_prompt: str = ""
    guide: Guides | None = None
    aims: Sequence[Aim] = ()

    @property
    def is_given(self) -> bool:
        has_objects = self.like is not None or self.guide is not None
        has_names = any(names not in (None, [], ()) for names in (self.classes, self.avoid))
        return has_objects or has_names or any([self.targets, self.blend, self.prompt, self.aims])


@dataclass(frozen=True, kw_only=True)
class Steering:
    """A user's goals, matched with the model that is to meet them."""

    goals: Goals
    backbone: Backbone
    classifier: GuidingClassifier | None
    examples: ExampleSets | None
    baseline: Baseline
    user_settings: Settings
    guidance: float
    """The user's factor on every strength."""
    seed: int
    precision: str
    from_noise: bool
    """Whether sampling starts from noise, and not from real data."""
    known_classes: Sequence[str]
    labels: list[int]
    """The places in `known_classes` of the classes that take turns over the results."""
    targets: Turns
    """The values that are asked of the classifier's attributes, without `classes`."""

    @property
    def classes(self) -> list[str]:
        return [self.known_classes[label] for label in self.labels]

    @property
    def classifier_labels(self) -> list[int]:
        """The `labels` that the classifier steers to. Labelled examples take them over."""
        by_examples = self.examples and self.examples.classes
        return self.labels if self.classifier and not by_examples else []

    @property
    def is_judged(self) -> bool:
        """Whether the classifier can tell if an item meets all the goals. No item has met a blend."""
        goals = self.goals
        has_others = self.examples or goals.guide is not None or goals.aims or goals.prompt or goals.blend
        return self.asks_classifier and not has_others

    @property
    def asks_classifier(self) -> bool:
        return bool(self.classifier_labels or self.targets or self.goals.blend or self.goals.avoid)


def match_classes(
    goals: Goals, backbone: Backbone, classifier: GuidingClassifier | None, examples: ExampleSets | None
) -> tuple[Sequence[str], list[int], Turns]:
    """The known classes, the labels that take turns over the results, and the other attributes' targets."""
    asked, targets = _classes_and_targets(goals, backbone, classifier)
    if examples and examples.classes:
        return examples.classes, find_classes(asked or "all", examples.classes), targets
    if classifier and asked:
        attribute = classifier.class_attribute()
        return attribute.classes or [], find_labels(asked, attribute), targets
    known = list((classifier or backbone).classes)
    if not classifier and (goals.blend or goals.avoid or (asked and not known)):
        raise InputError(
            f"{backbone.name} has no classifier, so it cannot steer by class. Give `classifier` or "
            "labelled examples as `like`, or make one with `driftguide train-classifier`."
        )
    return known, find_classes(asked, known), targets


def _classes_and_targets(
    goals: Goals, backbone: Backbone, classifier: GuidingClassifier | None
) -> tuple[list[str | int], Turns]:
    """The classes as the user names them, whether in `classes` or in `targets`, and the other targets."""
    asked = [goals.classes] if isinstance(goals.classes, str | int) else list(goals.classes or ())
    if not goals.targets:
        return asked, {}
    if classifier is None:
        raise InputError(
            f"{backbone.name} has no classifier for `targets`. Make one with `driftguide train-classifier`."
        )
    targets = find_targets(goals.targets, classifier.attributes)
    name = classifier.attributes[0].name
    if name in targets and asked:
        raise InputError(f"`classes` and `targets` both name the {name}. Drop one.")
    if name in targets and classifier.classes:
        return targets.pop(name), targets
    return asked, targets


class RequestedAim(Aim):
    """An aim that builds itself from a user's goals, checks itself and describes itself."""

    @classmethod
    def defaults(cls, steering: Steering) -> Defaults | None:
        """The settings that suit this aim, if it is asked for."""
        return None

    @classmethod
    @abstractmethod
    def build(cls, steering: Steering, settings: Settings) -> Self | None:
        """The aim, or None if it is not asked for. A request that it cannot meet is refused."""

    @property
    @abstractmethod
    def settings_used(self) -> set[str]:
        """The settings through which the aim acts. A setting that no aim uses is refused."""

    @property
    def acts(self) -> bool:
        return True

    @property
    def spectrum(self) -> Spectrum | None:
        """The spectrum of the model's images, if the aim has measured it."""
        return None

    def manifest(self) -> Manifest:
        return {}
