"""The frozen network on whose features a decoder's images are compared with real ones."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from driftguide.support.pretrained import load_pretrained

RESNET = "microsoft/resnet-50"
REVISION: str | None = "34c2154c194f829b11125337b98c8f5f9965ff19"
# ImageNet's mean and deviation, for pixels in [−1, 1].
_MEAN = -0.1
_DEVIATION = 0.45


class Features:
    """Gives the maps of a ResNet's stem and of its stages."""

    def __init__(self, device: torch.device) -> None:
        resnet = load_pretrained(
            "AutoModelForImageClassification", RESNET, "classifiers", "a ResNet", REVISION
        )
        network = resnet.base_model
        for layer in list(network.modules()):
            if hasattr(layer, "normalization"):
                layer.convolution = fuse_conv_bn_eval(layer.convolution, layer.normalization)
                layer.normalization = nn.Identity()
            elif isinstance(layer, nn.ReLU):
                layer.inplace = True
        first, *later = network.encoder.stages
        stages = nn.ModuleList(
            [network.embedder.embedder, nn.Sequential(network.embedder.pooler, first), *later]
        )
        stages.requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._stages = {torch.float32: stages}

    def __call__(self, images: Tensor, depth: int | None = None) -> list[Tensor]:
        kind = images.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        # Autocast would round frozen weights again in every step.
        if dtype not in self._stages:
            self._stages[dtype] = copy.deepcopy(self._stages[torch.float32]).to(dtype)
        scaled = (images.expand(-1, 3, -1, -1) - _MEAN) / _DEVIATION
        maps = [scaled.to(dtype, memory_format=torch.channels_last)]
        for stage in list(self._stages[dtype])[:depth]:
            maps.append(stage(maps[-1]))
        return maps[1:]
