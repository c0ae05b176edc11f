"""The sampling settings that a newly trained denoiser or classifier starts with."""

from typing import Any

import torch
from torch import nn

from driftguide.backbones.backbone import Backbone
from driftguide.backbones.network import NetworkBackbone
from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.generation.presets import whole_presets
from driftguide.kinds.kind import Kind
from driftguide.sampling.defaults import Defaults, Recommendations
from driftguide.sampling.few_steps import few_steps, timestep_at
from driftguide.sampling.registry import DEFAULT_SAMPLER, SAMPLERS
from driftguide.sampling.settings import Settings

_HEAD_CALLS = 9
_NEARLY_NOISE = -6.5
_MIN_STEPS_OF_OTHER_SAMPLERS = 20


def with_presets(spec: DenoiserSpec, kind: Kind, *, clip: bool, has_rare_class: bool = False) -> DenoiserSpec:
    """A new denoiser's description with three whole presets. It keeps those that it has from a base model."""
    fixed: dict[str, Any] = {} if clip else {"clip": False}
    if has_rare_class:
        # Without its label the network draws the common classes, and a push away from those overshoots.
        fixed["cfg_scale"] = 1.0
    recommended: Recommendations = {
        name: {"steps": max(sampler.defaults["steps"], _MIN_STEPS_OF_OTHER_SAMPLERS), **fixed}
        for name, sampler in SAMPLERS.items()
    }
    recommended[DEFAULT_SAMPLER] = fixed
    usual = Settings() if spec.qualities else kind.sampling
    backbone = NetworkBackbone(nn.Identity(), spec, torch.device("cpu"), "The model")
    presets = whole_presets(backbone, Defaults("training", usual.changed(**fixed)))
    for quality, preset in presets.items():
        # It takes effect once the run has a snapshot.
        preset["snapshot_guidance"] = spec.qualities.get(quality, {}).get("snapshot_guidance", 1.0)
    return spec.model_copy(update={"recommended": recommended, "qualities": presets})


def student_recommendations() -> Recommendations:
    """A distilled classifier's settings. Its directions come from samples, which are more alike than data."""
    return {DEFAULT_SAMPLER: {"directions": 0.45}}


def feature_head_recommendations(backbone: Backbone, *, has_directions: bool) -> Recommendations:
    """A feature head's settings.

    A gradient through the U-Net is rough, so it needs the cap, and more steps unless directions help. It also
    costs as much as the denoiser, so it stops once the noise is too faint to change the class.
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
