"""Layers whose weights are cast and laid out for oneDNN once, and not in every call."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.acceleration import onednn
from driftguide.networks.layers import Downsample

_USUAL_BATCH = 16
_USUAL_TOKENS = 4096


class PackedConv(nn.Module):
    """A convolution with outputs of that `size`, which multiplies in `dtype`."""

    def __init__(self, layer: nn.Conv2d, size: tuple[int, int], dtype: torch.dtype) -> None:
        super().__init__()
        assert layer.bias is not None
        assert not isinstance(layer.padding, str)
        self.pads_far_sides = isinstance(layer, Downsample) and layer.padding == (0, 0)
        self.geometry = (layer.padding, layer.stride, layer.dilation, 1)
        sides = [side * layer.stride[0] + self.pads_far_sides for side in size]
        self.packed = onednn.pack_convolution(
            layer.weight.detach().to(dtype), self.geometry, [_USUAL_BATCH, layer.in_channels, *sides]
        )
        self.offset = layer.bias.detach().to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        cast = x.to(self.offset.dtype, memory_format=torch.channels_last)
        if self.pads_far_sides:
            cast = F.pad(cast, (0, 1, 0, 1))
        return onednn.convolve(cast, self.packed, self.offset, self.geometry).to(x.dtype)


class PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.packed = onednn.pack_linear(layer.weight.detach(), _USUAL_TOKENS)
        self.offset = layer.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        return onednn.linear(x, self.packed, self.offset)
