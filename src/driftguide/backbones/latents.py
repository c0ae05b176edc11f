"""The codec of a latent model: diffusers' autoencoder, run a few images at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.noise import Noise, Stream
from driftguide.diffusion.spectrum import cosines
from driftguide.support.errors import InputError
from driftguide.support.records import Versioned
from driftguide.support.tensors import digest

_PIXELS_AT_ONCE = 2**18
# An autoencoder that cannot work in tiles needs memory for the whole image.
_MAX_UNTILED_PIXELS = 2**20
_PROBE_SIDE = 64
_PIXELS_DEVIATION = 0.5


class Encoding(Versioned):
    """The latents that one of our denoisers was trained on. See `Latents`."""

    image: ImageFormat
    channels: PositiveInt
    factor: PositiveInt
    scale: PositiveFloat
    shift: float
    digest: str
    repository: str = ""
    """The autoencoder's id on the hub. With none, the model's folder holds a copy."""
    revision: str = ""


@dataclass(frozen=True)
class Latents:
    """A codec whose state is (z − `shift`)·`scale`, as the pipeline's denoiser takes it."""

    autoencoder: Callable[[], Any]
    """A function that returns the autoencoder, and loads it on its first call."""
    image: ImageFormat
    channels: int
    factor: int
    """How many pixels of a side make one latent."""
    scale: float
    shift: float
    device: torch.device
    native: Self | None = None
    """The codec at the pipeline's own size, if this one is at another."""
    bounded: bool = field(default=False, init=False)
    is_exact: bool = field(default=False, init=False)

    @property
    def shape(self) -> tuple[int, int, int]:
        return (
            self.channels,
            math.ceil(self.image.height / self.factor),
            math.ceil(self.image.width / self.factor),
        )

    def at_size(self, height: int, width: int) -> Self:
        return replace(self, image=self.image.at_size(height, width), native=self.native or self)

    @cached_property
    def digest(self) -> str:
        """A name for the latent space, from two layers' signs, which 16-bit copies of the weights share."""
        weights = self.autoencoder().encoder.state_dict()
        ends = {name: weights[name].sign().char() for name in ("conv_in.weight", "conv_out.weight")}
        return digest(ends | {"scale": torch.tensor([self.scale, self.shift])})

    @cached_property
    def unit(self) -> float:
        """How much more latents vary than pixels, measured on noise with the spectrum of photographs."""
        if self.native:
            return self.native.unit
        side = max(_PROBE_SIDE, 4 * self.factor)
        basis = cosines(side)
        frequencies = torch.arange(side).square()
        amplitudes = (frequencies[:, None] + frequencies + 1).rsqrt()
        noise = Noise(0, range(4), (1, side, side), Stream.CALIBRATION).start()
        images = (basis.T @ (noise * amplitudes) @ basis).expand(-1, self.image.channels, -1, -1)
        images = (images * _PIXELS_DEVIATION / images.std()).clamp(-1, 1)
        with torch.no_grad():
            latents = self.encode(images.to(self.device))
        return float(latents.var((0, 2, 3)).mean().sqrt() / images.std())

    def mask(self, painted: Tensor) -> Tensor:
        return F.max_pool2d(painted.float(), self.factor, ceil_mode=True).bool()

    def encode(self, data: Tensor) -> Tensor:
        def encode(part: Tensor) -> Tensor:
            encoded = self._method("encode")(part)
            return encoded.latent_dist.mode() if "latent_dist" in encoded else encoded.latents

        padding = (0, -data.shape[3] % self.factor, 0, -data.shape[2] % self.factor)
        return (self._in_slices(encode, F.pad(data, padding, mode="replicate")) - self.shift) * self.scale

    def decode(self, x: Tensor) -> Tensor:
        images = self._in_slices(
            lambda part: self._method("decode")(part).sample, x / self.scale + self.shift
        )
        return images[..., : self.image.height, : self.image.width]

    def _method(self, name: str) -> Callable[[Tensor], Any]:
        autoencoder = self.autoencoder()
        pixels = self.image.height * self.image.width
        if self.native is None or pixels <= _MAX_UNTILED_PIXELS:
            return getattr(autoencoder, name)
        if not hasattr(autoencoder, f"tiled_{name}"):
            raise InputError(
                f"This model's autoencoder takes up to {_MAX_UNTILED_PIXELS:,} pixels. Cut the image up."
            )
        return getattr(autoencoder, f"tiled_{name}")

    def _in_slices(self, function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        """Apply `function` a few images at a time. For a gradient each slice runs again, to save memory."""
        parts = batch.to(self.autoencoder().dtype).split(
            max(1, _PIXELS_AT_ONCE // math.prod(self.image.shape[1:]))
        )
        recomputes = batch.requires_grad and len(parts) > 1
        return torch.cat(
            [
                checkpoint(function, part, use_reentrant=False) if recomputes else function(part)
                for part in parts
            ]
        ).float()
