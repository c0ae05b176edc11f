"""Layers for bfloat16 on a CPU, where plain autocast leaves half of the speed unused."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.acceleration import onednn
from driftguide.networks.layers import Downsample, Upsample

_USUAL_BATCH = 16
_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))
# Below this many positions, torch's channels-last group norm is several times slower in 16 bits than in 32.
_LARGE_MAP = 1024


class PackedConv(nn.Module):
    """Close to `layer`, whose output has that `size`. Its weights are cast and laid out for oneDNN once."""

    def __init__(self, layer: nn.Conv2d, size: tuple[int, int]) -> None:
        super().__init__()
        assert layer.bias is not None
        assert not isinstance(layer.padding, str)
        self.pads_far_sides = isinstance(layer, Downsample) and layer.padding == (0, 0)
        self.geometry = (layer.padding, layer.stride, layer.dilation, 1)
        sides = [side * layer.stride[0] + self.pads_far_sides for side in size]
        self.packed = onednn.pack_convolution(
            layer.weight.detach().bfloat16(), self.geometry, [_USUAL_BATCH, layer.in_channels, *sides]
        )
        self.offset = layer.bias.detach().bfloat16()

    def forward(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        if self.pads_far_sides:
            x = F.pad(x, (0, 1, 0, 1))
        x = x.to(torch.bfloat16, memory_format=torch.channels_last)
        return onednn.convolve(x, self.packed, self.offset, self.geometry)


class PackedUpsample(nn.Module):
    """Close to `layer`. Each of the four pixels that one turns into is a 2×2 convolution of the small map."""

    def __init__(self, layer: Upsample, size: tuple[int, int]) -> None:
        super().__init__()
        taps = layer.summed_taps().detach()
        self.corners = nn.ModuleList()
        for row, column in _CORNERS:
            corner = nn.Conv2d(layer.in_channels, layer.out_channels, 2, padding=1, device="meta")
            corner.weight = nn.Parameter(taps[..., row::2, column::2].contiguous())
            corner.bias = layer.bias
            self.corners.append(PackedConv(corner, (size[0] // 2, size[1] // 2)))

    def forward(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        count, channels, height, width = x.shape
        doubled = x.new_empty(count, 2 * height, 2 * width, channels, dtype=torch.bfloat16).movedim(-1, 1)
        for (row, column), corner in zip(_CORNERS, self.corners, strict=True):
            doubled[..., row::2, column::2] = corner(x)[..., row : row + height, column : column + width]
        return doubled


class WideningNorm(nn.Module):
    """Equals `norm`, and takes small maps through float32."""

    def __init__(self, norm: nn.GroupNorm) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x if x.shape[2] * x.shape[3] >= _LARGE_MAP else x.float()).to(x.dtype)
