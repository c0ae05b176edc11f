"""Guided sampling as people do it without driftguide: diffusers' U-Net and schedulers, wired by hand.

Every peer gets the same denoiser weights and the same classifier as driftguide.
"""

import time
from typing import NamedTuple

import torch
from diffusers import DDPMScheduler, DPMSolverMultistepScheduler

import driftguide as dg
from benchmarks.engines import Engine

BATCH_SIZE = 20


class Method(NamedTuple):
    steps: int
    scale: float
    spacing: str = "linspace"
    """Or "karras", for DPM-Solver++ in the score form. "ancestral" is DDPM's loop with the mean shift."""

    def scheduler(self) -> DDPMScheduler | DPMSolverMultistepScheduler:
        if self.spacing == "ancestral":
            return DDPMScheduler(timestep_spacing="linspace")
        return DPMSolverMultistepScheduler(use_karras_sigmas=self.spacing == "karras")


def class_gradient(
    model: dg.Model, x: torch.Tensor, timestep: torch.Tensor, labels: torch.Tensor
) -> torch.Tensor:
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        log_shares = model.classifier(x, model.schedule.level(timestep)).log_softmax(1)
        return torch.autograd.grad(log_shares[range(len(x)), labels].sum(), x)[0]


@torch.no_grad()
def sample_by_hand(
    model: dg.Model, unet: Engine, method: Method, count: int, seed: int
) -> tuple[dg.ImageSet, float]:
    """The images, and the seconds for each. Compiling is not timed."""
    scheduler = method.scheduler()
    torch.manual_seed(seed)
    unet(torch.zeros(min(count, BATCH_SIZE), *model.image.shape), torch.tensor(1))
    all_labels = torch.arange(count) % len(model.classes)
    images = []
    began = time.perf_counter()
    for labels in all_labels.split(BATCH_SIZE):
        scheduler.set_timesteps(method.steps)
        x = torch.randn(len(labels), *model.image.shape)
        for timestep in scheduler.timesteps:
            noise = unet(x, timestep)
            push = method.scale * class_gradient(model, x, timestep, labels)
            if method.spacing == "ancestral":
                x = scheduler.step(noise, timestep, x).prev_sample + scheduler._get_variance(timestep) * push
                continue
            # As in guided-diffusion: clip x_0, derive the noise again, and then guide.
            level = model.schedule.level(timestep)
            noise = (x - level.alpha * ((x - level.sigma * noise) / level.alpha).clamp(-1, 1)) / level.sigma
            x = scheduler.step(noise - level.sigma * push, timestep, x).prev_sample
        images.append(x)
    seconds = (time.perf_counter() - began) / count
    return dg.ImageSet.from_tensor(torch.cat(images), [model.classes[label] for label in all_labels]), seconds
