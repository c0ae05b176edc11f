"""A recipe is everything that decides a run's weights. It is stored at the start, and never changes."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from driftguide.backbones.latents import Encoding
from driftguide.data.labels.attributes import Attribute
from driftguide.data.pixels import ImageFormat
from driftguide.data.recordings.calendar import Calendar
from driftguide.diffusion.prediction import PredictionType
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.networks.autoencoder import AutoencoderConfig
from driftguide.networks.classifier import ConvClassifierConfig
from driftguide.networks.decoder import DecoderConfig
from driftguide.networks.feature_head import FeatureHeadConfig
from driftguide.networks.on_latents import LatentSpace
from driftguide.networks.patch_classifier import PatchClassifierConfig
from driftguide.networks.unet import UNetConfig
from driftguide.networks.windows import WindowConfig
from driftguide.recipes.timesteps import TimestepDensity
from driftguide.sampling.defaults import Qualities
from driftguide.support.records import Versioned

Objective = Literal["simple", "hybrid", "bound"]
KindName = Literal["convolutional", "feature-head", "patches"]


class Recipe(Versioned):
    """The settings of the optimiser, which every run has."""

    VERSION = 2
    """Version 1 lacks some of the fields that have a default."""
    MOMENTA: ClassVar[tuple[float, float]] = (0.9, 0.9)
    """The momentum of Muon, and that of AdamW."""
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    batch_size: Annotated[int, Field(ge=1, le=65536)]
    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: PositiveFloat
    adamw_rate_factor: PositiveFloat = 1.0
    """The learning rate of the weights that Muon does not update, as a multiple."""
    warm_up_steps: PositiveInt = 30
    decay_after: PositiveInt | None
    """The step after which the learning rate falls as 1/√step."""
    weight_decay: NonNegativeFloat = 0.0
    most_ema_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    frozen: tuple[str, ...] = ()
    """The layers that keep their weights."""
    snapshot_step: PositiveInt | None = None
    """The step whose averaged weights are kept for snapshot guidance."""
    stops_early: bool = False
    """Whether a run that has no set number of steps ends once the network begins to memorise."""

    def settings(self) -> dict[str, Any]:
        """The recipe's values, by the names of the options that set them."""
        return dict(self)

    def changed(self, **fields: object) -> Self:
        """A validated copy with other values for those fields."""
        return self.parse(dict(self) | fields, "Training settings")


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


class DenoiserDefaults(Recipe):
    """The part of a denoiser's recipe that a preset sets."""

    network: UNetConfig
    prediction: PredictionType
    density: TimestepDensity


class DenoiserRecipe(NoisedRecipe, DenoiserDefaults):
    preset: str | None
    start_from: str | None = None
    """The digest of the weights that fine-tuning began with."""
    crop: PositiveInt | None = None
    """The side of the crops that are learned from. `image` is then their format."""
    objective: Objective
    conditional: bool
    label_dropout: Annotated[float, Field(ge=0, le=1)] = 0.15
    """The share of labels that are hidden, so that the network also learns the unconditional model."""
    classes: list[str] | None = None
    """The classes of a conditional model. Runs of 0.1.0 take them from the data."""
    clip: bool = True
    """Whether the base model clips its predictions."""
    qualities: Qualities = Field(default_factory=dict)
    """The base model's quality presets, fitted to the new images."""
    max_loss_weight: Annotated[float, Field(ge=1)] = 1.0
    """Each squared error counts 1/ᾱ times, but at most this often. That turns ε's error into v's."""
    set_aside: Annotated[int, Field(ge=0)] = 0
    """How many training images are held out to measure on."""
    spared: tuple[int, ...] = ()
    """The training images that are never held out, as their class has too few."""
    latents: Encoding | None = None
    """The latents that are learned. `image` is then their format."""
    enlarged: ImageFormat | None = None
    """The format for which a decoder is trained after the denoiser."""

    def settings(self) -> dict[str, Any]:
        process = {"schedule": self.schedule.kind, "timesteps": self.schedule.timesteps}
        latents = {"autoencoder": self.latents and self.latents.digest, "image": (self.latents or self).image}
        return dict(self) | process | latents


class DecoderRecipe(ImageRecipe):
    # Two networks that chase each other swing with more.
    MOMENTA = (0.8, 0.0)
    network: DecoderConfig
    samples_after: Annotated[int, Field(ge=0)]
    """The step after which the decoder also learns from the denoiser's samples."""


class RecordingRecipe(Recipe):
    data: str
    """The fingerprint of the table."""
    network: WindowConfig
    calendar: Calendar
    schedule: ScheduleSpec
    density: TimestepDensity

    def settings(self) -> dict[str, Any]:
        return dict(self) | {"window": self.network.length}


class ClassifierDefaults(Recipe):
    """The part of a classifier's recipe that its kind sets."""

    network: Annotated[
        ConvClassifierConfig | FeatureHeadConfig | PatchClassifierConfig, Field(discriminator="kind")
    ]
    density: TimestepDensity
    shift: Annotated[int, Field(ge=0)]
    """Examples are moved by up to this many pixels."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    denoiser: str | None
    """The digest of the weights whose features a head reads."""
    latents: LatentSpace | None = None
    """Train on these latents, not on pixels."""


class ClassifierRecipe(NoisedRecipe, ClassifierDefaults):
    kind: KindName
    teacher: str | None = None
    """The digest of the classifier that is distilled."""
    attributes: list[Attribute] = Field(default_factory=list)
    spares_scarce: bool = False
    """Whether a class with very few images keeps all of them to learn from."""

    def settings(self) -> dict[str, Any]:
        return dict(self) | {"latents": self.latents and self.latents.digest}
