"""A guided step beside diffusers' eager one. It has random weights, so it needs no data and no network."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

import torch
import typer
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

import driftguide as dg
from benchmarks.commands import report
from benchmarks.peers import class_gradient
from driftguide.generation.plan import Plan
from driftguide.generation.request import SampleRequest
from driftguide.support.devices import without_tf32

STEPS = 10


def cifar_sized_unet() -> UNet2DModel:
    return UNet2DModel(
        sample_size=32,
        block_out_channels=(128, 256, 256, 256),
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,
    ).eval()


def last_state(plan: Plan, count: int) -> torch.Tensor:
    (last,) = deque(plan.walk(range(count)), maxlen=1)
    return last.step.x


def seconds_a_step(batch: Callable[[], torch.Tensor], batches: int) -> float:
    """The mean time of a step, after one batch to warm up and one to record CUDA graphs."""
    for _ in range(2):
        batch().cpu()
    began = time.perf_counter()
    for _ in range(batches):
        batch().cpu()
    return (time.perf_counter() - began) / (batches * STEPS)


@torch.no_grad()
def main(
    device: str = "cuda", batch_size: int = 16, batches: int = 10, precisions: str = "float32,bfloat16"
) -> None:
    torch.manual_seed(0)
    unet, scheduler = cifar_sized_unet(), DDPMScheduler()
    with TemporaryDirectory() as folder:
        DDPMPipeline(unet, scheduler).save_pretrained(folder)
        model = dg.load(folder, classifier="cifar10", device=device)
    unet, labels = unet.to(model.device), torch.zeros(batch_size, dtype=torch.long, device=model.device)
    scheduler.set_timesteps(STEPS)

    def by_hand(half: bool) -> torch.Tensor:
        x = torch.randn(batch_size, *model.image.shape, device=model.device)
        for timestep in scheduler.timesteps:
            with without_tf32(model.device), torch.autocast(model.device.type, torch.bfloat16, enabled=half):
                noise = unet(x, timestep).sample.float()
            noise -= model.schedule.level(timestep).sigma * class_gradient(model, x, timestep, labels)
            x = scheduler.step(noise, timestep, x).prev_sample
        return x

    for precision in precisions.split(","):
        request = SampleRequest.of(classes=model.classes[0], n=batch_size, steps=STEPS, precision=precision)
        run = model.run(request)
        ran = run.manifest()["precision"]
        own = seconds_a_step(partial(last_state, run.job.plan, batch_size), batches)
        peer = seconds_a_step(partial(by_hand, ran == "bfloat16"), batches)
        figures = {
            "ms": round(1000 * own, 2),
            "diffusers_ms": round(1000 * peer, 2),
            "speed": round(peer / own, 2),
        }
        report(f"a guided step in {ran}", {"device": str(model.device), "batch_size": batch_size} | figures)


if __name__ == "__main__":
    typer.run(main)
