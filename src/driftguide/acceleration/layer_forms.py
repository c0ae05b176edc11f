"""Choosing the fastest form of one layer on a CPU."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from driftguide.acceleration import processor
from driftguide.acceleration.exact_conv import ExactConv, direct
from driftguide.acceleration.gradients import WithGradient
from driftguide.acceleration.int8 import Int8Conv, Int8Linear, saturates
from driftguide.acceleration.packed import PackedConv, PackedLinear
from driftguide.acceleration.upsampling import CornerUpsample
from driftguide.acceleration.winograd import POINTS, TILE
from driftguide.networks.layers import Upsample

Precision = Literal["float32", "bfloat16", "int8"]
MapSize = tuple[int, int]
# In narrower layers, the passes around Winograd's multiplication cost more than it saves.
WINOGRAD_WIDTH = 64
# Winograd's kernels are four times the size, which only a large enough map pays for.
_WEIGHTS_A_POSITION = 2048
# Without VNNI, int8 only doubles the rate of multiplying. On a map of this size, Winograd's form gains more.
_LARGE_MAP = 256


@dataclass
class LayerForms:
    """Makes the fast forms of one network's layers, within one budget of memory."""

    precision: Precision
    room: int = 2**30
    """The bytes that are left for Winograd's kernels."""

    @property
    def products_in_16_bits(self) -> bool:
        """Whether the layers that are not in int8 multiply in bfloat16."""
        return self.precision == "bfloat16" or (self.precision == "int8" and processor.has_fast_bfloat16())

    def faster(self, layer: nn.Module, size: MapSize, peaks: Tensor | None, *, after_silu: bool) -> nn.Module:
        """The fast form of a layer with outputs of that `size`. int8 needs its input's `peaks`."""
        fast = self._form(layer, size, peaks, after_silu=after_silu)
        if fast is layer:
            return layer
        # A gradient has no calibration, so its channels all get the same peak.
        even = None if peaks is None else torch.ones(())
        return WithGradient(layer, fast, partial(self._form, size=size, peaks=even), self.products_in_16_bits)

    def _form(
        self, layer: nn.Module, size: MapSize, peaks: Tensor | None, after_silu: bool = False
    ) -> nn.Module:
        if isinstance(layer, nn.Linear):
            return self._linear(layer)
        assert isinstance(layer, nn.Conv2d)
        assert layer.bias is not None
        lossy = peaks is not None or self.products_in_16_bits
        if isinstance(layer, Upsample) and lossy:
            return CornerUpsample(layer, partial(self._form, size=(size[0] // 2, size[1] // 2), peaks=peaks))
        suits_winograd = self._suits_winograd(layer, size)
        beats_int8 = suits_winograd and math.prod(size) >= _LARGE_MAP
        if peaks is not None and not (beats_int8 and saturates()):
            return Int8Conv(layer.weight, layer.bias, peaks, after_silu=after_silu)
        if self.products_in_16_bits:
            return PackedConv(layer, torch.bfloat16) if processor.runs_bfloat16() else layer
        if not suits_winograd:
            return direct(layer)
        self.room -= _winograd_bytes(layer)
        return ExactConv(layer)

    def _linear(self, layer: nn.Linear) -> nn.Module:
        if self.products_in_16_bits:
            return PackedLinear(layer) if processor.runs_bfloat16() else layer
        if self.precision == "int8":
            return Int8Linear(layer.weight[..., None, None], layer.bias, torch.ones(()))
        return PackedLinear(layer) if processor.packs_float32_products() else layer

    def _suits_winograd(self, layer: nn.Conv2d, size: MapSize) -> bool:
        """Whether Winograd's form fits the layer and the memory, and may pay."""
        fits = layer.kernel_size == (3, 3) and layer.stride == (1, 1) and _winograd_bytes(layer) <= self.room
        wide = min(layer.in_channels, layer.out_channels) >= WINOGRAD_WIDTH
        weights = layer.in_channels * layer.out_channels
        return fits and wide and min(size) >= 2 * TILE and weights <= _WEIGHTS_A_POSITION * math.prod(size)


def _winograd_bytes(layer: nn.Conv2d) -> int:
    return 4 * layer.in_channels * layer.out_channels * POINTS**2
