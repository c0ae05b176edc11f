"""A U-Net's fastest form for training in bfloat16 on a CPU: its frozen convolutions run in 8 bits."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from driftguide.acceleration import processor
from driftguide.acceleration.attention import unfused_attention
from driftguide.acceleration.choice import candidates
from driftguide.acceleration.in_place import sharing_weights
from driftguide.acceleration.layer_forms import LayerForms
from driftguide.acceleration.tuned_unet import follows_silu, output_size, quantisable_layers
from driftguide.networks.layers import Attention
from driftguide.networks.unet import UNet
from driftguide.support.tensors import Tensors


def for_training(unet: UNet, shape: tuple[int, int, int], peaks: Callable[[], Tensors]) -> UNet:
    """A faster copy that shares the weights. `peaks` is called for a calibration's, if those are needed."""
    device = next(unet.parameters()).device
    if device.type != "cpu":
        return unet
    fast = sharing_weights(unet)
    for part in fast.modules():
        if isinstance(part, Attention) and processor.has_slow_products():
            part.kernel = unfused_attention
    frozen = {
        name: layer
        for name, layer in quantisable_layers(fast).items()
        if not layer.get_parameter("weight").requires_grad
    }
    if not frozen or candidates(device)[:1] != ["int8"]:
        return fast
    peaks_of = peaks()
    forms = LayerForms("int8")
    with torch.no_grad():
        for name, layer in frozen.items():
            size = output_size(unet.config, name, shape)
            faster = forms.faster(layer, size, peaks_of[name], after_silu=follows_silu(name))
            fast.set_submodule(name, _OnFloat32(faster))
    return fast


class _OnFloat32(nn.Module):
    """Runs a fast layer with autocast off, as it chooses its own precision."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return self.layer(x.float()).to(x.dtype)
