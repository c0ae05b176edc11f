"""A copy of a U-Net that shares its weights, with each heavy layer swapped for a faster form."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from driftguide.acceleration import processor
from driftguide.acceleration.attention import attention_in_16_bits, fold_projections
from driftguide.acceleration.in_place import sharing_weights, write_in_place
from driftguide.acceleration.layer_forms import LayerForms, Precision
from driftguide.diffusion.schedule import Level
from driftguide.networks.feature_head import FeatureHead, pooled_features
from driftguide.networks.layers import Attention, Upsample
from driftguide.networks.unet import UNet, UNetConfig
from driftguide.support.devices import without_tf32

# In narrower layers, the passes around the multiplication cost more than it saves.
MIN_WIDTH = 32
INT8_WIDTH = 128


class TunedUNet(nn.Module):
    """A fast U-Net for images of one `shape`. It has a gradient in its input, and none in its weights.

    Only int8 needs `peaks`, from a calibration. Between products, maps stay in float32, in which
    torch's pointwise operations are quickest. Only layers whose names begin with one of `parts` are swapped.
    """

    def __init__(
        self,
        unet: UNet,
        shape: tuple[int, int, int],
        precision: Precision,
        peaks: Mapping[str, Tensor] | None = None,
        parts: tuple[str, ...] = ("",),
    ) -> None:
        super().__init__()
        self.precision = precision
        self.unet = sharing_weights(unet)
        on_cpu = next(unet.parameters()).is_cpu
        # With a GPU's or AMX's fast products, moving the maps costs most, so those are in 16 bits too.
        packs = on_cpu and processor.runs_bfloat16() and not processor.has_amx()
        self._maps_in_16_bits = precision == "bfloat16" and not packs
        with torch.inference_mode(False), torch.no_grad():
            for attention in self._attentions(parts):
                if attention.heads == 1 and attention.query.in_features >= MIN_WIDTH:
                    fold_projections(attention)
            if on_cpu:
                self._swap_layers(shape, peaks if peaks and precision == "int8" else {}, parts)
            write_in_place(self.unet)

    def forward(self, x: Tensor, timesteps: Tensor, labels: Tensor | None = None, **options: Any) -> Tensor:
        if labels is None and timesteps.stride(0) == 0:
            timesteps = timesteps[:1]  # One embedding serves all.
        with self.running(x):
            output = self.unet(x, timesteps, labels, **options)
        return output.to(torch.float32, copy=True)  # A copy is an ordinary tensor again.

    def pooled_features(self, taps: int, x: Tensor, level: Level) -> Tensor:
        with self.running(x):
            features = pooled_features(self.unet, taps, x, level)
        return features.to(torch.float32, copy=True)

    def classifier(self, head: FeatureHead) -> Callable[[Tensor, Level], Tensor]:
        return lambda x, level: head(self.pooled_features(head.config.taps, x, level), level)

    @contextmanager
    def running(self, x: Tensor) -> Iterator[None]:
        """The modes in which the layers of `unet` must run on `x`."""
        half = partial(torch.autocast, x.device.type, torch.bfloat16, cache_enabled=False)
        needs_gradient = x.requires_grad and torch.is_grad_enabled()
        with (
            nullcontext() if needs_gradient else torch.inference_mode(),
            half() if self._maps_in_16_bits else without_tf32(x.device),
        ):
            yield

    def _attentions(self, parts: tuple[str, ...]) -> list[Attention]:
        named = self.unet.named_modules()
        return [layer for name, layer in named if isinstance(layer, Attention) and name.startswith(parts)]

    def _swap_layers(
        self, shape: tuple[int, int, int], peaks: Mapping[str, Tensor], parts: tuple[str, ...]
    ) -> None:
        unet = self.unet
        forms = LayerForms(self.precision)
        if forms.products_in_16_bits:
            for attention in self._attentions(parts):
                attention_in_16_bits(attention)
        layers = wide_layers(unet)
        sizes = {name: output_size(unet.config, name, shape) for name in layers if name.startswith(parts)}
        # The largest maps gain most from Winograd's kernels, so they get the memory first.
        for name, size in sorted(sizes.items(), key=lambda item: -min(item[1])):
            faster = forms.faster(layers[name], size, peaks.get(name), after_silu=follows_silu(name))
            unet.set_submodule(name, faster)


def wide_layers(network: nn.Module) -> dict[str, nn.Module]:
    """The square convolutions and the attention's projections that are wide enough for a fast form."""
    return {
        name: layer
        for name, layer in network.named_modules()
        if (isinstance(layer, nn.Conv2d) or (isinstance(layer, nn.Linear) and ".attention." in name))
        and _width(layer) >= MIN_WIDTH
        and not (isinstance(layer, nn.Conv2d) and layer.kernel_size[0] != layer.kernel_size[1])
    }


def quantisable_layers(unet: UNet) -> dict[str, nn.Module]:
    """The wide 3×3 convolutions. In a shortcut, int8 would double the network's error and save no time."""
    return {
        name: layer
        for name, layer in wide_layers(unet).items()
        if (isinstance(layer, Upsample) or follows_silu(name)) and _width(layer) >= INT8_WIDTH
    }


def follows_silu(name: str) -> bool:
    return name.endswith((".conv1", ".conv2"))


def _width(layer: nn.Module) -> int:
    return min(layer.get_parameter("weight").shape[:2])


def output_size(config: UNetConfig, name: str, shape: tuple[int, int, int]) -> tuple[int, int]:
    """The height and width of the map that the layer of that name gives."""
    part, _, rest = name.partition(".")
    last = len(config.widths) - 1
    index = rest.partition(".")[0]
    number = int(index) if index.isdecimal() else 0
    level = {
        "down": number // config.blocks,
        "downsample": number + 1,
        "middle": last,
        "up": last - number // (config.blocks + 1),
        "upsample": last - number - 1,
    }.get(part, 0)
    height, width = (math.ceil(side / config.patch / 2**last) * 2 ** (last - level) for side in shape[1:])
    return height, width
