"""A network together with its description, and the pair of files that holds it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from driftguide.checkpoints.specs import ClassifierSpec, DenoiserSpec, HubReference
from driftguide.data.limits import check_model_size
from driftguide.networks.classifier import ConvClassifier, ConvClassifierConfig
from driftguide.networks.feature_head import FeatureHead, FeatureHeadConfig
from driftguide.networks.unet import UNet
from driftguide.support.errors import InputError
from driftguide.support.tensors import digest, read_tensors, write_tensors

DENOISER_SPEC, DENOISER_WEIGHTS = "denoiser.json", "denoiser.safetensors"
CLASSIFIER_SPEC, CLASSIFIER_WEIGHTS = "classifier.json", "classifier.safetensors"
N = TypeVar("N", bound=nn.Module)


@dataclass(frozen=True)
class StoredDenoiser:
    spec: DenoiserSpec
    network: UNet
    hub: HubReference | None = None

    def __post_init__(self) -> None:
        check_model_size(self.spec.image.height, self.spec.image.width)

    @cached_property
    def digest(self) -> str:
        return digest(self.network.state_dict())

    @classmethod
    def read(cls, folder: Path) -> "StoredDenoiser":
        spec, path = DenoiserSpec.read(folder / DENOISER_SPEC), folder / DENOISER_WEIGHTS
        return cls(spec, with_weights(lambda: UNet(spec.network), read_tensors(path), path))

    def write(self, folder: Path) -> None:
        # The description comes last: it is what makes a folder a model.
        write_tensors(folder / DENOISER_WEIGHTS, self.network.state_dict())
        self.spec.write(folder / DENOISER_SPEC)


@dataclass(frozen=True)
class StoredClassifier:
    spec: ClassifierSpec
    network: nn.Module

    @cached_property
    def digest(self) -> str:
        return digest(self.network.state_dict())

    @classmethod
    def read(cls, folder: Path) -> "StoredClassifier":
        spec, path = ClassifierSpec.read(folder / CLASSIFIER_SPEC), folder / CLASSIFIER_WEIGHTS
        return cls(spec, with_weights(lambda: classifier_network(spec.network), read_tensors(path), path))

    def write(self, folder: Path) -> None:
        write_tensors(folder / CLASSIFIER_WEIGHTS, self.network.state_dict())
        self.spec.write(folder / CLASSIFIER_SPEC)


def classifier_network(config: ConvClassifierConfig | FeatureHeadConfig) -> nn.Module:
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
        copies = {name: tensor.to(torch.float32, copy=True) for name, tensor in tensors.items()}
        network.load_state_dict(copies, assign=True)
        return network.requires_grad_(False).eval()
