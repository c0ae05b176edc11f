"""A classifier of latents, which sees them on the scale of images whatever their own scale is."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from driftguide.diffusion.schedule import Level, broadcast
from driftguide.support.records import Record


class LatentSpace(Record):
    digest: str
    """The digest of the autoencoder's weights."""
    means: tuple[float, ...]
    """The mean of each channel."""
    unit: PositiveFloat
    """The scale at which (z − mean) / unit varies as much as pixels do."""


class OnLatents(nn.Module):
    """(x_t, level) -> logits. Dividing the signal by a factor is the same as seeing it at another level."""

    means: Tensor

    def __init__(self, network: nn.Module, space: LatentSpace) -> None:
        super().__init__()
        self.network = network
        self.unit = space.unit
        self.register_buffer("means", torch.tensor(space.means)[:, None, None])

    def forward(self, x: Tensor, level: Level) -> Tensor:
        signal = level.alpha_bar * self.unit**2
        power = signal + level.sigma.square()
        centred = x - broadcast(level.alpha, x) * self.means
        return self.network(centred / broadcast(power.sqrt(), x), Level(level.index, signal / power))
