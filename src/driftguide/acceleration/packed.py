"""Layers whose weights are cast and laid out for oneDNN once, and not in every call."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.acceleration import onednn
from driftguide.networks.layers import Downsample

_USUAL_TOKENS = 4096


class PackedConv(nn.Module):
    """A convolution that multiplies in `dtype`."""

    def __init__(self, layer: nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__()
        assert layer.bias is not None
        assert not isinstance(layer.padding, str)
        self.dtype = dtype
        self.pads_far_sides = isinstance(layer, Downsample) and layer.padding == (0, 0)
        self.convolve = onednn.Convolution(
            lambda: layer.weight.detach().to(dtype),
            layer.weight.shape,
            (layer.padding, layer.stride, layer.dilation, 1),
            layer.bias.detach().to(dtype),
        )

    def forward(self, x: Tensor) -> Tensor:
        cast = x.to(self.dtype, memory_format=torch.channels_last)
        if self.pads_far_sides:
            cast = F.pad(cast, (0, 1, 0, 1))
        return self.convolve(cast).to(x.dtype)


class PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.packed = onednn.pack_linear(layer.weight.detach(), _USUAL_TOKENS)
        self.offset = layer.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        return onednn.linear(x, self.packed, self.offset)
