"""The type of an aim, and the simplest ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.prediction import Denoiser
from driftguide.diffusion.spectrum import GaussianImages
from driftguide.guidance.compose import Guidance, Guides
from driftguide.guidance.measurement import Operator, consistent
from driftguide.results import Json
from driftguide.sampling.editing import inpainting, restrained
from driftguide.support.tensors import Tensors


@dataclass(frozen=True)
class Effect:
    """What an aim does to each step of one batch."""

    guide: Guides | Guidance | None = None
    """Scores to climb. Guides share the run's scale and cap. A `Guidance` has its own."""
    labels: Sequence[int] | None = None
    """One for each row, given to a conditional network."""
    shifts: Tensors | None = None
    """Added inside a U-Net, to the outputs of the stages that they name."""
    prior: GaussianImages | None = None
    """Takes the place of the model's own Gaussian, at the start and in sketch steps."""
    project: Callable[[Denoiser], Denoiser] | None = None
    """Changes the guided prediction, as by holding known pixels in place."""
    key: Hashable | None = None
    """Set it if the effect does nothing on the host. Batches with equal keys can share a CUDA graph."""


class Aim(ABC):
    """Something to steer towards: a class, a measurement, or a score of your own."""

    @abstractmethod
    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        """`indices` holds, for each row of the batch, the number of the image that it belongs to."""

    def describe(self) -> Json:
        """For the manifest."""
        return {"aim": type(self).__name__}


@dataclass(frozen=True)
class OwnGuides(Aim):
    """Scores that are the same for every image."""

    guides: Guides

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        return Effect(self.guides)


@dataclass(frozen=True)
class Inpainting(Aim):
    """Keep one batch's `known` states where `mask` is False."""

    known: Tensor
    mask: Tensor

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        return Effect(project=partial(inpainting, known=self.known, mask=self.mask))


@dataclass(frozen=True)
class Restraint(Aim):
    """Multiply one batch's guidance by `weights`, after its cap."""

    weights: Tensor

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        return Effect(project=partial(restrained, weights=self.weights))


@dataclass(frozen=True)
class Measurement(Aim):
    """Agree with one batch's measurements, within the `deviations` of their noise."""

    operator: Operator
    measured: Tensor
    deviations: Tensor

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        return Effect(project=partial(consistent, **vars(self)))
