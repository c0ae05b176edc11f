"""Starting from real data: running the sampler backwards, and holding known parts in place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from driftguide.diffusion.prediction import Denoiser, Prediction, noise_from
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import Level, broadcast
from driftguide.sampling.samplers import Step, dpmpp


def invert(denoiser: Denoiser, x0: Tensor, levels: Sequence[Level]) -> Iterator[Step]:
    """DDIM inversion, to second order: up to the x_t from which `dpmpp` comes down `levels` to x_0.

    Clean data has no ε to predict, so the first step takes the one that the lowest level sees in α·x_0.
    """
    rising = levels[-2::-1]
    lowest = rising[0]
    scaled = broadcast(lowest.alpha, x0) * x0
    epsilon = noise_from(denoiser(scaled, lowest).guided_x0(lowest), scaled, lowest)
    x = diffuse(x0, lowest, epsilon)
    yield Step(x, lowest, x0)
    yield from dpmpp(denoiser, x, rising, lambda _: torch.zeros_like(x0))


def inpainting(denoiser: Denoiser, known: Tensor, mask: Tensor) -> Denoiser:
    """Outside `mask`, predict `known`, which keeps x_t there a noised copy of it under every sampler.

    This is DDNM's projection (Wang et al. 2023).
    """

    def denoise(x: Tensor, level: Level) -> Prediction:
        prediction = denoiser(x, level)
        gradient = None if prediction.gradient is None else prediction.gradient * mask
        return replace(prediction, x0=prediction.x0.where(mask, known), gradient=gradient)

    return denoise
