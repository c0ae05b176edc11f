"""The aims that a network takes as its own input: a class label, or a prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from torch import Tensor

from driftguide.aims.aim import Effect, take_turns
from driftguide.aims.steering import RequestedAim, Steering
from driftguide.backbones.backbone import Backbone, Call
from driftguide.backbones.pipeline import PipelineBackbone
from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level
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
    weight: float | None = None
    """The prompt's weight against the negative one, if `cfg_scale` asks for the prompt alone."""
    precision: str = "auto"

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
        # As in diffusers, a scale below 1 means 1. It is the user's own, as `guidance` must still reach 0.
        user = steering.user_settings
        if "cfg_scale" in user.named and user.cfg_scale < 1 and steering.guidance:
            return cls(goals.prompt, goals.negative_prompt, steering.guidance, steering.precision)
        return cls(goals.prompt, goals.negative_prompt)

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        if self.weight is None:
            return Effect(prompts=(self.prompt, self.negative_prompt))
        alone = Effect(prompts=(self.prompt, self.prompt))
        if self.weight == 1:
            return alone
        negative = backbone.denoiser(Call(precision=self.precision, prompt=self.negative_prompt))
        return replace(alone, project=partial(_weighted, negative=negative, weight=self.weight))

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


def _weighted(prompted: Denoiser, negative: Denoiser, weight: float) -> Denoiser:
    """Classifier-free guidance of a denoiser that has its guides' gradients attached already."""

    def denoise(x: Tensor, level: Level) -> Prediction:
        prediction = prompted(x, level)
        if (level.alpha_bar == 1).all():
            return prediction
        return replace(prediction, x0=negative(x, level).x0.lerp(prediction.x0, weight))

    return denoise
