"""A network together with its description, and the pair of files that holds it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from driftguide.checkpoints.specs import (
    AutoencoderSpec,
    ClassifierConfig,
    ClassifierSpec,
    DenoiserSpec,
    HubReference,
)
from driftguide.data.limits import check_model_size
from driftguide.networks.autoencoder import Autoencoder, autoencoder_network
from driftguide.networks.classifier import ConvClassifier, ConvClassifierConfig
from driftguide.networks.encoder_classifier import EncoderClassifier, EncoderClassifierConfig
from driftguide.networks.feature_head import FeatureHead
from driftguide.networks.unet import UNet
from driftguide.support.errors import InputError
from driftguide.support.records import Versioned
from driftguide.support.tensors import digest, read_tensors, write_tensors

DENOISER_SPEC, DENOISER_WEIGHTS = "denoiser.json", "denoiser.safetensors"
CLASSIFIER_SPEC, CLASSIFIER_WEIGHTS = "classifier.json", "classifier.safetensors"
AUTOENCODER_SPEC, AUTOENCODER_WEIGHTS = "autoencoder.json", "autoencoder.safetensors"
SPECS = (DENOISER_SPEC, CLASSIFIER_SPEC, AUTOENCODER_SPEC)
WEIGHT_FILES = (DENOISER_WEIGHTS, CLASSIFIER_WEIGHTS, AUTOENCODER_WEIGHTS)
N = TypeVar("N", bound=nn.Module)
S = TypeVar("S", bound=Versioned)


@dataclass(frozen=True)
class Stored(Generic[S, N]):
    FILES: ClassVar[tuple[str, str]]
    spec: S
    network: N
    folder: Path | None = field(default=None, kw_only=True)
    """Where it was read from."""

    @cached_property
    def digest(self) -> str:
        return digest(self.network.state_dict())

    def write(self, folder: Path) -> None:
        # The description comes last: it is what makes a folder a model.
        write_tensors(folder / self.FILES[1], self.network.state_dict())
        self.spec.write(folder / self.FILES[0])

    def described(self, **changes: Any) -> Self:
        """The same network with those fields of its description changed."""
        spec = self.spec.parse(dict(self.spec) | changes, "The model's description")
        return replace(self, spec=spec)

    def republish(self, folder: Path) -> None:
        """Write over an earlier state of the same run, but keep the sampling defaults that were stored."""
        kept = {}
        with suppress(InputError):
            kept = type(self.spec).read(folder / self.FILES[0]).model_dump(include={"recommended", "sampler"})
        self.described(**kept).write(folder)

    @classmethod
    def _read(cls, folder: Path, kind: type[S], build: Callable[[Any], N]) -> Self:
        spec, path = kind.read(folder / cls.FILES[0]), folder / cls.FILES[1]
        return cls(
            spec, with_weights(lambda: build(dict(spec)["network"]), read_tensors(path), path), folder=folder
        )


@dataclass(frozen=True)
class StoredDenoiser(Stored[DenoiserSpec, UNet]):
    FILES = DENOISER_SPEC, DENOISER_WEIGHTS
    hub: HubReference | None = None

    def __post_init__(self) -> None:
        check_model_size(self.spec.image.height, self.spec.image.width)

    @property
    def activations(self) -> int:
        return self.spec.network.activations(self.spec.image.height, self.spec.image.width)

    @property
    def needs_labels(self) -> bool:
        return bool(self.spec.classes) and not self.spec.network.null_label

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls._read(folder, DenoiserSpec, UNet)


class StoredClassifier(Stored[ClassifierSpec, nn.Module]):
    FILES = CLASSIFIER_SPEC, CLASSIFIER_WEIGHTS

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls._read(folder, ClassifierSpec, classifier_network)


class StoredAutoencoder(Stored[AutoencoderSpec, Autoencoder]):
    FILES = AUTOENCODER_SPEC, AUTOENCODER_WEIGHTS

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls._read(folder, AutoencoderSpec, autoencoder_network)


def classifier_network(config: ClassifierConfig) -> nn.Module:
    if isinstance(config, EncoderClassifierConfig):
        return EncoderClassifier(config)
    return ConvClassifier(config) if isinstance(config, ConvClassifierConfig) else FeatureHead(config)


def with_weights(build: Callable[[], N], tensors: Mapping[str, Tensor], origin: Path) -> N:
    """A frozen float32 network. Nothing is allocated until the weights are known to fit its description."""
    with torch.device("meta"):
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
    with torch.inference_mode(False):
        copies = {name: tensor.to(torch.float32, copy=True).contiguous() for name, tensor in tensors.items()}
        network.load_state_dict(copies, assign=True)
        return network.requires_grad_(False).eval()
