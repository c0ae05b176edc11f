"""`restore` on CIFAR-10 images, beside DDNM and DiffPIR on the same denoiser."""

import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
import typer
from diffusers import UNet2DModel
from torch import Tensor

import driftguide as dg
from benchmarks.commands import report
from driftguide.checkpoints import hub
from driftguide.evaluation import metrics
from driftguide.evaluation.features import feature_network
from driftguide.generation.damage import blurred

NOISE = 0.2  # 20 dB, on the range from -1 to 1.
BLUR = 1.0
BLUR_NOISE = 0.02
PEER_STEPS = 100
ALPHA_BARS = dg.Schedule.linear().alpha_bars.float()


def decibels(images: Tensor, truth: Tensor) -> float:
    return round(float(-10 * ((images - truth) / 2).square().mean((1, 2, 3)).log10().mean()), 2)


def unlabelled(images: Tensor) -> dg.ImageSet:
    return dg.ImageSet.from_tensor(images, [None] * len(images))


@torch.inference_mode()
def peer(unet: UNet2DModel, agree: Callable[[Tensor, Tensor], Tensor], like: Tensor, fresh: float) -> Tensor:
    """`agree` moves x_0 towards the measurement, given σ/α. `fresh` is the share of new noise's variance."""
    x = torch.randn(like.shape)
    for now, then in pairwise([*range(990, -1, -1000 // PEER_STEPS), None]):
        alpha, sigma = ALPHA_BARS[now].sqrt(), (1 - ALPHA_BARS[now]).sqrt()
        with torch.autocast("cpu", torch.bfloat16):
            epsilon = unet(x, now).sample.float()
        x0 = agree(((x - sigma * epsilon) / alpha).clamp(-1, 1), sigma / alpha)
        if then is not None:
            noise = (1 - fresh) ** 0.5 * epsilon + fresh**0.5 * torch.randn(x.shape)
            x = ALPHA_BARS[then].sqrt() * x0 + (1 - ALPHA_BARS[then]).sqrt() * noise
    return x0.clamp(-1, 1)


def ddnm(unet: UNet2DModel, small: Tensor, like: Tensor) -> Tensor:
    """Wang et al. 2023, with their η of 0.85."""
    return peer(unet, lambda x0, _: x0 + F.interpolate(small - F.avg_pool2d(x0, 4), 32), like, 0.85**2)


def diffpir(unet: UNet2DModel, measured: Tensor) -> Tensor:
    """Zhu et al. 2023, with λ = 7 and the proximal step solved exactly."""
    matrix = blurred(torch.eye(1024).view(-1, 1, 32, 32), BLUR).flatten(1)
    gains, basis = torch.linalg.eigh(matrix)

    def proximal(x0: Tensor, noise: Tensor) -> Tensor:
        weight = 7 * (BLUR_NOISE / noise) ** 2
        solved = (gains * (measured.flatten(2) @ basis) + weight * (x0.flatten(2) @ basis)) / (
            gains**2 + weight
        )
        return (solved @ basis.T).view_as(x0)

    return peer(unet, proximal, measured, 0.3)


def timed(work: Callable[[], Tensor]) -> tuple[Tensor, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def against_peers(truth: Tensor, compared: int) -> None:
    model = dg.load("cifar10")
    unet = UNet2DModel.from_pretrained(hub.download(hub.CIFAR10.repository)[0])
    unet = unet.to(memory_format=torch.channels_last)
    noisy = truth + NOISE * torch.randn(truth.shape)
    report(
        "denoise",
        {"input": decibels(noisy, truth), "ours": decibels(model.restore(noisy, denoise=True).images, truth)},
    )

    small = F.avg_pool2d(truth, 4)
    features = feature_network("dinov2-small", model.device)
    real = features(unlabelled(truth))

    def scores(images: Tensor) -> dict[str, float]:
        kid = metrics.kid(features(unlabelled(images)), real, features.kernel_variance(real))
        return {"decibels": decibels(images, truth), "kid": round(kid.value, 3)}

    report("8 to 32, bicubic", scores(F.interpolate(small, 32, mode="bicubic")))
    for title, steps in (("8 to 32", 4), ("8 to 32 in nine steps", 9)):
        enlarged = model.restore(small, upscale=4, steps=steps)
        report(title, scores(enlarged.images) | {"error": enlarged.manifest["measurement_error"]})

    few = truth[-compared:]
    soft = blurred(few, BLUR) + BLUR_NOISE * torch.randn(few.shape)
    for title, ours, theirs in (
        (
            "DDNM",
            lambda: model.restore(small[-compared:], upscale=4, steps=4).images,
            lambda: ddnm(unet, small[-compared:], few),
        ),
        ("DiffPIR", lambda: model.restore(soft, deblur=BLUR).images, lambda: diffpir(unet, soft)),
    ):
        (own, seconds), (other, peer_seconds) = timed(ours), timed(theirs)
        figures = {
            "ours": decibels(own, few),
            "peer": decibels(other, few),
            "seconds": round(seconds / compared, 3),
        }
        report(f"beside {title}", figures | {"times_as_fast": round(peer_seconds / seconds, 1)})


def main(lossless: Path, compared: int = 48) -> None:
    """The peers run on the last COMPARED images, in bfloat16."""
    data = dg.read_images(lossless)
    torch.manual_seed(2033)
    against_peers(data.images(data.random_order(1)), compared)


if __name__ == "__main__":
    typer.run(main)
