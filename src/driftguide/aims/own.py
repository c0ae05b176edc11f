"""The options `guide` and `aims`, which bring the user's own code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from driftguide.aims.aim import Aim, Effect, combined
from driftguide.aims.steering import RequestedAim, Steering
from driftguide.backbones.backbone import Backbone
from driftguide.guidance.compose import Guidance, cap_factor
from driftguide.results import Manifest
from driftguide.sampling.defaults import CLEAN_GUIDE_DEFAULTS, Defaults
from driftguide.sampling.settings import Settings
from driftguide.support.errors import InputError


@dataclass(frozen=True)
class OwnAims(RequestedAim):
    steering: Steering

    @classmethod
    def defaults(cls, steering: Steering) -> Defaults | None:
        aim = cls.build(steering, Settings())
        if aim is None:
            return None
        guidances = aim._first_effect.all_guidances(Guidance([]))
        return CLEAN_GUIDE_DEFAULTS if any(one.sees_clean_data for one in guidances) else None

    @classmethod
    def build(cls, steering: Steering, settings: Settings) -> Self | None:
        goals = steering.goals
        if not all(isinstance(aim, Aim) for aim in goals.aims):
            raise InputError("`aims` must be a list of `driftguide.Aim`. A plain function goes in `guide`.")
        return cls(steering) if goals.aims or goals.guide is not None else None

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        goals = self.steering.goals
        effect = combined([Effect(goals.guide), *(aim.bind(backbone, indices) for aim in goals.aims)])
        factor = self.steering.guidance
        guidances = [
            replace(one, scale=factor * one.scale, cap=cap_factor(factor) * one.cap)
            for one in effect.guidances
        ]
        return replace(effect, guidances=guidances)

    @cached_property
    def _first_effect(self) -> Effect:
        """The effect on image 0, used only to see what kinds of guide there are."""
        return self.bind(self.steering.backbone, [0])

    @property
    def settings_used(self) -> set[str]:
        effect = self._first_effect
        used = {"scale", "cap", "interval"} if effect.guide else set()
        if effect.guidances:
            used.add("guidance")
        if effect.labels or effect.prompts:
            used.add("cfg_scale")
        return used

    def manifest(self) -> Manifest:
        goals = self.steering.goals
        return {"own_guide": goals.guide is not None, "aims": [aim.describe() for aim in goals.aims]}
