"""A copy of a U-Net that shares its weights, with each heavy layer swapped for a faster form."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Literal

import torch
from torch import Tensor, nn

from driftguide.acceleration.int8 import Int8Conv, Int8Linear
from driftguide.acceleration.winograd import WinogradConv
from driftguide.networks.layers import Upsample
from driftguide.networks.unet import UNet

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
        for name, size in sorted(_map_sizes(unet, shape).items(), key=lambda item: -min(item[1])):
            layer = unet.get_submodule(name)
            if "int8" in precision and peaks and name in peaks:
                assert isinstance(layer, nn.Conv2d | nn.Linear)
                assert layer.bias is not None
                weight = layer.weight if layer.weight.ndim == 4 else layer.weight[..., None, None]
                kind = Int8Conv if layer.weight.ndim == 4 else Int8Linear
                self.unet.set_submodule(name, kind(weight, layer.bias, peaks[name]))
            elif "bfloat16" not in precision and (faster := self._winograd(layer, size)):
                self.unet.set_submodule(name, faster)

    def forward(self, x: Tensor, timesteps: Tensor, labels: Tensor | None = None) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            # x_0 would still depend on x, so a gradient would come out, wrong and with no error.
            raise RuntimeError("The tuned network has no gradient. Use `model.denoiser` under autograd.")
        half = torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False)
        with torch.no_grad(), half if "bfloat16" in self.precision else nullcontext():
            return self.unet(x, timesteps, labels).float()

    def _winograd(self, layer: nn.Module, size: tuple[int, ...]) -> WinogradConv | None:
        if not (isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3) and layer.stride == (1, 1)):
            return None
        doubles, weights = isinstance(layer, Upsample), layer.in_channels * layer.out_channels
        height, width = (side * (2 if doubles else 1) for side in size)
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


def _map_sizes(unet: UNet, shape: tuple[int, int, int]) -> dict[str, tuple[int, ...]]:
    """The height and width that each wide layer sees. An empty batch finds them without any arithmetic."""
    sizes: dict[str, tuple[int, ...]] = {}
    with (
        watching(wide_layers(unet), lambda name, x: sizes.update({name: tuple(x.shape[2:])})),
        torch.no_grad(),
    ):
        nothing = torch.zeros(0, dtype=torch.long)
        unet(torch.zeros(0, *shape), nothing, nothing)
    return sizes


@contextmanager
def watching(layers: Mapping[str, nn.Module], see: Callable[[str, Tensor], None]) -> Iterator[None]:
    """Call `see` with each layer's name and input."""
    with ExitStack() as stack:
        for name, layer in layers.items():
            hook = layer.register_forward_pre_hook(lambda _, inputs, name=name: see(name, inputs[0]))
            stack.callback(hook.remove)
        yield
