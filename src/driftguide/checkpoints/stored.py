"""A network together with its description, and the pair of files that holds it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, NoReturn, Protocol, Self, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from driftguide.aims.classifiers import LocatingClassifier, NoiseAwareClassifier
from driftguide.backbones.autoencoder import AutoencoderBackbone, not_a_denoiser
from driftguide.backbones.backbone import Backbone
from driftguide.backbones.codec import Codec, Enlarging
from driftguide.backbones.latents import Latents
from driftguide.backbones.local import LocalBackbone
from driftguide.backbones.network import NetworkBackbone, ProcessSpec, UNetBackbone
from driftguide.checkpoints.measured import with_measurements
from driftguide.checkpoints.specs import (
    AutoencoderSpec,
    ClassifierConfig,
    ClassifierSpec,
    DecoderSpec,
    DenoiserSpec,
    HubReference,
    LocalDenoiserSpec,
)
from driftguide.data.files.limits import check_model_size
from driftguide.data.labels.attributes import Attribute
from driftguide.data.pixels import ImageFormat
from driftguide.networks.autoencoder import Autoencoder, autoencoder_network
from driftguide.networks.classifier import ConvClassifier
from driftguide.networks.decoder import Decoder
from driftguide.networks.encoder_classifier import EncoderClassifier
from driftguide.networks.feature_head import FeatureClassifier, FeatureHead
from driftguide.networks.local_unet import LocalUNet
from driftguide.networks.on_latents import OnLatents
from driftguide.networks.patch_classifier import PatchClassifier
from driftguide.networks.unet import UNet
from driftguide.results import Accuracy, Facts, Json, Manifest
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.registry import DEFAULT_SAMPLER
from driftguide.sampling.settings import Settings
from driftguide.support.digests import network_digest
from driftguide.support.errors import InputError
from driftguide.support.files import exists, write_bytes
from driftguide.support.records import Versioned
from driftguide.support.tensors import (
    Tensors,
    memory_for_weights,
    parameter_count,
    read_tensors,
    write_tensors,
)

PARTS = ("denoiser", "classifier", "autoencoder", "locator")
DENOISER_SPEC, CLASSIFIER_SPEC, AUTOENCODER_SPEC, LOCATOR_SPEC = SPECS = tuple(
    f"{part}.json" for part in PARTS
)
WEIGHT_FILES = tuple(f"{part}.safetensors" for part in PARTS)
DIRECTIONS = "directions.safetensors"
SNAPSHOT = "snapshot.safetensors"
DECODER_SPEC = "decoder.json"
LATENTS_SPEC = "latents.json"
OWN_AUTOENCODER = "vae"
CODEC_FILES = (DECODER_SPEC, "decoder.safetensors", LATENTS_SPEC, f"{OWN_AUTOENCODER}/*.safetensors")
_CURVES = ("log.jsonl", "loss.png", "accuracy.png")
_CLASSIFIERS: dict[str, Callable[[Any], nn.Module]] = {
    "convolutional": ConvClassifier,
    "encoder": EncoderClassifier,
    "feature-head": FeatureHead,
    "patches": PatchClassifier,
}
N = TypeVar("N", bound=nn.Module)
S = TypeVar("S", bound=Versioned)
P = TypeVar("P", bound=ProcessSpec)


@dataclass(frozen=True)
class Stored(Generic[S, N]):
    PART: ClassVar[str]
    """The stem of the part's files: `PART.json`, `PART.safetensors` and the folder `PART-training`."""
    spec: S
    network: N
    folder: Path | None = field(default=None, kw_only=True)
    """The folder that the part was read from."""

    @property
    def digest(self) -> str:
        return network_digest(self.network)

    @property
    def training_folder(self) -> Path | None:
        return self.folder and self.folder / f"{self.PART}-training"

    def tensors(self) -> Tensors:
        return self.network.state_dict()

    def write(self, folder: Path) -> None:
        """Write the weights and the description, and any curves of its training."""
        if self.training_folder and self.folder != folder:
            for curve in filter(exists, (self.training_folder / name for name in _CURVES)):
                write_bytes(folder / self.training_folder.name / curve.name, curve.read_bytes())
        write_tensors(folder / f"{self.PART}.safetensors", self.tensors())
        # The description comes last: it is what makes a folder a model.
        self.spec.write(folder / f"{self.PART}.json")

    def described(self, **changes: Any) -> Self:
        """The same network with those fields of its description changed."""
        spec = self.spec.parse(dict(self.spec) | changes, "The model's description")
        return replace(self, spec=spec)

    def republish(self, folder: Path) -> None:
        """Write over an earlier state of the same run, but keep the sampling defaults that were stored."""
        kept = {}
        if exists(folder / f"{self.PART}.json"):
            earlier = type(self.spec).read(folder / f"{self.PART}.json")
            kept = earlier.model_dump(include={"recommended", "sampler", "qualities"})
            # The qualities need the spectrum that was stored with them.
            if spectrum := dict(self.spec).get("spectrum") or dict(earlier).get("spectrum"):
                kept["spectrum"] = spectrum
        self.described(**kept).write(folder)

    def _size_and_training(self) -> Json:
        return {"parameters": parameter_count(self.network), **dict(dict(self.spec)["training"] or {})}

    @classmethod
    def _read(cls, folder: Path, kind: type[S], build: Callable[[Any], N]) -> Self:
        spec = kind.read(folder / f"{cls.PART}.json")
        path = folder / f"{cls.PART}.safetensors"
        network = with_weights(lambda: build(dict(spec)["network"]), read_tensors(path), path)
        return cls(spec, network, folder=folder)


