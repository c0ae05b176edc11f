"""A set of default settings, as a model, a classifier, an aim or a job brings it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from driftguide.sampling.registry import SAMPLERS, Sampler

Recommendations = dict[str, dict[str, Any]]
"""Settings for each sampler, by its name."""
Quality = Literal["fast", "balanced", "best"]
Qualities = dict[Quality, dict[str, Any]]
"""Settings of the default sampler that were measured on one model."""


@dataclass(frozen=True)
class Defaults:
    origin: str
    """What `inspect` calls it."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """For every sampler. They may name the `sampler` itself."""
    recommended: Recommendations = field(default_factory=dict)
    qualities: Qualities = field(default_factory=dict)
    """They take the place of the model's own."""
    ignores_qualities: bool = False
    """Qualities are measured from noise, with a classifier that reads the noisy pixels."""

    def settings(self, sampler: Sampler) -> dict[str, Any]:
        borrowed = self.recommended.get(sampler.like or "", {})
        return {**self.values, **self.recommended.get(sampler.name, borrowed)}


def for_every_sampler(**settings: Any) -> Recommendations:
    return {name: dict(settings) for name in SAMPLERS}


CLEAN_GUIDE_DEFAULTS = Defaults(
    "a guide that never saw noise",
    recommended={name: {"steps": 24, "scale": 60.0, "cap": 0.35} for name in ("dpmpp-sde", "dpmpp", "ddim")},
    ignores_qualities=True,
)
