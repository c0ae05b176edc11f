"""The backbone of a network that sees only nearby pixels, and so takes images of any size as they are."""

import torch
from torch import Tensor

from driftguide.acceleration.choice import allows_bfloat16, autocast_like
from driftguide.backbones.backbone import Call
from driftguide.backbones.network import NetworkBackbone, ProcessSpec
from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level
from driftguide.networks.local_unet import LocalUNet
from driftguide.support.digests import to_channels_last
from driftguide.support.errors import InputError


class LocalBackbone(NetworkBackbone):
    is_local = True

    def __init__(self, network: LocalUNet, spec: ProcessSpec, device: torch.device, name: str) -> None:
        to_channels_last(network)
        super().__init__(network, spec, device, name)
        self.activations = network.config.activations(spec.image.height, spec.image.width)

    def denoiser(self, call: Call) -> Denoiser:
        once = super().denoiser(call)
        precision = self.precision(call.precision or "float32")

        def denoise(x: Tensor, level: Level) -> Prediction:
            # Photographs have no up or down at this scale, and the two answers' errors partly cancel.
            with autocast_like(precision, self.device):
                upright = once(x, level).x0
                turned = once(x.flip(2, 3), level).x0.flip(2, 3)
            return Prediction((upright + turned) / 2)

        return denoise

    def precision(self, asked: str, rows: int | None = None) -> str:
        if asked == "int8":
            raise InputError(f"{self.name} cannot run in int8. Choose another `precision`.")
        return "bfloat16" if allows_bfloat16(asked, self.device) else "float32"