@dataclass(frozen=True)
class _StoredProcess(Stored[P, N]):
    """What the stored denoisers of pixels share."""

    PART = "denoiser"
    hub: HubReference | None = None

    def __post_init__(self) -> None:
        check_model_size(self.image.height, self.image.width)

    @property
    def image(self) -> ImageFormat:
        """The format of the model's samples."""
        return self.spec.image

    def without_decoder(self) -> Self:
        """The model for which a classifier is trained. It sees the small images that a decoder enlarges."""
        return self

    def place(self, folder: Path) -> None:
        """Write the denoiser beside its classifier, unless it is on the hub and can be referred to."""
        if not self.hub:
            self.write(folder)

    def references(self, folder: Path) -> dict[str, Any]:
        return {"denoiser": self.hub}

    def identity(self) -> Manifest:
        identity: Manifest = {"hub": str(self.hub) if self.hub else None, "denoiser_digest": self.digest}
        if self.spec.crops:
            identity["crop"] = self.spec.image.height
        return identity

    def facts(self) -> Facts:
        learned_variance = dict(dict(self.spec)["network"]).get("learned_variance", False)
        own = {"hub": self.hub and str(self.hub), "learned_variance": learned_variance}
        return {"family": "ddpm", "denoiser": self.spec.facts() | own | self._size_and_training()}


class StoredCodec(Protocol):
    """A codec that is stored beside a denoiser, whose own `image` is then the format of the state."""

    @property
    def image(self) -> ImageFormat: ...

    @property
    def state_shape(self) -> tuple[int, int, int]: ...

    @property
    def digest(self) -> str: ...

    def write(self, folder: Path) -> None: ...

    def on(self, device: torch.device) -> Codec: ...

    def facts(self) -> Json:
        """The entries that it adds to its denoiser's facts."""


class StoredDecoder(Stored[DecoderSpec, Decoder]):
    PART = "decoder"

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls._read(folder, DecoderSpec, Decoder)

    @property
    def image(self) -> ImageFormat:
        return self.spec.image

    @property
    def state_shape(self) -> tuple[int, int, int]:
        return self.spec.network.shape

    def on(self, device: torch.device) -> Enlarging:
        with torch.inference_mode(False):
            return Enlarging(self.network.to(device), self.image)

    def facts(self) -> Json:
        _, height, width = self.state_shape
        return {"decoder": {"from": f"{height}×{width}"} | self._size_and_training()}


