"""A copy of a U-Net that shares its weights, with each heavy layer swapped for a faster form."""

import copy
import math
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from driftguide.acceleration import processor
from driftguide.acceleration.bfloat16 import PackedConv, PackedUpsample, WideningNorm
from driftguide.acceleration.in_place import InPlaceBlock
from driftguide.acceleration.int8 import Int8Conv, Int8Linear
from driftguide.acceleration.products import GroupedWinogradConv, PackedLinear, unfused_attention
from driftguide.acceleration.winograd import POINTS, TILE, WinogradConv
from driftguide.networks.layers import Attention, ResidualBlock, Upsample
from driftguide.networks.unet import UNet, UNetConfig
from driftguide.support.devices import without_tf32

Precision = Literal["float32", "bfloat16", "int8"]
# In narrower layers, the passes around the multiplication cost more than it saves.
MIN_WIDTH = 128
# Winograd's kernels are four times the size, which only a large enough map pays for.
_WEIGHTS_A_POSITION = 2048
_MAX_KERNEL_BYTES = 2**30


class TunedUNet(nn.Module):
    """For inference on images of one `shape`. Only int8 needs `peaks`, from a calibration."""

    def __init__(
        self,
        unet: UNet,
        shape: tuple[int, int, int],
        precision: Precision,
        peaks: Mapping[str, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self._room = _MAX_KERNEL_BYTES
        # Around 8-bit convolutions, moving the maps is most of the work, and 16 bits halve it.
        self._in_16_bits = precision == "bfloat16" or (precision == "int8" and processor.has_fast_bfloat16())
        self.unet = copy.deepcopy(unet, {id(weight): weight for weight in unet.parameters()})
        if next(unet.parameters()).device.type != "cpu":
            return
        peaks = peaks if peaks and precision == "int8" else {}
        # The largest maps gain limit, so they get the room first.
        sizes = {name: _output_size(unet.config, name, shape) for name in wide_layers(unet)}
        for name, size in sorted(sizes.items(), key=lambda item: -min(item[1])):
            if faster := self._faster(unet.get_submodule(name), size, peaks.get(name)):
                self.unet.set_submodule(name, faster)
        for name, part in reversed(list(self.unet.named_modules())):
            if isinstance(part, nn.GroupNorm) and self._in_16_bits:
                self.unet.set_submodule(name, WideningNorm(part))
            elif isinstance(part, Attention) and self._in_16_bits and processor.has_slow_products():
                part.kernel = unfused_attention
            elif isinstance(part, ResidualBlock):
                self.unet.set_submodule(name, InPlaceBlock(part))

    @property
    def precision(self) -> Precision:
        """What really runs, whatever was asked for."""
        if any(isinstance(layer, Int8Conv) for layer in self.modules()):
            return "int8"
        return "bfloat16" if self._in_16_bits else "float32"

    def forward(self, x: Tensor, timesteps: Tensor, *more: Any, **options: Any) -> Tensor:
        """Takes what the U-Net takes."""
        if x.requires_grad and torch.is_grad_enabled():
            # x_0 would still depend on x, so a gradient would come out, wrong and with no error.
            raise RuntimeError("The tuned network has no gradient. Use `model.denoiser` under autograd.")
        half = partial(torch.autocast, x.device.type, torch.bfloat16, cache_enabled=False)
        with torch.no_grad(), half() if self._in_16_bits else without_tf32(x.device):
            return self.unet(x, timesteps, *more, **options).float()

    def _faster(self, layer: nn.Module, size: tuple[int, int], peaks: Tensor | None) -> nn.Module | None:
        if isinstance(layer, nn.Linear):
            if self._in_16_bits:
                return None
            if peaks is not None:
                return Int8Linear(layer.weight[..., None, None], layer.bias, peaks)
            return PackedLinear(layer) if processor.has_slow_products() else None
        assert isinstance(layer, nn.Conv2d)
        assert layer.bias is not None
        if peaks is not None:
            return Int8Conv(layer.weight, layer.bias, peaks)
        if not self._in_16_bits:
            return self._winograd(layer, size)
        if not processor.runs_bfloat16():
            return None
        return PackedUpsample(layer, size) if isinstance(layer, Upsample) else PackedConv(layer, size)

    def _winograd(self, layer: nn.Conv2d, size: tuple[int, int]) -> nn.Module | None:
        weights = layer.in_channels * layer.out_channels
        needed = 4 * weights * POINTS**2
        pays = min(size) >= 2 * TILE and weights <= _WEIGHTS_A_POSITION * math.prod(size)
        if not (layer.kernel_size == (3, 3) and layer.stride == (1, 1) and pays and needed <= self._room):
            return None
        self._room -= needed
        form = GroupedWinogradConv if processor.has_slow_products() else WinogradConv
        return form(layer, doubles=isinstance(layer, Upsample))


def wide_layers(unet: UNet) -> dict[str, nn.Module]:
    return {
        name: layer
        for name, layer in unet.named_modules()
        if (isinstance(layer, nn.Conv2d) or (isinstance(layer, nn.Linear) and ".attention." in name))
        and min(layer.weight.shape[:2]) >= MIN_WIDTH
    }


def quantisable_layers(unet: UNet) -> dict[str, nn.Module]:
    """Those whose input a norm has tamed. The residual stream has outliers that 8 bits cannot hold."""
    return {
        name: layer
        for name, layer in wide_layers(unet).items()
        if name.endswith((".conv1", ".conv2")) or ".attention." in name
    }


def _output_size(config: UNetConfig, name: str, shape: tuple[int, int, int]) -> tuple[int, int]:
    """The height and width of the map that the layer of that name gives."""
    part, _, rest = name.partition(".")
    last = len(config.widths) - 1
    number = int(rest.partition(".")[0] or 0)
    level = {
        "down": number // config.blocks,
        "downsample": number + 1,
        "middle": last,
        "up": last - number // (config.blocks + 1),
        "upsample": last - number - 1,
    }.get(part, 0)
    height, width = (math.ceil(side / config.patch / 2**last) * 2 ** (last - level) for side in shape[1:])
    return height, width
