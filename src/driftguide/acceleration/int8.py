"""Convolutions in 8-bit integers on oneDNN, with the range of each image taken from that image alone."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.acceleration import onednn

_SILU_FLOOR = -0.2785
_HALF = torch.tensor(0.5)
_BYTE = torch.tensor(255.0)


class Int8Conv(nn.Module):
    """An int8 convolution of stride 1. `peaks` is the usual largest size of each input channel.

    Half of each channel's size moves into the weights, so that loud channels do not drown the quiet ones
    (Xiao et al. 2023). The input is then lifted to start at 0, as a zero point would be slower. With
    `after_silu` the lift is known beforehand, and the input is written over.
    """

    def __init__(self, weight: Tensor, bias: Tensor, peaks: Tensor, *, after_silu: bool = False) -> None:
        super().__init__()
        balance = (peaks.clamp(min=1e-3) / weight.abs().amax((0, 2, 3)).clamp(min=1e-6)).sqrt()
        self.shrink = (1 / balance)[:, None, None]
        self.known_lift = -_SILU_FLOOR * self.shrink if after_silu else None
        self.offset = bias.detach()[:, None, None]
        weight = weight.detach() / self.shrink
        steps = weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / (63 if saturates() else 127)
        quantised = (weight / steps[:, None, None, None]).round()
        self.convolve = onednn.Int8Convolution(quantised, steps / 255)
        lifted = quantised if self.known_lift is None else quantised * self.known_lift
        self.lift_taps = lifted.sum(1, keepdim=True) * steps[:, None, None, None]
        self._maps: dict[tuple[int, ...], tuple[Tensor, Tensor]] = {}

    def forward(self, x: Tensor) -> Tensor:
        of_lift, offset = self._offsets(x.shape[2:])
        lift = self.known_lift
        if lift is None:
            lift = (x.amin((2, 3), keepdim=True) * self.shrink).amin(1, keepdim=True).neg_()
        # Whole rows at a time take half as long as both axes at once.
        highest = x.movedim(1, -1).amax(1).amax(1)[..., None, None]
        top = torch.addcmul(lift, highest, self.shrink).amax(1, keepdim=True)
        gain = torch.div(_BYTE, top.clamp_(min=1e-30))
        spare = x if lift is self.known_lift else None
        # The cast cuts off, so the added half rounds.
        scaled = torch.addcmul(torch.addcmul(_HALF, lift, gain), x, self.shrink * gain, out=spare)
        result = self.convolve(onednn.as_bytes(scaled))
        torch.addcmul(offset, result, top, out=result)
        return result if lift is self.known_lift else result.addcmul_(of_lift, lift, value=-1)

    def _offsets(self, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """What a lift of 1 adds to the output, which is less at the edges, and the bias less a known lift."""
        maps = self._maps
        if size not in maps:
            of_lift = F.conv2d(torch.ones(1, 1, *size), self.lift_taps, padding=self.convolve.padding)
            of_lift = of_lift.contiguous(memory_format=torch.channels_last)
            offset = self.offset if self.known_lift is None else self.offset - of_lift
            maps = self._maps = {size: (of_lift, offset)}
        return maps[size]


class Int8Linear(Int8Conv):
    """An int8 linear layer, for tokens of the shape (batch, positions, channels)."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]


@cache
def saturates() -> bool:
    """Whether sums of int8 products overflow, as they do on x86 without VNNI. Weights then get 7 bits."""
    brightest = torch.full((1, 64, 4, 4), 255, dtype=torch.uint8).to(memory_format=torch.channels_last)
    total = onednn.Int8Convolution(torch.full((16, 64, 3, 3), 127), torch.ones(16))(brightest)
    return float(total[0, 0, 1, 1]) != 255 * 127 * 64 * 9
