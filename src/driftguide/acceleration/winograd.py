"""A 3×3 convolution in float32 with a quarter of the multiplications (Lavin and Gray 2016).

A tile of outputs is the product of two polynomials. Both are evaluated at a few points, where the product is
one matrix multiplication over the channels, and the result is interpolated back.
"""

from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.acceleration import onednn
from driftguide.networks.layers import Upsample

TILE = 4
POINTS = TILE + 2
# Points close to 1 in size, with their negatives and inverses, keep the rounding small.
_FINITE_POINTS = (0, 2 / 3, -2 / 3, 1.5, -1.5)


class WinogradConv(nn.Module):
    """The Winograd form of a `layer` with padding 1. That of an `Upsample` repeats the pixels too."""

    # Images go through in groups: enough tiles to keep the product busy, few enough to stay in the cache.
    TILES_AT_ONCE = 256

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        assert layer.bias is not None
        doubles = isinstance(layer, Upsample)
        self.stride = TILE // 2 if doubles else TILE
        self.to_points, _, self.from_points = _transforms(doubles)
        self.kernels = cache(partial(_kernels, layer))
        self.offset = layer.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        outputs = len(self.offset)
        rows = -(-height // self.stride)
        columns = -(-width // self.stride)
        result = x.new_empty(count, rows, TILE, columns, TILE, outputs)
        groups = -(-count * rows * columns // self.TILES_AT_ONCE)
        for part, out in zip(x.permute(0, 2, 3, 1).chunk(groups), result.chunk(groups), strict=True):
            values = self._at_points(part.flatten(2))
            values = self._at_points(values.view(-1, width, channels))
            tiles = self._convolve(values.view(-1, POINTS**2, channels))
            tiles = tiles.unflatten(0, (columns, rows, -1)).permute(2, 1, 3, 0, 4, 5)
            torch.add(tiles, self.offset, out=out)
        image = result.view(count, rows * TILE, columns * TILE, outputs).permute(0, 3, 1, 2)
        return image[..., : height * TILE // self.stride, : width * TILE // self.stride]

    def _at_points(self, lines: Tensor) -> Tensor:
        """(batch, length, values) -> (windows, batch, points, values).

        Each window is read where it lies. At an edge, the matrix is cut in the place of padding.
        """
        count, length, size = lines.shape
        starts = range(-1, length - 1, self.stride)
        result = lines.new_empty(len(starts), count, POINTS, size)
        to_points = self.to_points.expand(count, -1, -1)
        for start, out in zip(starts, result.unbind(), strict=True):
            first = max(start, 0)
            end = min(start + to_points.shape[2], length)
            torch.bmm(to_points[..., first - start : end - start], lines[:, first:end], out=out)
        return result

    def _convolve(self, values: Tensor) -> Tensor:
        """(tiles, points², channels) -> (tiles, y, x, outputs)."""
        products = torch.bmm(values.transpose(0, 1), self.kernels().mT)
        tiles = self.from_points @ products.view(POINTS, -1)
        tiles = self.from_points @ tiles.view(TILE, POINTS, -1)
        return tiles.view(TILE, TILE, len(values), -1).movedim(2, 0)


class GroupedWinogradConv(WinogradConv):
    """A Winograd convolution in oneDNN, for processors on which torch's own matrix products are slow.

    The products at all the points are one 1×1 convolution, with a group for each point.
    """

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__(layer)
        shape = (POINTS**2 * layer.out_channels, layer.in_channels, 1, 1)
        geometry = ((0, 0), (1, 1), (1, 1), POINTS**2)
        self.multiply = onednn.Convolution(lambda: _kernels(layer).view(shape), shape, geometry)

    def _convolve(self, values: Tensor) -> Tensor:
        count = len(values)
        products = self.multiply(values.view(1, 1, count, -1).movedim(-1, 1))
        tiles = self.from_points @ products.movedim(1, -1).reshape(count, POINTS, -1)
        tiles = self.from_points @ tiles.view(count * TILE, POINTS, -1)
        return tiles.view(count, TILE, TILE, -1)


def _kernels(layer: nn.Conv2d) -> Tensor:
    """The layer's kernels at the points, as (points², outputs, inputs)."""
    to_points = _transforms(False)[1]
    taps = layer.weight.detach().permute(2, 3, 0, 1)
    return (torch.kron(to_points, to_points) @ taps.reshape(9, -1)).unflatten(1, taps.shape[2:])


@cache
def _transforms(doubles: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Bᵀ, G and Aᵀ of the paper, in one dimension."""
    points = torch.tensor(_FINITE_POINTS, dtype=torch.float64)

    def powers(count: int) -> Tensor:
        """The last row is the point at infinity, which picks the leading coefficient."""
        return torch.cat([points[:, None] ** torch.arange(count), torch.eye(count, dtype=torch.float64)[-1:]])

    data = powers(POINTS).inverse().T
    kernel = powers(3)
    back = powers(TILE).T
    if doubles:
        data = data @ F.one_hot((torch.arange(POINTS) + 1) // 2).double()
    return data.float().contiguous(), kernel.float(), back.float().contiguous()
