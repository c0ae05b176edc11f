"""Layers that send their matrix products to oneDNN, for processors on which torch's own are slow."""

import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.acceleration import onednn
from driftguide.acceleration.winograd import POINTS, TILE, WinogradConv

_USUAL_TOKENS = 4096
# The scores are held whole, and grow as the square of this.
_MAX_POSITIONS = 256


class GroupedWinogradConv(WinogradConv):
    """The products at all the points are one 1×1 convolution, with a group for each point."""

    TILES_AT_ONCE = 128
    GEOMETRY = ((0, 0), (1, 1), (1, 1), POINTS**2)

    def __init__(self, convolution: nn.Conv2d, *, doubles: bool = False) -> None:
        super().__init__(convolution, doubles=doubles)
        self.kernels = onednn.pack_convolution(
            self.kernels.mT.flatten(0, 1)[..., None, None],
            self.GEOMETRY,
            [1, POINTS**2 * convolution.in_channels, self.TILES_AT_ONCE, 1],
        )

    def _convolve(self, tiles: Tensor) -> Tensor:
        _, rows, columns, channels, window, _ = tiles.shape
        outputs = len(self.offset)
        values = self.to_points @ tiles.movedim(3, -1).reshape(-1, window, window * channels)
        values = self.to_points @ values.view(-1, window, channels)
        values = values.view(1, -1, 1, POINTS**2 * channels).movedim(-1, 1)
        values = onednn.convolve(values, self.kernels, None, self.GEOMETRY)
        values = self.from_points @ values.movedim(1, -1).reshape(-1, POINTS, POINTS * outputs)
        values = self.from_points @ values.view(-1, POINTS, outputs)
        return values.view(-1, rows, columns, TILE, TILE, outputs).transpose(2, 3)


class PackedLinear(nn.Module):
    """Equals `layer`, in float32."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.packed = onednn.pack_linear(layer.weight.detach(), _USUAL_TOKENS)
        self.offset = layer.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        return onednn.linear(x, self.packed, self.offset)


def unfused_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """In bfloat16, torch gives plain products to oneDNN, and fused attention to MKL."""
    if query.shape[-2] > _MAX_POSITIONS:
        return F.scaled_dot_product_attention(query, key, value)
    return (query @ key.mT).mul_(query.shape[-1] ** -0.5).softmax(-1) @ value
