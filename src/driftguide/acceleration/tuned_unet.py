"""A copy of a U-Net that shares its weights, with each heavy layer swapped for a faster form."""

import copy
import math
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from driftguide.acceleration.int8 import Int8Conv, Int8Linear
from driftguide.acceleration.winograd import WinogradConv
from driftguide.networks.layers import Upsample
from driftguide.networks.unet import DeepFeatures, UNet, UNetConfig

Precision = Literal["float32", "near-float32", "bfloat16", "int8", "int8+bfloat16"]
# In narrower layers, the passes around the multiplication cost more than it saves.
LEAST_WIDTH = 128
# Winograd's kernels are 4 to 11 times the size, which only a large enough map pays for.
_WEIGHTS_A_POSITION = {4: 2048, 8: 512}
_MOST_KERNEL_BYTES = 2**30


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
        self.precision, self._room = precision, _MOST_KERNEL_BYTES
        self.unet = copy.deepcopy(unet, {id(weight): weight for weight in unet.parameters()})
        if next(unet.parameters()).device.type != "cpu":
            return
        # The largest maps gain most, so they get the room first.
        sizes = {name: _output_size(unet.config, name, shape) for name in wide_layers(unet)}
        for name, size in sorted(sizes.items(), key=lambda item: -min(item[1])):
            layer = unet.get_submodule(name)
            if "int8" in precision and peaks and name in peaks:
                assert isinstance(layer, nn.Conv2d | nn.Linear)
                assert layer.bias is not None
                weight = layer.weight if layer.weight.ndim == 4 else layer.weight[..., None, None]
                kind = Int8Conv if layer.weight.ndim == 4 else Int8Linear
                self.unet.set_submodule(name, kind(weight, layer.bias, peaks[name]))
            elif "bfloat16" not in precision and (faster := self._winograd(layer, size)):
                self.unet.set_submodule(name, faster)

    def forward(
        self, x: Tensor, timesteps: Tensor, labels: Tensor | None = None, cache: DeepFeatures | None = None
    ) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            # x_0 would still depend on x, so a gradient would come out, wrong and with no error.
            raise RuntimeError("The tuned network has no gradient. Use `model.denoiser` under autograd.")
        half = partial(torch.autocast, x.device.type, torch.bfloat16, cache_enabled=False)
        with torch.no_grad(), half() if "bfloat16" in self.precision else nullcontext():
            return self.unet(x, timesteps, labels, cache).float()

    def _winograd(self, layer: nn.Module, size: tuple[int, ...]) -> WinogradConv | None:
        if not (isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3) and layer.stride == (1, 1)):
            return None
        doubles, weights = isinstance(layer, Upsample), layer.in_channels * layer.out_channels
        height, width = size
        for tile in (4,) if self.precision == "float32" or doubles else (8, 4):
            needed = 4 * weights * (tile + 2) ** 2
            pays = min(height, width) >= 2 * tile and weights <= _WEIGHTS_A_POSITION[tile] * height * width
            if pays and needed <= self._room:
                self._room -= needed
                return WinogradConv(layer, tile, doubles=doubles)
        return None


def wide_layers(unet: UNet) -> dict[str, nn.Module]:
    return {
        name: layer
        for name, layer in unet.named_modules()
        if (isinstance(layer, nn.Conv2d) or (isinstance(layer, nn.Linear) and ".attention." in name))
        and min(layer.weight.shape[:2]) >= LEAST_WIDTH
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
    (part, _, rest), last = name.partition("."), len(config.widths) - 1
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
