"""Learned filters that let a small U-Net remove faint noise.

To take out noise of deviation σ, a network must pass x_t's finest differences on with a gain of 1/σ, up to
100, and exactly. Narrow layers behind norms learn that slowly, and what they miss is left as grain. Here the
differences are taken beforehand, in units of σ, and the network only chooses how much of each to use.
"""

from collections.abc import Sequence
from functools import cache, reduce
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.diffusion.schedule import broadcast
from driftguide.diffusion.spectrum import cosines
from driftguide.networks.layers import zeroed

INPUTS_A_CHANNEL = 3
"""The stem takes each channel itself, and its two finest bands."""
_REACH = 2
_NEIGHBOURS = [
    (distance * down, distance * across)
    for distance in (1, _REACH)
    for down, across in product((-1, 0, 1), repeat=2)
    if down or across
]
# In units of σ. A larger difference is an edge and not noise, so it is damped.
_LARGEST_BAND = 3
_EDGE = 4


class NoiseFilters(nn.Module):
    """A gated linear filter and a predicted kernel (Bako et al. 2017), set by the U-Net's last features."""

    log_snrs: Tensor

    def __init__(self, channels: int, width: int, patch: int, timesteps: int) -> None:
        super().__init__()
        self.patch = patch
        self.register_buffer("log_snrs", torch.zeros(timesteps))
        self.linear = nn.Conv2d(INPUTS_A_CHANNEL * channels * patch**2, width, 3, padding=1)
        self.gate = nn.Conv2d(width, width, 1)
        self.out = zeroed(nn.Conv2d(width, channels * patch**2, 1))
        self.kernel = zeroed(nn.Conv2d(width, len(_NEIGHBOURS) * patch**2, 1))

    def _sigma(self, timesteps: Tensor, like: Tensor) -> Tensor:
        return broadcast((-self.log_snrs[timesteps]).sigmoid().sqrt(), like)

    def with_bands(self, x: Tensor, timesteps: Tensor) -> Tensor:
        """x_t with its two finest octaves, which keep brightness apart from colour, as colour is smoother."""
        planes = x.split(1, 1)
        components = torch.cat([_weighted_sum(planes, row) for row in _colour_basis(len(planes))], 1)
        blurred = _blurred(components, 1)
        bands = torch.cat([components - blurred, 2 * (blurred - _blurred(blurred, 2))], 1)
        limit = _LARGEST_BAND * self._sigma(timesteps, x)
        return torch.cat([x, _LARGEST_BAND * (bands / limit).tanh()], 1)

    def forward(self, x: Tensor, folded: Tensor, features: Tensor, timesteps: Tensor) -> Tensor:
        """The term to add to v. `folded` is the result of `with_bands`, folded into patches."""
        height, width = x.shape[2:]
        gated = self.out(self.linear(folded) * self.gate(features))
        both = torch.cat([gated, self.kernel(features)], 1).to(x.dtype)
        both = F.pixel_shuffle(both.contiguous(), self.patch)[..., :height, :width]
        total, weights = both.split([x.shape[1], len(_NEIGHBOURS)], 1)
        scaled = x / (_EDGE * self._sigma(timesteps, x))
        padded = F.pad(scaled, [_REACH] * 4, mode="replicate")
        for (down, across), weight in zip(_NEIGHBOURS, weights.split(1, 1), strict=True):
            neighbour = padded.narrow(2, _REACH + down, height).narrow(3, _REACH + across, width)
            difference = scaled - neighbour
            total = torch.addcmul(total, difference, weight / (1 + difference.square().mean(1, keepdim=True)))
        return total

    def within_range(self, v: Tensor, x: Tensor, timesteps: Tensor) -> Tensor:
        """The v whose x_0 is clipped to [−1, 1]. A black or white ground is then exact once it is overshot.

        In training the gradient passes the clip, or a pixel that overshot by mistake could never come back.
        """
        sigma = self._sigma(timesteps, x)
        alpha = broadcast(self.log_snrs[timesteps].sigmoid().sqrt(), x)
        x0 = alpha * x - sigma * v
        excess = (x0 - x0.clamp(-1, 1)) / sigma
        return v + (excess.detach() if self.training else excess)


@cache
def _colour_basis(channels: int) -> list[list[float]]:
    """The DCT over the channels, as plain numbers that need no copy to the device."""
    with torch.device("cpu"):
        return cosines(channels).tolist()


def _weighted_sum(planes: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    return reduce(torch.add, map(torch.mul, planes, weights))


def _blurred(x: Tensor, distance: int) -> Tensor:
    """The filter (1, 2, 1) / 4 along both axes."""
    x = F.pad(x, [distance] * 4, mode="replicate")
    for axis in (2, 3):
        side = x.shape[axis] - 2 * distance
        before, centre, after = (x.narrow(axis, start * distance, side) for start in range(3))
        x = (before + after).add_(centre, alpha=2)
    return x / 16
