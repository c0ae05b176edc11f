"""The default settings that a denoiser, a classifier, an aim or a job brings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from driftguide.diffusion.schedule import Schedule
from driftguide.sampling.registry import SAMPLERS, Sampler
from driftguide.sampling.settings import Settings

Quality = Literal["fast", "balanced", "best"]
Recommendations = dict[str, dict[str, Any]]
"""Settings for each sampler by its name, as a file stores them."""
Qualities = dict[Quality, dict[str, Any]]
"""A preset of the default sampler for each quality, as a file stores them."""


@dataclass(frozen=True)
class Defaults:
    origin: str
    """The name under which `inspect` lists these defaults."""
    common: Settings = field(default_factory=Settings)
    """The settings for every sampler."""
    by_sampler: Mapping[str, Settings] = field(default_factory=dict)
    sampler: str | None = None
    presets: Mapping[Quality, Settings] = field(default_factory=dict)
    suits_presets: bool = True
    """Whether the model's presets hold. They are made for sampling from noise with a smooth guide."""

    @classmethod
    def read(
        cls,
        origin: str,
        recommended: Recommendations,
        qualities: Qualities | None = None,
        sampler: str | None = None,
    ) -> Self:
        """The defaults that a model's file stores."""
        by_sampler = {name: Settings.read(values, origin) for name, values in recommended.items()}
        presets = {name: Settings.read(values, origin) for name, values in (qualities or {}).items()}
        return cls(origin, by_sampler=by_sampler, sampler=sampler, presets=presets)

    def is_tuned(self, schedule: Schedule) -> bool:
        """Whether the presets skip a part of the schedule, which only a measurement on the model allows."""
        return any(preset.span != (0, len(schedule) - 1) for preset in self.presets.values())

    def settings(self, sampler: Sampler) -> Settings:
        """The settings for that sampler, or else for the one that it is like."""
        own = self.by_sampler.get(sampler.name) or self.by_sampler.get(sampler.like or "") or Settings()
        return self.common.updated(own)


def for_every_sampler(**settings: Any) -> Recommendations:
    return {name: dict(settings) for name in SAMPLERS}


CLEAN_GUIDE_DEFAULTS = Defaults(
    "a guide that never saw noise",
    by_sampler=dict.fromkeys(("dpmpp-sde", "dpmpp", "ddim"), Settings(steps=24, scale=60, cap=0.35)),
    suits_presets=False,
)
