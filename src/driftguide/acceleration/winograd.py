"""A 3×3 convolution in float32 with a quarter of the multiplications (Lavin and Gray 2016).

A tile of outputs is the product of two polynomials. Both are evaluated at a few points, where the product is
one matrix multiplication over the channels, and the result is interpolated back.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.acceleration import onednn

TILE = 4
POINTS = TILE + 2
# Points close to 1 in size, with their negatives and inverses, keep the rounding small.
_FINITE_POINTS = (0, 2 / 3, -2 / 3, 1.5, -1.5)


class WinogradConv(nn.Module):
    """The Winograd form of a `convolution` with padding 1. With `doubles`, pixels are first repeated 2×2.

    `direct` makes the form that takes over where there are too few tiles to pay for reading the kernels.
    """

    MIN_TILES = 32
    # Images go through in groups: enough tiles to keep the product busy, few enough to stay in the cache.
    TILES_AT_ONCE = 256

    def __init__(
        self, convolution: nn.Conv2d, *, doubles: bool = False, direct: Callable[[], nn.Module] | None = None
    ) -> None:
        super().__init__()
        self.direct = direct and cache(direct)
        self.stride = TILE // 2 if doubles else TILE
        self.to_points, kernel_to_points, self.from_points = _transforms(doubles)
        taps = convolution.weight.detach().permute(2, 3, 1, 0)
        both_ways = torch.kron(kernel_to_points, kernel_to_points)
        self.kernels = (both_ways @ taps.reshape(9, -1)).unflatten(1, taps.shape[2:])
        self.offset = torch.zeros(taps.shape[3]) if convolution.bias is None else convolution.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        count, _, height, width = x.shape
        stride = self.stride
        window = self.to_points.shape[1]
        outputs = len(self.offset)
        rows = -(-height // stride)
        columns = -(-width // stride)
        if self.direct and count * rows * columns < self.MIN_TILES:
            return self.direct()(x)
        padding = (0, 0, 1, 1 + -width % stride, 1, 1 + -height % stride)
        result = x.new_empty(count, rows, TILE, columns, TILE, outputs)
        size = max(1, self.TILES_AT_ONCE // (rows * columns))
        for part, out in zip(x.permute(0, 2, 3, 1).split(size), result.split(size), strict=True):
            tiles = F.pad(part, padding).unfold(1, window, stride).unfold(2, window, stride)
            torch.add(self._convolve(tiles), self.offset, out=out)
        image = result.view(count, rows * TILE, columns * TILE, outputs).permute(0, 3, 1, 2)
        return image[..., : height * TILE // stride, : width * TILE // stride]

    def _convolve(self, tiles: Tensor) -> Tensor:
        """(images, rows, columns, channels, y, x) -> (images, rows, y, columns, x, outputs)."""
        _, rows, columns, channels, window, _ = tiles.shape
        values = self.to_points @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(window, -1)
        values = self.to_points @ values.view(POINTS, window, -1)
        values = self.from_points @ (values.view(POINTS**2, -1, channels) @ self.kernels).view(POINTS, -1)
        values = self.from_points @ values.view(TILE, POINTS, -1)
        return values.view(TILE, TILE, -1, rows, columns, len(self.offset)).permute(2, 3, 0, 4, 1, 5)


class GroupedWinogradConv(WinogradConv):
    """A Winograd convolution in oneDNN, for processors on which torch's own matrix products are slow.

    The products at all the points are one 1×1 convolution, with a group for each point.
    """

    TILES_AT_ONCE = 128
    GEOMETRY = ((0, 0), (1, 1), (1, 1), POINTS**2)

    def __init__(self, convolution: nn.Conv2d, **options: Any) -> None:
        super().__init__(convolution, **options)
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
