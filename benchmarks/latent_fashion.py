"""A small latent pipeline of diffusers' own classes, trained on Fashion-MNIST and then steered."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
import typer
from diffusers import AutoencoderKL, DDIMScheduler, LDMPipeline, UNet2DModel

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import fashion_judge, read_fashion

KL_WEIGHT = 1e-4
ENCODED = 10_000


def fit(network: torch.nn.Module, loss: Callable[[], torch.Tensor], minutes: float) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99))
    began = time.monotonic()
    while (share := (time.monotonic() - began) / 60 / minutes) < 1:
        optimiser.param_groups[0]["lr"] = 3e-3 * min(0.02 + 20 * share, 1, 2 * (1 - share))
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            value = loss()
        value.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
    network.eval().requires_grad_(False)


def train_pipeline(images: torch.Tensor, minutes: float) -> LDMPipeline:
    """Half of the time goes to each network. The latents are 4×7×7."""
    autoencoder = AutoencoderKL(
        in_channels=1,
        out_channels=1,
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        block_out_channels=(16, 16, 32),
        norm_num_groups=4,
        sample_size=28,
        mid_block_add_attention=False,
    ).to(memory_format=torch.channels_last)

    def reconstruction() -> torch.Tensor:
        batch = images[torch.randint(len(images), (16,))]
        latents = autoencoder.encode(batch).latent_dist
        error = F.l1_loss(autoencoder.decode(latents.sample()).sample, batch)
        return error + KL_WEIGHT * latents.kl().mean()

    fit(autoencoder, reconstruction, minutes / 2)
    latents = torch.cat([autoencoder.encode(part).latent_dist.mode() for part in images[:ENCODED].split(100)])
    autoencoder.register_to_config(scaling_factor=round(1 / float(latents.std()), 4))
    latents = latents * autoencoder.config.scaling_factor
    unet = UNet2DModel(
        sample_size=7,
        in_channels=4,
        out_channels=4,
        block_out_channels=(64,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        norm_num_groups=8,
        attention_head_dim=32,
    ).to(memory_format=torch.channels_last)
    scheduler = DDIMScheduler(
        beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction", clip_sample=False
    )

    def denoising() -> torch.Tensor:
        batch = latents[torch.randint(len(latents), (32,))]
        noise = torch.randn_like(batch)
        timesteps = torch.randint(1000, (len(batch),))
        output = unet(scheduler.add_noise(batch, noise, timesteps), timesteps).sample
        return F.mse_loss(output, scheduler.get_velocity(batch, noise, timesteps))

    fit(unet, denoising, minutes / 2)
    return LDMPipeline(autoencoder, unet, scheduler)


def main(
    fashion: Path, work: Path = Path("runs/latent"), minutes: float = 12, n: int = 500, seed: int = 2035
) -> None:
    """FASHION is the folder of IDX files. What is finished in WORK is not trained again."""
    data = read_fashion(fashion)
    if not (work / "pipeline").exists():
        torch.manual_seed(seed)
        train_pipeline(data.split("train").images(range(ENCODED)), minutes).save_pretrained(work / "pipeline")
    if not (work / "model/classifier.json").exists():
        trained = dg.train_classifier(data, work / "pipeline", work / "model")
        report("strength", dict(trained["strength"]))
    model = dg.load(work / "model")
    judge = fashion_judge(data)
    for title, classes in (("unguided", None), ("guided", "all")):
        samples = model.sample(classes, n, seed=seed)
        samples.grid().save(work / f"{title}.png")
        report(title, judge.score(samples.as_data()) | {"seconds": samples.manifest["seconds"]})


if __name__ == "__main__":
    typer.run(main)
