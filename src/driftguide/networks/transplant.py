"""Starting a U-Net from another that differs only at its ends: in channels, classes or learned variance."""

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.networks.unet import UNet, UNetConfig


def transplant(base: UNet, config: UNetConfig, label_rows: list[int | None]) -> UNet:
    """A U-Net of `config` with the weights of `base`. `label_rows` holds each class's index in `base`."""
    old = base.config
    weights = dict(base.state_dict())
    folded = config.patch**2

    def recolour(tensor: Tensor, dim: int) -> Tensor:
        if old.channels == config.channels:
            return tensor
        gray = tensor.unflatten(dim, (old.channels, folded)).mean(dim)
        return torch.cat([gray] * config.channels, dim)

    network = UNet(config)
    if old.filter_levels and old.channels != config.channels:
        # Bands of colour mean nothing in gray, so what reads or makes them starts afresh.
        fresh = network.state_dict()
        weights |= {name: fresh[name] for name in fresh if name.startswith(("filters.linear", "filters.out"))}
        weights["stem.weight"] = weights["stem.weight"][:, : old.channels * folded]
    stem = recolour(weights["stem.weight"], 1) * (old.channels / config.channels)
    weights["stem.weight"] = F.pad(stem, (0, 0, 0, 0, 0, network.stem.in_channels - stem.shape[1]))
    for name in ("out.weight", "out.bias"):
        halves = [recolour(half, 0) for half in weights[name].chunk(2 if old.learned_variance else 1)]
        variance = halves[1] if old.learned_variance else torch.zeros_like(halves[0])
        weights[name] = torch.cat([halves[0], variance]) if config.learned_variance else halves[0]

    # A new class starts as "no class", so that the first prediction is the base's own.
    labels = weights.pop("label.weight", torch.zeros(1, config.embedding))
    if not old.null_label:
        labels = torch.cat([labels, labels.mean(0, keepdim=True)])
    if config.class_count:
        weights["label.weight"] = labels[[-1 if row is None else row for row in [*label_rows, None]]]
    else:
        weights["time2.bias"] = weights["time2.bias"] + labels[-1]
    network.load_state_dict(weights)
    return network
