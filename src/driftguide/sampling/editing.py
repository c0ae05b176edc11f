"""Starting from real data: running the sampler backwards, and holding known parts in place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level, spread
from driftguide.sampling.samplers import Step, dpmpp


def invert(denoiser: Denoiser, x0: Tensor, levels: Sequence[Level]) -> Iterator[Step]:
    """DDIM inversion, to second order: up to the x_t from which `dpmpp` comes down `levels` to x_0."""
    rising = levels[-2::-1]
    return dpmpp(denoiser, spread(rising[0].alpha, x0) * x0, rising, lambda _: torch.zeros_like(x0))


def inpainting(denoiser: Denoiser, known: Tensor, mask: Tensor) -> Denoiser:
    """Outside `mask`, predict `known`, which keeps x_t there a noised copy of it under every sampler.

    This is DDNM's projection (Wang et al. 2023).
    """

    def denoise(x: Tensor, level: Level) -> Prediction:
        prediction = denoiser(x, level)
        gradient = None if prediction.gradient is None else prediction.gradient * mask
        return replace(prediction, x0=prediction.x0.where(mask, known), gradient=gradient)

    return denoise
