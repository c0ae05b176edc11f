"""The aims that a network takes as its own input: a class label, or a prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from driftguide.aims.aim import Effect, take_turns
from driftguide.aims.steering import RequestedAim, Steering
from driftguide.backbones.backbone import Backbone
from driftguide.backbones.pipeline import PipelineBackbone
from driftguide.results import Manifest
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.settings import Settings
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, listing


@dataclass(frozen=True)
class Conditioning(RequestedAim):
    """Gives a conditional network the label of each image. A name that it does not know is "no class"."""

    names: Sequence[str | None]
    can_drop_labels: bool = True

    @classmethod
    def build(cls, steering: Steering, settings: Settings) -> Self | None:
        backbone = steering.backbone
        if backbone.needs_labels:
            cls._check_labels(steering, settings)
        if not (steering.classes and backbone.classes):
            return None
        return cls(steering.classes, can_drop_labels=not backbone.needs_labels)

    @staticmethod
    def _check_labels(steering: Steering, settings: Settings) -> None:
        backbone = steering.backbone
        if settings.cfg_scale != 1:
            raise InputError("This model never learned to do without a label, so `cfg_scale` must be 1.")
        labels = [find_name(name, backbone.classes) for name in steering.classes]
        if steering.from_noise and (not labels or None in labels):
            raise InputError(
                f"{backbone.name} was trained with a label on every image, so `classes` must name one of its "
                f"own: {listing(backbone.classes, 10)}."
            )

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        found = [None if name is None else find_name(name, backbone.classes) for name in self.names]
        labels = take_turns([len(backbone.classes) if label is None else label for label in found], indices)
        return Effect(labels=labels, key=tuple(labels))

    @property
    def settings_used(self) -> set[str]:
        return {"cfg_scale"} if self.can_drop_labels else set()


@dataclass(frozen=True)
class Prompting(RequestedAim):
    prompt: str
    negative_prompt: str

    @classmethod
    def defaults(cls, steering: Steering) -> Defaults | None:
        """The span that a pipeline's scheduler gives to the user's number of steps."""
        user = steering.user_settings
        backbone = steering.backbone
        if not (isinstance(backbone, PipelineBackbone) and steering.from_noise and "steps" in user.named):
            return None
        span = backbone.span(user.steps)
        return Defaults("the pipeline", Settings(span=span)) if span else None

    @classmethod
    def build(cls, steering: Steering, settings: Settings) -> Self | None:
        goals = steering.goals
        if not (goals.prompt or goals.negative_prompt):
            return None
        if not steering.backbone.takes_prompts:
            name = steering.backbone.name
            option = "prompt" if goals.prompt else "negative_prompt"
            raise InputError(f"{name} reads no text. Drop `{option}`, or use a Stable Diffusion pipeline.")
        return cls(goals.prompt, goals.negative_prompt)

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        return Effect(prompts=(self.prompt, self.negative_prompt))

    @property
    def settings_used(self) -> set[str]:
        return {"cfg_scale"}

    def manifest(self) -> Manifest:
        manifest: Manifest = {}
        if self.prompt:
            manifest["prompt"] = self.prompt
        if self.negative_prompt:
            manifest["negative_prompt"] = self.negative_prompt
        return manifest
