"""Convolutions in 8-bit integers on oneDNN, with the range of each image taken from that image alone."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.acceleration import onednn


class Int8Conv(nn.Module):
    """Close to `convolution`. `peaks` is the usual largest size of each input channel.

    Half of each channel's size moves into the weights, so that loud channels do not drown the quiet ones
    (Xiao et al. 2023).
    """

    def __init__(self, weight: Tensor, bias: Tensor, peaks: Tensor) -> None:
        super().__init__()
        balance = (peaks.clamp(min=1e-3) / weight.abs().amax((0, 2, 3)).clamp(min=1e-6)).sqrt()
        weight = weight * balance[:, None, None]
        self.shrink = (1 / balance)[:, None, None]
        self.offset = bias[:, None, None]
        self.steps = weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / (63 if saturates() else 127)
        whole = (weight / self.steps[:, None, None, None]).round()
        self.summed_taps = whole.sum(1, keepdim=True) * self.steps[:, None, None, None]
        self.packed = onednn.pack_int8(whole, self.steps)

    def forward(self, x: Tensor) -> Tensor:
        low = (x.amin((2, 3), keepdim=True) * self.shrink).amin(1, keepdim=True)
        high = (x.amax((2, 3), keepdim=True) * self.shrink).amax(1, keepdim=True)
        step = ((high - low) / 255).clamp(min=1e-12)
        scaled = x.float()
        spare = None if scaled is x else scaled
        scaled = torch.addcmul(0.5 - low / step, scaled, self.shrink / step, out=spare)
        # The cast cuts off, so the added half rounds. torch vectorises it only by way of a signed type.
        whole = scaled.to(torch.int16).to(torch.uint8)
        padding = self.summed_taps.shape[2] // 2
        # A zero point would cost a fifth of the speed. What `low` adds is a fixed map, times `low`.
        with torch.autocast("cpu", enabled=False):
            of_low = F.conv2d(torch.ones(1, 1, *x.shape[2:]), self.summed_taps, padding=padding)
        of_low = of_low.contiguous(memory_format=torch.channels_last)
        result = onednn.convolve_int8(whole, self.packed, self.steps, padding)
        return torch.addcmul(self.offset, result, step, out=result).addcmul_(of_low, low).to(x.dtype)


class Int8Linear(Int8Conv):
    """For tokens of the shape (batch, positions, channels)."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]


@cache
def saturates() -> bool:
    """Without VNNI, x86 adds pairs of 8-bit products in 16 bits, which overflow. Weights then get 7 bits."""
    ones = torch.ones(16)
    brightest = torch.full((1, 64, 4, 4), 255, dtype=torch.uint8).contiguous(
        memory_format=torch.channels_last
    )
    total = onednn.convolve_int8(brightest, onednn.pack_int8(torch.full((16, 64, 3, 3), 127), ones), ones, 1)
    return float(total[0, 0, 1, 1]) != 255 * 127 * 64 * 9
