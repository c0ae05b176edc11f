"""Doubling a map and convolving it, with 4/9 of the arithmetic."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from driftguide.networks.layers import Upsample

_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))


class CornerUpsample(nn.Module):
    """An `Upsample` in which each of the four pixels that one becomes is a 2×2 convolution of the input."""

    def __init__(self, layer: Upsample, speed_up: Callable[[nn.Conv2d], nn.Module]) -> None:
        super().__init__()
        assert layer.bias is not None
        taps = layer.summed_taps().detach()
        corners = nn.Conv2d(layer.in_channels, 4 * layer.out_channels, 2, padding=1, device="meta")
        corners.weight = nn.Parameter(torch.cat([taps[..., row::2, column::2] for row, column in _CORNERS]))
        corners.bias = nn.Parameter(layer.bias.repeat(4))
        self.corners = speed_up(corners)

    def forward(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        doubled = x.new_empty(count, 2 * height, 2 * width, channels).movedim(-1, 1)
        for (row, column), corner in zip(_CORNERS, self.corners(x).chunk(4, dim=1), strict=True):
            doubled[..., row::2, column::2] = corner[..., row : row + height, column : column + width]
        return doubled
