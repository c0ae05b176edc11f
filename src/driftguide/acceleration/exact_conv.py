"""A 3×3 convolution in float32, by the algorithm that this machine runs fastest for each input."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn

from driftguide.acceleration import processor
from driftguide.acceleration.packed import PackedConv
from driftguide.acceleration.timing import Trial, fastest_first
from driftguide.acceleration.upsampling import CornerUpsample
from driftguide.acceleration.winograd import TILE, GroupedWinogradConv, WinogradConv
from driftguide.networks.layers import Upsample
from driftguide.support.devices import HOST

# Fewer tiles never pay for reading Winograd's larger kernels.
MIN_TILES = 16
# More tiles or channels than these do not change which algorithm is fastest.
_TIMED_TILES = 64
_TIMED_WIDTH = 256
_USUALLY_PAYS = 32 * 128


def direct(layer: nn.Conv2d) -> nn.Module:
    if not processor.has_onednn():
        return layer
    return CornerUpsample(layer, direct) if isinstance(layer, Upsample) else PackedConv(layer, torch.float32)


_ALGORITHMS: dict[str, Callable[[nn.Conv2d], nn.Module]] = {
    "direct": direct,
    "winograd": WinogradConv,
    "grouped winograd": GroupedWinogradConv,
}


class ExactConv(nn.Module):
    """Each algorithm's form of the layer is made when it is first used."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.form = cache(lambda algorithm: _ALGORITHMS[algorithm](layer))
        self.tile = TILE // 2 if isinstance(layer, Upsample) else TILE
        self.width = _power_of_two(min(layer.in_channels, layer.out_channels, _TIMED_WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        tiles = x[:, 0].numel() // self.tile**2
        if tiles < MIN_TILES:
            return self.form("direct")(x)
        timed_tiles = _power_of_two(min(tiles, _TIMED_TILES))
        return self.form(fastest_algorithm(self.width, timed_tiles, torch.get_num_threads()))(x)


@cache
def fastest_algorithm(width: int, tiles: int, threads: int) -> str:
    """The fastest for a layer of that width and for that many tiles."""
    usual = ["winograd"]
    if processor.runs_x86_kernels():
        usual.insert(0 if processor.is_amd() else 1, "grouped winograd")
    usual.insert(len(usual) if tiles * width >= _USUALLY_PAYS else 0, "direct")

    def trial(algorithm: str) -> Trial:
        form = _ALGORITHMS[algorithm](nn.Conv2d(width, width, 3, padding=1).requires_grad_(False))
        x = torch.rand(tiles // MIN_TILES, MIN_TILES, TILE**2, width).movedim(-1, 1)
        return [(partial(form, x), 1)]

    return fastest_first(("convolution", width, tiles), usual, trial, HOST)[0]


def _power_of_two(number: int) -> int:
    return 1 << number.bit_length() - 1
