"""A VAE or a hierarchical VAE, ready to sample."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driftguide.checkpoints.stored import StoredAutoencoder
from driftguide.diffusion.noise import Noise
from driftguide.pipeline.class_names import Classes
from driftguide.pipeline.image_model import ImageModel
from driftguide.pipeline.job import Job
from driftguide.support.errors import InputError


class AutoencoderModel(ImageModel):
    def __init__(self, stored: StoredAutoencoder, device: torch.device, names: dict[str, str | None]) -> None:
        self.stored, self.device, self.names = stored, device, names
        self.image, self.activations = stored.spec.image, stored.spec.network.activations
        self.network = stored.network.to(device)

    def identity(self) -> dict[str, Any]:
        return self.names | {"family": self.network.config.family, "digest": self.stored.digest}

    def job(
        self,
        classes: Classes = None,
        n: int | None = None,
        *,
        seed: int = 0,
        batch_size: int | None = None,
        **options: Any,
    ) -> Job:
        asked = ["class"] if classes else [name for name, value in options.items() if value is not None]
        if asked:
            raise InputError(
                f"{self.names['model']} is a {self.network.config.family.upper()}: it makes an image in one "
                f"step, which cannot be guided or tuned. Drop --{asked[0].replace('_', '-')}, or use a DDPM."
            )
        return _Decoding(self, [], n, seed, batch_size)


class _Decoding(Job):
    model: AutoencoderModel

    @torch.no_grad()
    def generate(self, indices: range, advance: Callable[[float], None]) -> Tensor:
        noise = Noise(self.seed, indices, [self.model.network.config.latents]).start()
        images = self.model.network.generate(noise.to(self.model.device))
        self.network_calls = 1
        advance(1)
        return images
