"""The JSON files by which a model folder describes itself."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from driftguide.backbones.network import ProcessSpec
from driftguide.data.labels.attributes import Attribute, named_classes
from driftguide.data.pixels import ImageFormat
from driftguide.data.recordings.profile import Profile
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.diffusion.spectrum import Spectrum
from driftguide.locating.calibration import Calibration
from driftguide.networks.autoencoder import AutoencoderConfig
from driftguide.networks.classifier import ConvClassifierConfig
from driftguide.networks.decoder import DecoderConfig
from driftguide.networks.encoder_classifier import EncoderClassifierConfig
from driftguide.networks.feature_head import FeatureHeadConfig
from driftguide.networks.local_unet import LocalUNetConfig
from driftguide.networks.locator import LocatorConfig
from driftguide.networks.on_latents import LatentSpace
from driftguide.networks.patch_classifier import PatchClassifierConfig
from driftguide.networks.unet import UNetConfig
from driftguide.networks.windows import WindowConfig
from driftguide.plots.series import Bands
from driftguide.sampling.defaults import Qualities, Recommendations
from driftguide.support.files import exists, read_json
from driftguide.support.records import Record, Versioned

ClassifierConfig = ConvClassifierConfig | FeatureHeadConfig | EncoderClassifierConfig | PatchClassifierConfig


class HubReference(Record):
    repository: str
    revision: str

    def __str__(self) -> str:
        return f"{self.repository}@{self.revision}"


class TrainingSummary(Record):
    step: int
    images_seen: int
    minutes: float


class DenoiserSpec(ProcessSpec):
    VERSION = 2
    """Version 1 lacks the network's `filter_levels`, `crops` and `snapshot`."""
    network: UNetConfig
    snapshot: bool = False
    """Whether the file beside this one holds earlier weights of the same network."""
    training: TrainingSummary | None = None

    @model_validator(mode="after")
    def _fits_the_network(self) -> Self:
        _check_classes(self.classes or [], self.network.class_count)
        if self.image.channels != self.network.channels:
            raise ValueError("the image and the network differ in their number of channels")
        levels = self.network.filter_levels
        if levels and (levels, "v") != (self.schedule.timesteps, self.prediction):
            raise ValueError(f"the network's filters were trained to predict v over {levels} timesteps")
        return self


class DecoderSpec(Versioned):
    image: ImageFormat
    network: DecoderConfig
    training: TrainingSummary | None = None

    @model_validator(mode="after")
    def _fits_the_network(self) -> Self:
        if self.image.shape != (self.network.shape[0], *self.network.size):
            raise ValueError("the image and the network differ in their shape")
        return self


class LocalDenoiserSpec(ProcessSpec):
    network: LocalUNetConfig
    training: TrainingSummary | None = None

    @model_validator(mode="after")
    def _fits_the_network(self) -> Self:
        if (self.schedule.kind, self.prediction, self.classes) != ("edm", "x0", None):
            raise ValueError("a local network predicts x0 on EDM's schedule, and takes no classes")
        if self.image.channels != self.network.channels:
            raise ValueError("the image and the network differ in their number of channels")
        return self


class RecordingSpec(Versioned):
    VERSION = 2
    profile: Profile
    network: WindowConfig
    schedule: ScheduleSpec
    learned_until: dict[str, float]
    """For each recording, the last time that was learned from."""
    training: TrainingSummary | None = None

    @model_validator(mode="after")
    def _fits_the_network(self) -> Self:
        if not self.profile.courses or self.profile.layout.channels[-1].stop != self.network.channels:
            raise ValueError("the profile and the network differ in their number of channels")
        return self


def denoiser_spec_type(path: Path) -> type[DenoiserSpec | LocalDenoiserSpec | RecordingSpec]:
    """The type of the description in that file. Only a local network's configuration has a `kind`."""
    fields = read_json(path) if exists(path) else {}
    if "profile" in fields:
        return RecordingSpec
    network = fields.get("network")
    return LocalDenoiserSpec if isinstance(network, dict) and "kind" in network else DenoiserSpec


class ClassifierSpec(Versioned):
    VERSION = 2
    """Version 1 lacks `attributes`, `directions_for`, `spectrum`, `qualities` and what goes with them."""
    image: ImageFormat
    classes: list[str]
    column: str = "label"
    """The name by which `targets` refers to the classes."""
    attributes: list[Attribute] = Field(default_factory=list)
    """All attributes, in the order of the network's outputs. It is empty if there are only `classes`."""
    scores: dict[str, float] = Field(default_factory=dict)
    """Each attribute's accuracy, or RMS error if it is a number, on clean held-out data."""
    bands: Bands | None = None
    network: Annotated[ClassifierConfig, Field(discriminator="kind")]
    denoiser: HubReference | None = None
    """The denoiser on the hub, if it is not in the same folder."""
    pipeline: str | None = None
    """The path from this folder to a latent pipeline that is not on the hub."""
    latents: LatentSpace | None = None
    """The latent space that the classifier reads, if it does not read the pixels of `image`."""
    denoiser_digest: str | None = None
    """The weights whose features a feature head reads."""
    directions_for: str | None = None
    """The weights inside which the directions in the file beside this one act."""
    sampler: str | None = None
    """The default sampler, if it is not the usual one."""
    recommended: Recommendations = Field(default_factory=dict)
    qualities: Qualities = Field(default_factory=dict)
    spectrum: Spectrum | None = None
    training: TrainingSummary | None = None
    accuracy_by_noise: list[dict[str, int | float]] = Field(default_factory=list)

    @model_validator(mode="after")
    def _fits_the_network(self) -> Self:
        if not self.attributes:
            _check_classes(self.classes, self.network.class_count)
        elif self.classes != named_classes(self.attributes) or self.network.class_count != sum(
            attribute.outputs for attribute in self.attributes
        ):
            raise ValueError("'attributes' must agree with 'classes' and with the network's outputs")
        if self.spectrum:
            self.spectrum.check_fits(self.image.shape)
        channels = len(self.latents.means) if self.latents else self.image.channels
        if channels != dict(self.network).get("channels", channels):
            raise ValueError("the image and the network differ in their number of channels")
        return self


class AutoencoderSpec(Versioned):
    image: ImageFormat
    network: AutoencoderConfig
    training: TrainingSummary | None = None

    @model_validator(mode="after")
    def _fits_the_network(self) -> Self:
        if self.image.shape != self.network.shape:
            raise ValueError("the image and the network differ in their shape")
        return self


class LocatorSpec(Versioned):
    VERSION = 2
    image: ImageFormat
    """The channels and the scale of the images. Their sizes are their own."""
    sound: str
    """The class that has no defects."""
    network: LocatorConfig
    calibration: Calibration
    features: str
    """The name of the pretrained network whose weights it holds."""
    data: str
    effort: float
    seed: int
    counts: dict[str, int]
    """The sound and the defective images that it learned from."""
    held_out_auroc: float | None
    minutes: float


def _check_classes(classes: list[str], count: int) -> None:
    if len(classes) != count or len({name.strip() for name in classes} - {""}) != count:
        raise ValueError(f"'classes' must hold {count} distinct names, one for each class of the network")
