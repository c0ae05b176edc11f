"""A 3×3 convolution in float32 with a quarter of the multiplications or fewer (Lavin and Gray 2016).

A tile of outputs is the product of two polynomials. Both are evaluated at a few points, where the product is
one matrix multiplication over the channels, and the result is interpolated back.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Points close to 1 in size, with their negatives and inverses, keep the rounding small.
_POINTS = {4: (0, 2 / 3, -2 / 3, 1.5, -1.5), 8: (0, 0.4, -0.4, 0.8, -0.8, 1.25, -1.25, 2.5, -2.5)}
# Images go through in groups: enough tiles to keep the multiplication busy, few enough to stay in the cache.
_TILES_AT_ONCE = 256


class WinogradConv(nn.Module):
    """Equals `convolution`, which has padding 1. With `doubles`, each pixel is first repeated 2×2."""

    def __init__(self, convolution: nn.Conv2d, tile: int, *, doubles: bool = False) -> None:
        super().__init__()
        self.tile, self.stride = tile, tile // 2 if doubles else tile
        self.to_points, kernel_to_points, self.from_points = _transforms(tile, doubles)
        taps = convolution.weight.detach().permute(2, 3, 1, 0)
        both_ways = torch.kron(kernel_to_points, kernel_to_points)
        self.kernels = (both_ways @ taps.reshape(9, -1)).unflatten(1, taps.shape[2:])
        self.offset = torch.zeros(taps.shape[3]) if convolution.bias is None else convolution.bias.detach()

    def forward(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        (count, channels, height, width), tile, stride = x.shape, self.tile, self.stride
        (points, window), outputs = self.to_points.shape, len(self.offset)
        rows, columns = -(-height // stride), -(-width // stride)
        padding = (0, 0, 1, 1 + -width % stride, 1, 1 + -height % stride)
        result = x.new_empty(count, rows, tile, columns, tile, outputs)
        size = max(1, _TILES_AT_ONCE // (rows * columns))
        for part, out in zip(x.permute(0, 2, 3, 1).split(size), result.split(size), strict=True):
            tiles = F.pad(part, padding).unfold(1, window, stride).unfold(2, window, stride)
            values = self.to_points @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(window, -1)
            values = self.to_points @ values.view(points, window, -1)
            values = self.from_points @ (values.view(points**2, -1, channels) @ self.kernels).view(points, -1)
            values = self.from_points @ values.view(tile, points, -1)
            torch.add(
                values.view(tile, tile, -1, rows, columns, outputs).permute(2, 3, 0, 4, 1, 5),
                self.offset,
                out=out,
            )
        image = result.view(count, rows * tile, columns * tile, outputs).permute(0, 3, 1, 2)
        return image[..., : height * tile // stride, : width * tile // stride]


@cache
def _transforms(tile: int, doubles: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Bᵀ, G and Aᵀ of the paper, in one dimension."""
    points = torch.tensor(_POINTS[tile], dtype=torch.float64)

    def powers(count: int) -> Tensor:
        """The last row is the point at infinity, which picks the leading coefficient."""
        return torch.cat([points[:, None] ** torch.arange(count), torch.eye(count, dtype=torch.float64)[-1:]])

    data, kernel, back = powers(tile + 2).inverse().T, powers(3), powers(tile).T
    if doubles:
        data = data @ F.one_hot((torch.arange(tile + 2) + 1) // 2).double()
    return data.float().contiguous(), kernel.float(), back.float().contiguous()