@dataclass(frozen=True)
class StoredDenoiser(_StoredProcess[DenoiserSpec, UNet]):
    snapshot: UNet | None = None
    codec: StoredCodec | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.codec and self.codec.state_shape != self.spec.image.shape:
            raise InputError(
                f"In {self.folder}, the denoiser makes {self.spec.image}, which is not what its decoder or "
                "autoencoder takes. Use files that were saved together."
            )

    @property
    def image(self) -> ImageFormat:
        return (self.codec or self.spec).image

    def without_decoder(self) -> Self:
        return replace(self, codec=None) if isinstance(self.codec, StoredDecoder) else self

    def identity(self) -> Manifest:
        identity = super().identity()
        if self.codec:
            identity["codec_digest"] = self.codec.digest
        return identity

    def facts(self) -> Facts:
        facts = super().facts()
        if self.codec:
            facts["denoiser"] |= self.codec.facts()
        return facts

    def write(self, folder: Path) -> None:
        if self.codec:
            self.codec.write(folder)
        if self.snapshot:
            write_tensors(folder / SNAPSHOT, self.snapshot.state_dict())
        super().write(folder)

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = cls._read(folder, DenoiserSpec, UNet)
        if not stored.spec.snapshot:
            return stored
        path = folder / SNAPSHOT
        return replace(
            stored, snapshot=with_weights(lambda: UNet(stored.spec.network), read_tensors(path), path)
        )

    def as_denoiser(self) -> Self:
        return self

    def backbone(self, device: torch.device, name: str) -> NetworkBackbone:
        if self.spec.schedule.build().is_continuous:
            # The faster forms and the directions are calibrated by timestep.
            return NetworkBackbone(self.network, self.spec, device, name)
        spec, recommended, mean_maps = with_measurements(self.spec, self.network)
        backbone = UNetBackbone(self.network, spec, device, name)
        backbone.mean_maps = mean_maps
        if self.codec:
            backbone.codec = self.codec.on(device)
        measured = Defaults.read("measured on these weights", recommended)
        if self.snapshot:
            backbone.snapshot = UNetBackbone(self.snapshot, spec, device, name)
            measured = Defaults("its snapshot", by_sampler={DEFAULT_SAMPLER: Settings(snapshot_guidance=1)})
        backbone.defaults = [measured, *backbone.defaults]
        return backbone


class StoredLocalDenoiser(_StoredProcess[LocalDenoiserSpec, LocalUNet]):
    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls._read(folder, LocalDenoiserSpec, LocalUNet)

    def as_denoiser(self) -> NoReturn:
        raise InputError(
            "This model's network is made for restoring, and cannot be fine-tuned, tuned or converted. "
            "Choose another model."
        )

    def backbone(self, device: torch.device, name: str) -> LocalBackbone:
        return LocalBackbone(self.network, self.spec, device, name)


