"""A recipe is everything that decides a run's weights. It is stored at the start, and never changes."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from driftguide.data.labels.attributes import Attribute
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.prediction import Target
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.networks.autoencoder import AutoencoderConfig
from driftguide.networks.classifier import ConvClassifierConfig
from driftguide.networks.feature_head import FeatureHeadConfig
from driftguide.networks.on_latents import LatentSpace
from driftguide.networks.patch_classifier import PatchClassifierConfig
from driftguide.networks.unet import UNetConfig
from driftguide.sampling.defaults import Qualities
from driftguide.support.records import Versioned
from driftguide.training.timesteps import TimestepDensity

Objective = Literal["simple", "hybrid", "bound"]
ClassifierKind = Literal["convolutional", "feature-head", "patches"]


class Recipe(Versioned):
    VERSION = 2
    """Version 1 lacks some of the fields that have a default."""
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    batch_size: Annotated[int, Field(ge=1, le=65536)]
    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: PositiveFloat
    adamw_rate_factor: PositiveFloat = 1.0
    """The learning rate of the weights that Muon does not update, as a multiple."""
    warm_up_steps: PositiveInt = 30
    decay_after: PositiveInt | None
    weight_decay: NonNegativeFloat = 0.0
    most_ema_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    frozen: tuple[str, ...] = ()
    """The layers that keep their weights."""
    snapshot_step: PositiveInt | None = None
    """The averaged weights of this step are kept."""
    stops_early: bool = False
    """Whether a budget of minutes ends once the network begins to memorise."""

    def settings(self) -> dict[str, Any]:
        """Its values, by the names of the options that set them."""
        return dict(self)


class ImageRecipe(Recipe):
    data: str
    """The fingerprint of the training images."""
    image: ImageFormat
    flip: bool = False


class AutoencoderRecipe(ImageRecipe):
    network: AutoencoderConfig

    def settings(self) -> dict[str, Any]:
        return dict(self) | {"family": self.network.family}


class NoisedRecipe(ImageRecipe):
    schedule: ScheduleSpec
    density: TimestepDensity


class DenoiserRecipe(NoisedRecipe):
    preset: str | None
    start_from: str | None = None
    """The digest of the weights that fine-tuning began with."""
    crop: PositiveInt | None = None
    """If given, `image` is that of crops of this side."""
    objective: Objective
    prediction: Target
    conditional: bool
    label_dropout: Annotated[float, Field(ge=0, le=1)] = 0.15
    """The share of labels that are hidden, so that the network also learns the unconditional model."""
    network: UNetConfig
    classes: list[str] | None = None
    """Of a conditional model. Runs of 0.1.0 leave them to the data."""
    clip: bool = True
    """Whether the model that it started from clips its predictions."""
    qualities: Qualities = Field(default_factory=dict)
    """Those of the model that it started from, fitted to these images."""
    max_loss_weight: Annotated[float, Field(ge=1)] = 1.0
    """Each squared error counts 1/ᾱ times, but at most this often. That turns ε's error into v's."""
    set_aside: Annotated[int, Field(ge=0)] = 0
    """How many of the images are only measured on."""

    def settings(self) -> dict[str, Any]:
        return dict(self) | {"schedule": self.schedule.kind, "timesteps": self.schedule.timesteps}


class ClassifierRecipe(NoisedRecipe):
    kind: ClassifierKind
    denoiser: str | None
    """The digest of the weights whose features a head reads."""
    teacher: str | None = None
    """The digest of the classifier that is distilled."""
    attributes: list[Attribute] = Field(default_factory=list)
    latents: LatentSpace | None = None
    """If given, it learns on those."""
    shift: Annotated[int, Field(ge=0)]
    """Examples are moved by up to this many pixels."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    network: Annotated[
        ConvClassifierConfig | FeatureHeadConfig | PatchClassifierConfig, Field(discriminator="kind")
    ]
