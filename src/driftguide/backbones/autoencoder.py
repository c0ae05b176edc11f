"""A VAE as a backbone: its state is the latents' noise, and its codec does all the work."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import torch
from torch import Tensor

from driftguide.backbones.backbone import Backbone, BoundParts, BoundRequest, Call
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.noise import Noise, Stream
from driftguide.networks.autoencoder import Autoencoder
from driftguide.support.errors import InputError


def not_a_denoiser(name: object) -> InputError:
    return InputError(
        f"{name} is a VAE: it makes an image in one step, so it has no denoiser to guide or build on. "
        "Use a DDPM, which `driftguide train` makes by default."
    )


@dataclass(frozen=True)
class _Decoder:
    network: Autoencoder
    image: ImageFormat
    bounded = False
    is_exact = False
    unit = 1.0

    def encode(self, data: Tensor) -> NoReturn:
        raise not_a_denoiser("This model")

    def mask(self, painted: Tensor) -> NoReturn:
        raise not_a_denoiser("This model")

    def decode(self, x: Tensor) -> Tensor:
        return self.network.generate(x)


class AutoencoderBackbone(Backbone):
    diffuses = False

    def __init__(self, network: Autoencoder, image: ImageFormat, device: torch.device, name: str) -> None:
        self.network = network.to(device)
        self.device = device
        self.name = name
        self.shape = (network.config.latents,)
        self.codec = _Decoder(network, image)
        self.activations = network.config.activations

    @property
    def schedule(self) -> NoReturn:
        raise not_a_denoiser(self.name)

    def denoiser(self, call: Call) -> NoReturn:
        raise not_a_denoiser(self.name)

    @torch.no_grad()
    def bound(
        self, x0: Tensor, indices: range, labels: Sequence[int] | None, request: BoundRequest
    ) -> BoundParts:
        """The terms are the mean over that many draws of the latents."""
        if request.variance or request.terms is None:
            raise InputError("A VAE has no timesteps, so `variance` and `terms` all do not apply. Drop that.")
        noise = Noise(request.seed, indices, self.shape, Stream.BOUND_NOISE)
        draws = [self.network(x0, noise(number).to(x0), request.levels) for number in range(request.terms)]

        def mean(part: str) -> Tensor:
            return (
                torch.stack([draw.get(part, x0.new_zeros(len(x0))) for draw in draws]).mean(0).cpu().double()
            )

        return BoundParts(mean("prior"), mean("steps"), mean("decoder"), torch.zeros(0))