@dataclass(frozen=True)
class StoredClassifier(Stored[ClassifierSpec, nn.Module]):
    PART = "classifier"
    profiles: Tensors | None = None
    """Each class's directions and Gaussian."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = cls._read(folder, ClassifierSpec, classifier_network)
        if not stored.spec.directions_for:
            return stored
        profiles = {name: tensor.clone() for name, tensor in read_tensors(folder / DIRECTIONS).items()}
        if any(tensor.shape[:1] != (len(stored.spec.classes),) for tensor in profiles.values()):
            raise InputError(
                f"{folder / DIRECTIONS} is of other classes. Use files that were saved together."
            )
        return replace(stored, profiles=profiles)

    def write(self, folder: Path) -> None:
        if self.profiles:
            write_tensors(folder / DIRECTIONS, self.profiles)
        super().write(folder)

    def fitted_to(self, backbone: Backbone) -> NoiseAwareClassifier:
        """The classifier on the backbone's device, ready to guide it."""
        self._check_fits(backbone)
        spec = self.spec
        network = self.network
        defaults = Defaults.read("the classifier's file", spec.recommended, spec.qualities, spec.sampler)
        if isinstance(network, FeatureHead):
            assert isinstance(backbone.network, UNet)
            network = FeatureClassifier(backbone.network, network)
            defaults = replace(defaults, suits_presets=False)
        with torch.inference_mode(False):
            network = OnLatents(network, spec.latents) if spec.latents else network
            network.to(backbone.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        has_directions = spec.directions_for and spec.directions_for == network_digest(backbone.network)
        profiles = self.profiles if has_directions else None
        attributes = spec.attributes or [Attribute(name=spec.column, classes=spec.classes)]
        kind = LocatingClassifier if isinstance(network, PatchClassifier) else NoiseAwareClassifier
        return kind(spec.classes, attributes, defaults, network, profiles, spec.spectrum, spec.bands)

    def _check_fits(self, backbone: Backbone) -> None:
        spec = self.spec
        codec = backbone.codec
        seen = codec.image.at_size(*backbone.shape[1:]) if isinstance(codec, Enlarging) else codec.image
        if (spec.latents and spec.latents.digest) != (codec.digest if isinstance(codec, Latents) else None):
            fault = f"reads {'latents' if spec.latents else 'pixels'} that this model does not work on"
        elif spec.image.shape != seen.shape:
            fault = f"takes {spec.image} images, but the model makes {seen}"
        elif (
            isinstance(self.network, FeatureHead) and network_digest(backbone.network) != spec.denoiser_digest
        ):
            fault = "reads the features of another model's network"
        else:
            return
        raise InputError(
            f"The classifier {fault}. Train one for this model with `driftguide train-classifier`."
        )

    def facts(self) -> Facts:
        classifier = {"kind": self.spec.network.kind} | self._size_and_training()
        return {
            "classifier": classifier,
            "accuracy_by_noise": cast(list[Accuracy], self.spec.accuracy_by_noise),
            "attributes": [one.facts(self.spec.scores.get(one.name)) for one in self.spec.attributes],
        }


class StoredAutoencoder(Stored[AutoencoderSpec, Autoencoder]):
    PART = "autoencoder"

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls._read(folder, AutoencoderSpec, autoencoder_network)

    def as_denoiser(self) -> NoReturn:
        raise not_a_denoiser(self.folder)

    def backbone(self, device: torch.device, name: str) -> AutoencoderBackbone:
        return AutoencoderBackbone(self.network, self.spec.image, device, name)

    def identity(self) -> Manifest:
        return {"family": self.spec.network.family, "digest": self.digest}

    def facts(self) -> Facts:
        autoencoder = {"latents": self.spec.network.latents} | self._size_and_training()
        return {"family": self.spec.network.family, "autoencoder": autoencoder}


def classifier_network(config: ClassifierConfig) -> nn.Module:
    return _CLASSIFIERS[config.kind](config)


class _NoInitialValues(TorchFunctionMode):
    """Skips `nn.init`. On the meta device some of it imports torch's compiler, which takes a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == nn.init.__name__:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def with_weights(build: Callable[[], N], tensors: Mapping[str, Tensor], origin: Path) -> N:
    """A frozen float32 network. Nothing is allocated until the weights are known to fit its description."""
    with torch.device("meta"), _NoInitialValues():
        network = build()
    expected = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    found = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    for name in [*expected, *found]:
        if expected.get(name) != found.get(name):
            raise InputError(
                f"{origin} does not fit the configuration beside it: '{name}' is {found.get(name, 'absent')} "
                f"and should be {expected.get(name, 'absent')}. Use files that were saved together."
            )
    # The copies are independent of the file, and can enter a graph even if loaded in inference mode.
    with torch.inference_mode(False), memory_for_weights(origin):
        copies = {name: tensor.to(torch.float32, copy=True).contiguous() for name, tensor in tensors.items()}
        network.load_state_dict(copies, assign=True)
        return network.requires_grad_(False).eval()
