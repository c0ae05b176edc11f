"""Winograd's matrix products in oneDNN, for processors on which torch's own are slow."""

from typing import Any

from torch import Tensor, nn

from driftguide.acceleration import onednn
from driftguide.acceleration.winograd import POINTS, TILE, WinogradConv


class GroupedWinogradConv(WinogradConv):
    """The products at all the points are one 1×1 convolution, with a group for each point."""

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
