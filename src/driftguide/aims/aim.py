"""The type of an aim, and the simplest ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.prediction import Denoiser
from driftguide.diffusion.schedule import Level
from driftguide.diffusion.spectrum import GaussianImages
from driftguide.guidance.compose import Guidance, Guides
from driftguide.guidance.measurement import Operator, conditioned
from driftguide.results import Json
from driftguide.sampling.editing import inpainting, projected, restrained
from driftguide.support.tensors import Tensors


@dataclass(frozen=True)
class Effect:
    """What an aim does to each step of one batch."""

    guide: Guides | Guidance | None = None
    """Scores to climb. Guides share the run's scale and cap. A `Guidance` has its own."""
    labels: Sequence[int] | None = None
    """One for each row, given to a conditional network."""
    prompts: tuple[str, str] | None = None
    """For a network that reads text: what to steer towards, and what away from."""
    shifts: Tensors | None = None
    """Added inside a U-Net, to the outputs of the stages that they name."""
    prior: GaussianImages | None = None
    """Takes the place of the model's own Gaussian, at the start and in sketch steps."""
    project: Callable[[Denoiser], Denoiser] | None = None
    """Changes the guided prediction, as by holding known pixels in place."""
    guidances: Sequence[Guidance] = ()
    """More scores, each with a strength of its own."""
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
class Prompting(Aim):
    prompt: str
    negative: str

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        return Effect(prompts=(self.prompt, self.negative))


@dataclass(frozen=True)
class Inpainting(Aim):
    """Keep one batch's `known` states where `mask` is False, or in part where it is below 1."""

    known: Tensor
    mask: Tensor

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        return Effect(project=partial(inpainting, known=self.known, mask=self.mask))


@dataclass(frozen=True)
class Restraint(Aim):
    """Multiply one batch's guidance by `weights`, after its cap."""

    weights: Tensor | float
    cap: float = 0.0
    """As the run's cap, but for each value alone. A gradient in a few places would slip under the other."""

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        return Effect(project=partial(restrained, **vars(self)))


@dataclass(frozen=True)
class Measurement(Aim):
    """Agree with one batch's measurements, within the `deviations` of their noise."""

    operator: Operator
    measured: Tensor
    deviations: Tensor

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        codec = backbone.codec

        def agree(x0: Tensor, level: Level) -> Tensor:
            images = codec.decode(x0)
            agreeing = conditioned(images, level, **vars(self))
            # Only the correction is taken from the encoder, and not its own error.
            return codec.encode(agreeing) + (0 if codec.is_exact else x0 - codec.encode(images))

        return Effect(project=partial(projected, projection=agree))
