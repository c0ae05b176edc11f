"""A few stages that stand for a whole U-Net in a timing, at a quarter of its cost."""

from functools import partial

import torch
from torch import Tensor, nn

from driftguide.acceleration.layer_forms import Precision
from driftguide.acceleration.timing import Trial
from driftguide.acceleration.tuned_unet import TunedUNet, output_size, quantisable_layers
from driftguide.networks.unet import UNet


def stand_in(unet: UNet, shape: tuple[int, int, int], rows: int, precision: Precision) -> Trial:
    """The last stage of each level on the way up, counted as often as that level's convolutions fill it."""
    config = unet.config
    stages = tuple(f"up.{number}." for number in range(config.blocks, len(unet.up), config.blocks + 1))
    # The peaks change the error and not the time, so no calibration is needed.
    peaks = dict.fromkeys(quantisable_layers(unet), torch.ones(()))
    tuned = TunedUNet(unet, shape, precision, peaks, stages)
    weights = {name: part.weight for name, part in unet.named_modules() if isinstance(part, nn.Conv2d)}
    embedding = unet.time1.weight.new_zeros(1, config.embedding)

    def run(stage: str, x: Tensor) -> None:
        with tuned.running(x):
            tuned.unet.get_submodule(stage.removesuffix("."))(x, embedding)

    trial = []
    for stage in stages:
        height, width = size = output_size(config, stage, shape)
        of_level = sum(
            one.numel() for name, one in weights.items() if output_size(config, name, shape) == size
        )
        of_stage = sum(one.numel() for name, one in weights.items() if name.startswith(stage))
        channels = weights[f"{stage}block.conv1"].shape[1]
        x = torch.rand(rows, 1 if config.series else height, width, channels).to(embedding.device)
        trial.append((partial(run, stage, x.movedim(-1, 1)), of_level / of_stage))
    return trial
