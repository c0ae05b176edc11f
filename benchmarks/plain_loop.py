"""The peer of the training benchmark: a plain diffusers loop with AdamW and noise prediction."""

import json
import math
import time
from pathlib import Path

import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

from driftguide.acceleration.processor import has_fast_bfloat16

BATCH_SIZE = 64
# Ten times the rate of diffusers' tutorial, which is made for runs of hours.
LEARNING_RATE = 1e-3
WARM_UP_STEPS = 50


def train_plain(images: torch.Tensor, steps: int, out: Path) -> None:
    """Train on NCHW `images` in [-1, 1], and save the pipeline and `progress.json` in `out`."""
    unet = _network(images)
    began = time.perf_counter()
    _train(unet, images, steps)
    minutes = round((time.perf_counter() - began) / 60, 2)
    DDPMPipeline(unet.to(memory_format=torch.contiguous_format), DDPMScheduler()).save_pretrained(out)
    progress = {"minutes": minutes, "step": steps, "parameters": unet.num_parameters()}
    (out / "progress.json").write_text(json.dumps(progress))


def _network(images: torch.Tensor) -> UNet2DModel:
    torch.manual_seed(0)
    return UNet2DModel(
        sample_size=images.shape[-1],
        in_channels=images.shape[1],
        out_channels=images.shape[1],
        block_out_channels=(32, 64, 80),
        layers_per_block=1,
        norm_num_groups=8,
        attention_head_dim=40,
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
    )


def _train(unet: UNet2DModel, images: torch.Tensor, steps: int) -> None:
    scheduler = DDPMScheduler()
    optimiser = torch.optim.AdamW(unet.parameters(), LEARNING_RATE)
    for step in range(1, steps + 1):
        decay = (1 + math.cos(math.pi * step / steps)) / 2
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, step / WARM_UP_STEPS) * decay
        clean = images[torch.randint(len(images), (BATCH_SIZE,))]
        noise = torch.randn_like(clean)
        timesteps = torch.randint(1000, (BATCH_SIZE,))
        with torch.autocast("cpu", torch.bfloat16, enabled=has_fast_bfloat16()):
            predicted = unet(scheduler.add_noise(clean, noise, timesteps), timesteps).sample
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(predicted.float(), noise).backward()
        torch.nn.utils.clip_grad_norm_(unet.parameters(), 1.0)
        optimiser.step()
