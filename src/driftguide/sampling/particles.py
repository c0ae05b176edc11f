"""Twisted sequential Monte Carlo (Wu et al. 2023): guidance whose error vanishes as particles are added."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.process import Transition, Variance, reverse_kernel
from driftguide.diffusion.schedule import Level, broadcast
from driftguide.sampling.samplers import Step, StepNoise
from driftguide.support.errors import InputError


def smc(
    denoiser: Denoiser,
    x: Tensor,
    levels: Sequence[Level],
    noise: StepNoise,
    *,
    particles: int,
    variance: Variance | None = None,
) -> Iterator[Step]:
    """Each run of `particles` rows of x is one population. Every row ends as a draw from p(x)·ψ(x).

    ψ is the exponential of the scaled guide on clean data. On the way the guide only proposes: a step is
    drawn with the mean shift, and weighted by p(x_s | x_t)·ψ_s(x_s) / (q(x_s | x_t)·ψ_t(x_t)).
    """
    if particles < 1 or len(x) % particles:
        raise InputError(f"{len(x)} rows do not split into populations of {particles} particles.")
    prediction = denoiser(x, levels[0])
    log_weights = _potential(prediction)
    for number, step in enumerate(Transition.along(levels)):
        x0 = prediction.x0
        last = bool(step.reaches_data)
        x, log_variance = reverse_kernel(x0, x, step, prediction.choose_variance(variance, "small"))
        # The last step has no noise, so no weight could make up for a shift there.
        if not last:
            deviation = (log_variance / 2).exp()
            draw = noise(number).to(x)
            shift = torch.zeros_like(x) if prediction.gradient is None else deviation * prediction.gradient
            x = x + deviation * (draw + shift)
            log_weights = log_weights - (shift * (draw + shift / 2)).reshape(len(x), -1).sum(1)
        before = _potential(prediction)
        prediction = denoiser(x, step.cleaner)
        log_weights = (log_weights + _potential(prediction) - before).reshape(-1, particles).log_softmax(1)

        effective_size = torch.exp(-(2 * log_weights).logsumexp(1))
        uniforms = torch.special.ndtr(noise(len(levels) + number).reshape(len(x), -1)[:, 0]).to(log_weights)
        uniforms = uniforms.reshape(-1, particles)
        slots = torch.arange(particles, device=x.device)
        # Systematic resampling adds the least noise. At the end each row has to be a fair draw on its own.
        quantiles = uniforms if last else (slots + uniforms[:, :1]) / particles
        parents = torch.searchsorted(log_weights.exp().cumsum(1), quantiles.contiguous()).clamp(
            max=particles - 1
        )
        resampled = ((effective_size < particles / 2) | last)[:, None]
        firsts = torch.arange(0, len(x), particles, device=x.device)[:, None]
        rows = (firsts + parents.where(resampled, slots)).flatten()
        # A weight that is not finite must surface as an error, not as a quiet choice of the first particle.
        x = x[rows].masked_fill(
            broadcast(effective_size.isnan().repeat_interleave(particles), x) > 0, math.nan
        )
        prediction = prediction.rows(rows)
        log_weights = log_weights.where(~resampled, 0).flatten()
        yield Step(x, step.cleaner, x0[rows], effective_size)


def _potential(prediction: Prediction) -> Tensor:
    return prediction.x0.new_zeros(len(prediction.x0)) if prediction.score is None else prediction.score
