"""Codecs, which convert between the user's data and the state that a sampler walks."""

from dataclasses import dataclass
from typing import Protocol

import torch.nn.functional as F
from torch import Tensor

from driftguide.data.pixels import ImageFormat
from driftguide.data.units import Axes
from driftguide.networks.decoder import Decoder


class Codec(Protocol):
    @property
    def image(self) -> ImageFormat:
        """The format of decoded data."""

    @property
    def bounded(self) -> bool:
        """Whether the state lies in [−1, 1], so that predictions can be clipped."""

    @property
    def is_exact(self) -> bool:
        """Whether data comes back from its state unchanged."""

    @property
    def unit(self) -> float:
        """How much more the state varies than the data does."""

    def encode(self, data: Tensor) -> Tensor: ...

    def decode(self, x: Tensor) -> Tensor:
        """The data of a state. It is differentiable, so that a guide can score the data."""

    def mask(self, painted: Tensor) -> Tensor:
        """The places of the state that a batch of masks over the data touches."""


@dataclass(frozen=True)
class IdentityCodec:
    """A codec whose state is the image itself."""

    image: ImageFormat
    is_exact = True
    unit = 1.0

    @property
    def bounded(self) -> bool:
        return self.image.bounded

    def mask(self, painted: Tensor) -> Tensor:
        return painted

    def encode(self, data: Tensor) -> Tensor:
        return data

    def decode(self, x: Tensor) -> Tensor:
        return x


@dataclass(frozen=True)
class Enlarging:
    """A codec whose state is a small copy of the image, to which a decoder adds the detail."""

    decoder: Decoder
    image: ImageFormat
    bounded = True
    is_exact = False
    unit = 1.0

    def mask(self, painted: Tensor) -> Tensor:
        return F.adaptive_max_pool2d(painted.float(), self.decoder.config.shape[1:]).bool()

    def encode(self, data: Tensor) -> Tensor:
        return self.decoder.shrink(data).clamp(-1, 1)

    def decode(self, x: Tensor) -> Tensor:
        return self.decoder(x)


@dataclass(frozen=True)
class Reshaped:
    """A codec whose state has the shape that a user's network takes."""

    image: ImageFormat
    axes: Axes
    bounded = False
    is_exact = True
    unit = 1.0

    def mask(self, painted: Tensor) -> Tensor:
        return self.encode(painted.expand(-1, *self.image.shape))

    def encode(self, data: Tensor) -> Tensor:
        return self.axes.from_planes(data)

    def decode(self, x: Tensor) -> Tensor:
        return self.axes.as_planes(x)
