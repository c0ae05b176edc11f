"""Between the user's data and the state that a sampler walks."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from driftguide.data.pixels import ImageFormat


class Codec(Protocol):
    @property
    def image(self) -> ImageFormat:
        """What decoded data is."""

    @property
    def bounded(self) -> bool:
        """Whether the state lies in [−1, 1], so that predictions can be clipped."""

    def encode(self, data: Tensor) -> Tensor: ...

    def decode(self, x: Tensor) -> Tensor:
        """Differentiable, so that a guide can score the data."""


@dataclass(frozen=True)
class Pixels:
    """The state is the image itself."""

    image: ImageFormat
    bounded: bool = True

    def encode(self, data: Tensor) -> Tensor:
        return data

    def decode(self, x: Tensor) -> Tensor:
        return x
