"""What sampling, editing and the likelihood need of a generative network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from driftguide.backbones.codec import Codec
from driftguide.diffusion.prediction import Denoiser
from driftguide.diffusion.process import Variance
from driftguide.diffusion.schedule import Level, Schedule
from driftguide.diffusion.spectrum import Spectrum
from driftguide.plots.series import Bands
from driftguide.sampling.defaults import Defaults, Quality
from driftguide.sampling.settings import Settings
from driftguide.support.tensors import Tensors


class Call(NamedTuple):
    """How the network is to run on one batch."""

    labels: Sequence[int] | None = None
    """A label for each row."""
    precision: str | None = None
    """With None, it is exact and has every derivative."""
    differentiable: bool = False
    polish_below: int = 0
    """Below this timestep, a call reuses the deep features of the call before."""
    shifts: Tensors | None = None
    """Maps to add to the outputs of the stages that they name."""
    prompt: str = ""


class BoundRequest(NamedTuple):
    levels: int
    """How many values a stored pixel can take."""
    terms: int | None
    """The number of terms to draw for each image. None sums them all."""
    seed: int
    variance: Variance | None
    clip: bool


class BoundParts(NamedTuple):
    """A variational bound in bits/dim. The first three hold a value for each image, and add up to it."""

    prior: Tensor
    steps: Tensor
    decoder: Tensor
    by_timestep: Tensor
    """The sum over the images, of each timestep's term."""


class Backbone(ABC):
    name: str
    """The user's name for the model, for messages."""
    network: nn.Module
    device: torch.device
    shape: tuple[int, ...]
    """The shape of one sample's state."""
    codec: Codec
    activations: int
    """The size of one sample's first feature map, from which the batch size follows."""
    diffuses: ClassVar[bool] = True
    """Whether sampling takes steps. A VAE decodes its noise at once."""
    replayable: ClassVar[bool] = False
    """Whether a call has no effect on the host, so that it can be recorded as a CUDA graph."""
    takes_shifts: ClassVar[bool] = False
    is_local: ClassVar[bool] = False
    """Whether a pixel's answer depends only on those near it, so that a tile may have any size."""
    classes: Sequence[str] = ()
    """The labels that the network itself takes. The label after the last stands for "no class"."""
    takes_prompts: bool = False
    needs_labels: bool = False
    """Whether the network never learned to do without a label."""
    crops: bool = False
    """Whether its samples are parts of images, so that it edits those at their own resolution."""
    bands: Bands | None = None
    """The percentiles of real signals, to draw beside the model's."""
    spectrum: Spectrum | None = None
    snapshot: "Backbone | None" = None
    """An earlier state of the same network's training."""
    mean_maps: Tensors | None = None
    """The mean of `hidden_maps` over the images that it makes, if that is known."""
    defaults: Sequence[Defaults] = ()
    """The model's default settings, of which each overrides those before it."""

    @property
    def tuned_presets(self) -> Mapping[Quality, Settings]:
        """The presets that were measured on this model, if any were."""
        return next((part.presets for part in self.defaults if part.is_tuned(self.schedule)), {})

    @property
    @abstractmethod
    def schedule(self) -> Schedule: ...

    @abstractmethod
    def denoiser(self, call: Call) -> Denoiser: ...

    def hidden_maps(self, x: Tensor, level: Level) -> Tensors:
        """The outputs of the stages that can take a shift."""
        return {}

    def screened(self, images: Tensor) -> Tensor:
        """Finished images, after any check that the model comes with."""
        return images

    def precision(self, asked: str, rows: int | None = None) -> str:
        """The precision that really runs when `asked` is asked for, on batches of `rows` or on full ones."""
        return "float32"

    @abstractmethod
    def bound(
        self, x0: Tensor, indices: range, labels: Sequence[int] | None, request: BoundRequest
    ) -> BoundParts:
        """An upper bound on −log p(x_0) for the images of those indices."""
