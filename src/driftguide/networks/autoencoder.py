"""The VAE and the two-level Markov hierarchical VAE, the models that a DDPM generalises."""

import math
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from driftguide.diffusion.bound import decoder_bits, gaussian_kl
from driftguide.diffusion.process import Gaussian
from driftguide.networks.layers import Upsample, padded_to_multiple, zeroed
from driftguide.support.records import Record

Family = Literal["vae", "hvae"]
_GROUPS = 8
# Below this a Gaussian already fits inside one bin of 8-bit data, and gradients only grow rougher.
_MIN_LOG_VARIANCE = -11.0


class AutoencoderConfig(Record):
    family: Family
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    widths: Annotated[
        tuple[Annotated[int, Field(gt=0, multiple_of=_GROUPS)], ...], Field(min_length=1, max_length=10)
    ]
    """The channels after each halving of the image."""
    top: PositiveInt = 32
    """The size of the vector that has the prior N(0, I): z in a VAE, z₂ in a hierarchy."""
    lower_channels: PositiveInt = 2
    """The channels of a hierarchy's z₁, which is a feature map."""

    @classmethod
    def sized_for(cls, family: Family, shape: tuple[int, int, int]) -> Self:
        halvings = max(1, math.ceil(math.log2(max(shape[1:]) / 8)))
        return cls(family=family, shape=shape, widths=(32, *[64] * (halvings - 1)))

    @property
    def map_size(self) -> tuple[int, int]:
        height, width = (math.ceil(side / 2 ** len(self.widths)) for side in self.shape[1:])
        return height, width

    @property
    def latents(self) -> int:
        """How many normal draws one image needs."""
        return self.top + (self.family == "hvae") * self.lower_channels * math.prod(self.map_size)

    @property
    def activations(self) -> int:
        return self.widths[0] * math.prod(self.shape[1:]) // 2


class Autoencoder(nn.Module, ABC):
    """(x, noise, values) -> the terms of −ELBO by name, each in bits/dim for every sample."""

    def __init__(self, config: AutoencoderConfig) -> None:
        super().__init__()
        self.config = config
        channels = config.shape[0]
        widths = config.widths
        self.stem = nn.Conv2d(channels, widths[0], 4, stride=2, padding=1)
        self.encoder = nn.Sequential(_Block(widths[0]))
        self.decoder = nn.Sequential(_Block(widths[-1]))
        for narrow, wide in pairwise(widths):
            self.encoder.extend([nn.Conv2d(narrow, wide, 4, stride=2, padding=1), _Block(wide)])
        for wide, narrow in pairwise(widths[::-1]):
            self.decoder.extend([nn.Conv2d(wide, narrow, 1), Upsample(narrow), _Block(narrow)])
        self.decoder.extend([Upsample(widths[0]), *_norm_and_silu(widths[0])])
        self.out = nn.Conv2d(widths[0], 2 * channels, 3, padding=1)

        size = widths[-1] * math.prod(config.map_size)
        self.to_top = nn.Sequential(
            *_norm_and_silu(widths[-1]), nn.Flatten(), zeroed(nn.Linear(size, 2 * config.top))
        )
        self.from_top = nn.Sequential(
            nn.Linear(config.top, size), nn.Unflatten(1, (-1, *config.map_size)), _Block(widths[-1])
        )

    @abstractmethod
    def generate(self, noise: Tensor) -> Tensor:
        """The decoder's mean at latents drawn from the prior."""

    def encode(self, x: Tensor) -> Tensor:
        multiple = 2 ** len(self.config.widths)
        padded = padded_to_multiple(x, multiple, multiple)
        return self.encoder(self.stem(padded).contiguous(memory_format=torch.channels_last))

    def decode(self, features: Tensor) -> Gaussian:
        _, height, width = self.config.shape
        return _gaussian(self.out(self.decoder(features))[..., :height, :width])


