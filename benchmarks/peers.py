"""Guided sampling as people do it without driftguide: diffusers' U-Net and schedulers, wired by hand.

Every peer gets the same denoiser weights and the same classifier as driftguide.
"""

import time

import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler, UNet2DModel

import driftguide as dg
from driftguide.checkpoints.hub import CIFAR10

BATCH_SIZE = 20


def diffusers_unet() -> UNet2DModel:
    return UNet2DModel.from_pretrained(CIFAR10.repository, revision=CIFAR10.revision).eval()


def class_gradient(
    model: dg.Model, x: torch.Tensor, timestep: torch.Tensor, labels: torch.Tensor
) -> torch.Tensor:
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        log_shares = model.classifier(x, model.schedule.level(timestep)).log_softmax(1)
        return torch.autograd.grad(log_shares[range(len(x)), labels].sum(), x)[0]


@torch.no_grad()
def sample_by_hand(
    model: dg.Model, unet: UNet2DModel, method: str, steps: int, scale: float, count: int, seed: int
) -> tuple[dg.ImageSet, float]:
    """The images and the seconds. "ancestral" has the mean shift; "ddim" and "dpmsolver++" the score form."""
    scheduler = {
        "ancestral": lambda: DDPMScheduler(timestep_spacing="linspace"),
        "ddim": lambda: DDIMScheduler(clip_sample=False),
        "dpmsolver++": DPMSolverMultistepScheduler,
    }[method]()
    torch.manual_seed(seed)
    all_labels, images, began = torch.arange(count) % len(model.classes), [], time.perf_counter()
    for labels in all_labels.split(BATCH_SIZE):
        scheduler.set_timesteps(steps)
        x = torch.randn(len(labels), *model.image.shape, device=model.device)
        for timestep in scheduler.timesteps:
            noise, push = unet(x, timestep).sample, scale * class_gradient(model, x, timestep, labels)
            if method == "ancestral":
                x = scheduler.step(noise, timestep, x).prev_sample + scheduler._get_variance(timestep) * push
                continue
            # As in guided-diffusion: clip x_0, derive the noise again, and then guide.
            level = model.schedule.level(timestep)
            noise = (x - level.alpha * ((x - level.sigma * noise) / level.alpha).clamp(-1, 1)) / level.sigma
            x = scheduler.step(noise - level.sigma * push, timestep, x).prev_sample
        images.append(x.cpu())
    seconds = time.perf_counter() - began
    return dg.ImageSet.from_tensor(torch.cat(images), [model.classes[label] for label in all_labels]), seconds
