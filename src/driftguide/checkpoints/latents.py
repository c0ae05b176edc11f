"""The published autoencoder on whose latents one of our denoisers was trained."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import torch

from driftguide.backbones.latents import Encoding, Latents
from driftguide.checkpoints import hub
from driftguide.checkpoints.components import Component
from driftguide.checkpoints.diffusers_files import CONFIG, WEIGHTS
from driftguide.checkpoints.specs import HubReference
from driftguide.checkpoints.stored import LATENTS_SPEC, OWN_AUTOENCODER
from driftguide.data.pixels import ImageFormat
from driftguide.options import Source
from driftguide.results import Json
from driftguide.support.devices import HOST
from driftguide.support.errors import InputError
from driftguide.support.extras import import_extra
from driftguide.support.files import exists, read_json, user_path, write_bytes
from driftguide.support.tensors import write_tensors

_CLASSES = ("AutoencoderKL", "VQModel")
_COMPONENTS = ("vae", "vqvae", "")


def find_autoencoder(source: Source) -> Component:
    """The autoencoder that a folder or a hub id holds, alone or as part of a pipeline."""
    folder = user_path(source)
    reference = None
    if not exists(folder) and (match := hub.hub_id(source)):
        folder, reference = hub.describe(match[1], match[2])
    for name in _COMPONENTS:
        if (folder / name / CONFIG).is_file():
            return Component(folder, reference, name)
    raise InputError(
        f"{source} {'holds no autoencoder' if exists(folder) else 'does not exist'}. Give the folder or the "
        "hub id of a diffusers autoencoder, such as stabilityai/sd-vae-ft-mse."
    )


def load_autoencoder(component: Component, device: torch.device) -> Any:
    """The network, in float32. Only known classes pass, so no code in its folder can be run."""
    name = read_json(component.path / CONFIG).get("_class_name")
    if name not in _CLASSES:
        raise InputError(
            f"{component.hub or component.folder} is {f'a {name}' if name else 'no model of diffusers'}, and "
            f"the `autoencoder` must be an {' or a '.join(_CLASSES)}. Choose another."
        )
    kind = getattr(import_extra("diffusers", "latent"), name)
    return component.load(kind, "diffusers", torch.float32, device)


@dataclass(frozen=True)
class StoredLatents:
    """An autoencoder on the hub is referred to by its revision. Any other is copied into the model."""

    spec: Encoding
    local: Path | None
    """The autoencoder's folder, if it is not on the hub."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.beside(Encoding.read(folder / LATENTS_SPEC), folder)

    @classmethod
    def beside(cls, spec: Encoding, folder: Path) -> Self:
        """The autoencoder of the model in `folder`."""
        return cls(spec, None if spec.repository else folder / OWN_AUTOENCODER)

    @property
    def image(self) -> ImageFormat:
        return self.spec.image

    @property
    def state_shape(self) -> tuple[int, int, int]:
        return self.on(HOST).shape

    @property
    def digest(self) -> str:
        return self.spec.digest

    def write(self, folder: Path) -> None:
        copy = folder / OWN_AUTOENCODER
        is_copied = exists(folder / LATENTS_SPEC) and self.read(folder).digest == self.digest
        if self.local and not is_copied:
            write_tensors(copy / f"{WEIGHTS}.safetensors", self._load(HOST).state_dict())
            write_bytes(copy / CONFIG, (self.local / CONFIG).read_bytes())
        self.spec.write(folder / LATENTS_SPEC)

    def on(self, device: torch.device) -> Latents:
        spec = self.spec
        autoencoder = cache(partial(self._load, device))
        return Latents(autoencoder, spec.image, spec.channels, spec.factor, spec.scale, spec.shift, device)

    def facts(self) -> Json:
        return {"autoencoder": str(self.local or self._reference)}

    @property
    def _reference(self) -> HubReference:
        return HubReference(repository=self.spec.repository, revision=self.spec.revision)

    def _load(self, device: torch.device) -> Any:
        return load_autoencoder(find_autoencoder(self.local or str(self._reference)), device)
