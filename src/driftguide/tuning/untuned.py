"""The sampling settings that a newly trained denoiser or classifier starts with."""

from typing import Any

from driftguide.backbones.backbone import Backbone
from driftguide.sampling.defaults import Recommendations, for_every_sampler
from driftguide.sampling.few_steps import few_steps, timestep_at
from driftguide.sampling.registry import DEFAULT_SAMPLER, SAMPLERS

_HEAD_CALLS = 9
_NEARLY_NOISE = -6.5
SAMPLING_STEPS = 20
"""The fewest steps that a model trained here recommends for the other samplers."""
_WITH_A_SPECTRUM: dict[str, Any] = {"steps": 12, "autoguidance": 0.25}


def series_guidance() -> Recommendations:
    return for_every_sampler(scale=2.0, cap=0.0)


def denoiser_recommendations(*, clip: bool, has_qualities: bool, is_series: bool) -> Recommendations:
    unclipped = {} if clip else {"clip": False}
    recommended = {
        name: {"steps": max(kind.defaults["steps"], SAMPLING_STEPS), **unclipped}
        for name, kind in SAMPLERS.items()
    }
    # These would override a quality.
    usual = {} if has_qualities else {"steps": SAMPLING_STEPS} if is_series else _WITH_A_SPECTRUM
    return recommended | {DEFAULT_SAMPLER: {**usual, **unclipped}}


def student_recommendations() -> Recommendations:
    """A student's directions come from the model's own samples, which are more alike than real images."""
    return {DEFAULT_SAMPLER: {"directions": 0.45}}


def feature_head_recommendations(backbone: Backbone, *, has_directions: bool) -> Recommendations:
    """A gradient through the U-Net is rough, so it needs the cap, and more steps unless directions help.

    It also costs as much as the denoiser, so it stops once the noise is too faint to change the class.
    """
    schedule = backbone.schedule

    recommended: Recommendations = {
        name: {
            "steps": max(kind.defaults["steps"], 24),
            "scale": 60.0,
            "cap": 0.35,
            "interval": schedule.noisier_than(0.97),
        }
        for name, kind in SAMPLERS.items()
        if not kind.needs_guide
    }
    if has_directions:
        settings = few_steps(_HEAD_CALLS, schedule, backbone.shape)
        # How low sampling can start depends on the images, so only a measurement lowers it.
        high = [settings["span"][0], timestep_at(_NEARLY_NOISE, schedule, backbone.shape)]
        best = backbone.tuned_presets.get("best")
        settings["span"] = list(best.span) if best and "span" in best.named else high
        strength = {"scale": 60.0, "directions": 0.85, "interval": schedule.noisier_than(0.88)}
        recommended[DEFAULT_SAMPLER] = settings | strength
    return recommended
