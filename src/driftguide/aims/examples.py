"""The aims that steer by directions: those of the option `like`, and those stored with a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from driftguide.aims.aim import Effect
from driftguide.aims.directions import Directions
from driftguide.aims.steering import RequestedAim, Steering
from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.spectrum import Spectrum
from driftguide.results import Manifest
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.few_steps import timestep_at
from driftguide.sampling.registry import DEFAULT_SAMPLER
from driftguide.sampling.settings import Settings
from driftguide.support.tensors import digest

_EXAMPLE_WEIGHT = 1.3
_AUTOGUIDANCE = 0.4
# At 32 pixels, a class's Gaussian holds down to this log(α²/σ²).
_START_LOG_SNR = -2.5


@dataclass(frozen=True)
class _DirectionAim(RequestedAim):
    directions: Directions | None

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        assert self.directions is not None
        return self.directions.bind(backbone, indices)

    @property
    def settings_used(self) -> set[str]:
        return {"directions"} if self.directions else set()

    @property
    def acts(self) -> bool:
        return bool(self.directions and self.directions.weight)

    @property
    def spectrum(self) -> Spectrum | None:
        return self.directions.spectrum if self.directions else None

    def manifest(self) -> Manifest:
        if not self.directions:
            return {}
        settings = {"directions": self.directions.weight}
        return {"settings": settings, "directions_digest": digest(self.directions.profiles)}


class ClassDirections(_DirectionAim):
    """The directions that a classifier stores for its classes."""

    @classmethod
    def defaults(cls, steering: Steering) -> Defaults | None:
        # A shift of the whole image's features would change more of real data than the class needs.
        return None if steering.from_noise else Defaults("an edit", Settings(directions=0))

    @classmethod
    def build(cls, steering: Steering, settings: Settings) -> Self | None:
        classifier = steering.classifier
        if steering.examples or not (classifier and classifier.profiles and classifier.spectrum):
            return None
        labels = steering.labels
        # With no cap, a sampler is the published algorithm. At scale 0 it is unguided.
        is_wanted = settings.cap or "directions" in steering.user_settings.named
        weight = settings.directions if settings.scale and is_wanted else 0.0
        return cls(Directions(classifier.profiles, classifier.spectrum, labels, weight)) if labels else None


@dataclass(frozen=True)
class ExampleDirections(_DirectionAim):
    """The directions of the user's examples."""

    sources: list[str]

    @classmethod
    def defaults(cls, steering: Steering) -> Defaults | None:
        user = steering.user_settings
        is_off = not steering.guidance or any(map(user.is_off, user.named & {"scale", "directions"}))
        if not steering.examples or is_off:
            return None
        origin = "steering by examples"
        settings = Settings(directions=_EXAMPLE_WEIGHT)
        if not steering.from_noise:
            return Defaults(origin, settings)
        backbone = steering.backbone
        if not backbone.tuned_presets:
            # Starting where the examples' Gaussian still holds lets it decide the coarse layout.
            top = timestep_at(_START_LOG_SNR, backbone.schedule, backbone.shape)
            settings = settings.changed(span=(0, top))
        return Defaults(origin, settings, {DEFAULT_SAMPLER: Settings(autoguidance=_AUTOGUIDANCE)})

    @classmethod
    def build(cls, steering: Steering, settings: Settings) -> Self | None:
        examples = steering.examples
        if examples is None:
            return None
        if not (settings.scale and settings.directions):
            return cls(None, examples.sources)
        found = examples.directions(steering.baseline, steering.classes, settings.directions, steering.seed)
        return cls(found, examples.sources)

    def manifest(self) -> Manifest:
        return {**super().manifest(), "like": self.sources}
