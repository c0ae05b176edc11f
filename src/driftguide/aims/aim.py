"""The type of an aim, and the aims that hold a walk to real data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeVar

from torch import Tensor

from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.prediction import Denoiser
from driftguide.diffusion.schedule import Level
from driftguide.diffusion.spectrum import GaussianImages
from driftguide.guidance.compose import Guidance, Guides, Weighted, weighted_guides
from driftguide.guidance.measurement import ITERATIONS, Operator, conditioned
from driftguide.results import Json
from driftguide.sampling.editing import inpainting, projected, restrained
from driftguide.support.tensors import Tensors

T = TypeVar("T")


@dataclass(frozen=True)
class Effect:
    """What an aim does to each step of one batch."""

    guide: Guides | Guidance | None = None
    """Scores to climb. Guides share the run's scale and cap. A `Guidance` has its own."""
    labels: Sequence[int] | None = None
    """A label for each row, for a conditional network."""
    prompts: tuple[str, str] | None = None
    """The text to steer towards and the text to steer away from, for a network that reads text."""
    shifts: Tensors | None = None
    """Maps to add inside a U-Net, to the outputs of the stages that they name."""
    prior: GaussianImages | None = None
    """The Gaussian to use in place of the model's own, at the start and in sketch steps."""
    project: Callable[[Denoiser], Denoiser] | None = None
    """A wrapper that changes the guided prediction, as by holding known pixels in place."""
    guidances: Sequence[Guidance] = ()
    """More scores, each with a strength of its own."""
    key: Hashable | None = None
    """Batches with equal keys can share a CUDA graph. Leave it None if the effect does work on the host."""

    def all_guidances(self, strength: Guidance) -> list[Guidance]:
        """The guidances of a combined effect. Its plain guides share the scale and cap of `strength`."""
        assert not isinstance(self.guide, Guidance)
        shared = [replace(strength, guide=self.guide)] if self.guide else []
        return [*shared, *self.guidances]


def combined(effects: Sequence[Effect]) -> Effect:
    """Several effects as one. Guides and shifts add up, and projections chain. Else the first holds."""
    guides: list[Weighted] = []
    guidances: list[Guidance] = []
    shifts: Tensors = {}
    for effect in effects:
        guidances += effect.guidances
        if isinstance(effect.guide, Guidance):
            guidances.append(effect.guide)
        elif effect.guide is not None:
            guides += weighted_guides(effect.guide)
        for stage, shift in (effect.shifts or {}).items():
            shifts[stage] = shifts[stage] + shift if stage in shifts else shift
    projections = [effect.project for effect in effects if effect.project]
    keys = tuple(effect.key for effect in effects)
    return Effect(
        guide=guides,
        labels=_first(effect.labels for effect in effects),
        prompts=_first(effect.prompts for effect in effects),
        shifts=shifts,
        prior=_first(effect.prior for effect in effects),
        project=partial(reduce, lambda denoiser, project: project(denoiser), projections),
        guidances=guidances,
        key=None if None in keys else keys,
    )


def _first(values: Iterable[T | None]) -> T | None:
    return next(filter(None, values), None)


def take_turns(items: Sequence[T], indices: Sequence[int]) -> list[T]:
    """The item whose turn it is at each of `indices`, or nothing if there are no items."""
    return [items[index % len(items)] for index in indices] if items else []


class Aim(ABC):
    """Something to steer towards: a class, a measurement, or a score of your own."""

    @abstractmethod
    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        """The aim's effect on a batch. `indices` holds the number of the image that each row belongs to."""

    def describe(self) -> Json:
        """The aim's entry in the manifest."""
        return {"aim": type(self).__name__}


@dataclass(frozen=True)
class Inpainting(Aim):
    """Keeps one batch's `known` states where `mask` is False, or in part where it is below 1."""

    known: Tensor
    mask: Tensor

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        return Effect(project=partial(inpainting, known=self.known, mask=self.mask))


@dataclass(frozen=True)
class Restraint(Aim):
    """Multiplies one batch's guidance by `weights`, after its cap."""

    weights: Tensor | float
    cap: float = 0.0
    """A cap on each value alone. A gradient in only a few places would slip under the cap on its RMS."""

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        return Effect(project=partial(restrained, weights=self.weights, cap=self.cap))


@dataclass(frozen=True)
class Measurement(Aim):
    """Makes one batch agree with its measurements, within the `deviations` of their noise."""

    operator: Operator
    measured: Tensor
    deviations: Tensor

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        codec = backbone.codec

        def agree(x0: Tensor, level: Level) -> Tensor:
            images = codec.decode(x0)
            corrected = codec.encode(self.project(images, level))
            # The encoder's own error must not count as part of the correction.
            return corrected if codec.is_exact else corrected + (x0 - codec.encode(images))

        return Effect(project=partial(projected, projection=agree))

    def project(self, images: Tensor, level: Level, iterations: int = ITERATIONS) -> Tensor:
        """The images that were predicted at `level`, conditioned on the measurements."""
        return conditioned(images, level, self.operator, self.measured, self.deviations, iterations)