class VAE(Autoencoder):
    """−log p(x | z) + KL(q(z | x) ‖ p(z)) (Kingma and Welling 2014)."""

    def forward(self, x: Tensor, noise: Tensor, values: int = 256) -> dict[str, Tensor]:
        posterior = _gaussian(self.to_top(self.encode(x)))
        pixels = self.decode(self.from_top(_draw(posterior, noise)))
        return {"decoder": decoder_bits(x, pixels, values), "prior": _bits(_kl_to_prior(posterior), x)}

    def generate(self, noise: Tensor) -> Tensor:
        return self.decode(self.from_top(noise)).mean


class HierarchicalVAE(Autoencoder):
    """p(x | z₁)·p(z₁ | z₂)·p(z₂) against q(z₁ | x)·q(z₂ | z₁)."""

    def __init__(self, config: AutoencoderConfig) -> None:
        super().__init__(config)
        width = config.widths[-1]
        channels = config.lower_channels
        self.lower_posterior, self.lower_prior = (
            nn.Sequential(*_norm_and_silu(width), nn.Conv2d(width, 2 * channels, 1)) for _ in range(2)
        )
        self.upward, self.downward = (
            nn.Sequential(nn.Conv2d(channels, width, 3, padding=1), _Block(width)) for _ in range(2)
        )

    def forward(self, x: Tensor, noise: Tensor, values: int = 256) -> dict[str, Tensor]:
        top_noise, lower_noise = noise.tensor_split([self.config.top], dim=1)
        lower = _gaussian(self.lower_posterior(self.encode(x)))
        z1 = _draw(lower, lower_noise)
        upper = _gaussian(self.to_top(self.upward(z1)))
        prior = _gaussian(self.lower_prior(self.from_top(_draw(upper, top_noise))))
        # z₂ is drawn from this very z₁, so the closed-form KL of the two Gaussians would be the wrong
        # expectation. Only q's entropy has a closed form; log p(z₁ | z₂) is taken at the draw.
        misfit = (z1 - prior.mean).square() * torch.exp(-prior.log_variance)
        return {
            "decoder": decoder_bits(x, self.decode(self.downward(z1)), values),
            "steps": _bits((prior.log_variance - lower.log_variance + misfit - 1) / 2, x),
            "prior": _bits(_kl_to_prior(upper), x),
        }

    def generate(self, noise: Tensor) -> Tensor:
        z2, lower_noise = noise.tensor_split([self.config.top], dim=1)
        z1 = _draw(_gaussian(self.lower_prior(self.from_top(z2))), lower_noise)
        return self.decode(self.downward(z1)).mean


def autoencoder_network(config: AutoencoderConfig) -> Autoencoder:
    return VAE(config) if config.family == "vae" else HierarchicalVAE(config)


def _norm_and_silu(width: int) -> list[nn.Module]:
    return [nn.GroupNorm(_GROUPS, width), nn.SiLU()]


class _Block(nn.Sequential):
    """A residual block of two convolutions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.extend([*_norm_and_silu(width), nn.Conv2d(width, width, 3, padding=1)])
        self.extend([*_norm_and_silu(width), zeroed(nn.Conv2d(width, width, 3, padding=1))])

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def _gaussian(output: Tensor) -> Gaussian:
    mean, raw = output.float().chunk(2, dim=1)
    return Gaussian(mean, _MIN_LOG_VARIANCE + F.softplus(raw - _MIN_LOG_VARIANCE))


def _draw(gaussian: Gaussian, noise: Tensor) -> Tensor:
    """The reparameterised draw z = μ + σ·noise, through which gradients pass."""
    return gaussian.mean + (gaussian.log_variance / 2).exp() * noise.reshape(gaussian.mean.shape)


def _kl_to_prior(gaussian: Gaussian) -> Tensor:
    zero = gaussian.mean.new_zeros(())
    return gaussian_kl(gaussian, Gaussian(zero, zero))


def _bits(nats: Tensor, x: Tensor) -> Tensor:
    return nats.flatten(1).sum(1) / (x[0].numel() * math.log(2))
