"""Trials: the same samples, made again and again with other settings. All tuning is built on them."""

from dataclasses import dataclass, replace

from driftguide.aims.classifiers import GuidingClassifier
from driftguide.backbones.backbone import Backbone
from driftguide.generation.planning import SampleOrder
from driftguide.generation.presets import Choices, resolve
from driftguide.generation.request import SampleRequest
from driftguide.generation.runner import Run
from driftguide.generation.samples import Samples
from driftguide.sampling.settings import Settings
from driftguide.support.world import World


@dataclass(frozen=True)
class Trials:
    backbone: Backbone
    classifier: GuidingClassifier | None
    request: SampleRequest
    """What every trial asks for. A trial's changes come on top of its settings."""

    def settings(self, changes: Settings | None = None) -> Settings:
        """Every setting of a trial with those changes."""
        defaults = self.classifier.defaults if self.classifier else None
        return resolve(self.backbone, defaults, self._choices(changes or Settings())).settings

    def run(self, changes: Settings, noise: int = 0) -> Run:
        """The checked run of one trial. Trials with the same `noise` start from the same noise."""
        seed = (self.request.seed + noise) % 2**64
        request = replace(self.request, choices=self._choices(changes), seed=seed)
        return Run(SampleOrder(request, self.backbone, self.classifier))

    def samples(self, changes: Settings, noise: int = 0) -> Samples:
        return self.run(changes, noise).collect(World())

    def with_settings(self, changes: Settings) -> "Trials":
        """The trials that all have those changes."""
        return replace(self, request=replace(self.request, choices=self._choices(changes)))

    def _choices(self, changes: Settings) -> Choices:
        choices = self.request.choices
        return replace(choices, settings=choices.settings.updated(changes))


def idle_settings(backbone: Backbone, classifier: GuidingClassifier | None) -> set[str]:
    """The settings that can have no effect, as the model lacks a part that they need."""
    parts = {"directions": classifier and classifier.profiles, "snapshot_guidance": backbone.snapshot}
    return {name for name, part in parts.items() if not part}
