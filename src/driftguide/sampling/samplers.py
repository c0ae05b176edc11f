"""Samplers. Each walks x down a list of levels with one denoiser call a step, and yields every step."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from driftguide.diffusion.prediction import Denoiser, noise_from
from driftguide.diffusion.process import Transition, Variance, diffuse, reverse_kernel
from driftguide.diffusion.schedule import Level, broadcast
from driftguide.support.errors import InputError, check_choice


class Step(NamedTuple):
    """Where a step arrived, and the clean data that it was heading for."""

    x: Tensor
    level: Level
    x0: Tensor
    effective_size: Tensor | None = None
    """The effective sample size of each population of particles, before resampling."""


StepNoise = Callable[[int], Tensor]
"""The standard normal noise for the step of that number."""
SamplerFunction = Callable[[Denoiser, Tensor, Sequence[Level], StepNoise], Iterator[Step]]
Form = Literal["score", "mean-shift"]


def ddpm(
    denoiser: Denoiser,
    x: Tensor,
    levels: Sequence[Level],
    noise: StepNoise,
    *,
    form: Form = "mean-shift",
    variance: Variance | None = None,
) -> Iterator[Step]:
    """Ancestral sampling (Ho et al. 2020): x_s ~ N(μ, Σ), with no noise on the last step.

    The mean shift draws from N(μ + Σ·s·g, Σ) (Dhariwal and Nichol 2021). The score form takes μ at the
    guided x_0. Σ defaults to the learned variance if there is one, and else to β̃.
    """
    check_choice("form", form, get_args(Form))
    for number, step in enumerate(Transition.along(levels)):
        prediction = denoiser(x, step.noisier)
        x0 = prediction.guided_x0(step.noisier) if form == "score" else prediction.x0
        mean, log_variance = reverse_kernel(x0, x, step, prediction.choose_variance(variance, "small"))
        if form == "mean-shift" and prediction.gradient is not None:
            mean = mean + log_variance.exp() * prediction.gradient
        x = mean if step.reaches_data else mean + (log_variance / 2).exp() * noise(number).to(x)
        yield Step(x, step.cleaner, x0)


def ddim(
    denoiser: Denoiser, x: Tensor, levels: Sequence[Level], noise: StepNoise, *, eta: float = 0.0
) -> Iterator[Step]:
    """DDIM (Song et al. 2021): x_s = α_s·x_0 + √(σ_s² − η²β̃)·ε + η·√β̃·z, with ε derived from x_0."""
    if not 0 <= eta <= 1:
        raise InputError(f"DDIM's eta must be from 0 to 1, not {eta}.")
    for number, step in enumerate(Transition.along(levels)):
        x0 = denoiser(x, step.noisier).guided_x0(step.noisier)
        fresh_variance = eta**2 * step.posterior_variance
        kept = (1 - step.cleaner.alpha_bar - fresh_variance).clamp(min=0).sqrt()
        x = broadcast(step.cleaner.alpha, x) * x0 + broadcast(kept, x) * noise_from(x0, x, step.noisier)
        if fresh_variance > 0:
            x = x + broadcast(fresh_variance.sqrt(), x) * noise(number).to(x)
        yield Step(x, step.cleaner, x0)


def dpmpp(
    denoiser: Denoiser, x: Tensor, levels: Sequence[Level], noise: StepNoise, *, stochastic: float = 0.0
) -> Iterator[Step]:
    """DPM-Solver++ (Lu et al. 2022), second-order multistep, as an ODE or an SDE.

    With h the step in log(α/σ), it takes a first-order step towards D = x_0 + h / (2h′)·(x_0 − x_0′), where
    primes mark the step before. The first step, and the last, whose h is infinite, use D = x_0.
    `stochastic` is η, from 0 for the ODE to 1 for the SDE: a step keeps exp(−η·h) of the old noise.
    """
    if not 0 <= stochastic <= 1:
        raise InputError(f"`stochastic` must be from 0 to 1, not {stochastic}.")
    before: tuple[Tensor, Tensor] | None = None
    for number, step in enumerate(Transition.along(levels)):
        x0 = aim = denoiser(x, step.noisier).guided_x0(step.noisier)
        h = (step.cleaner.log_snr - step.noisier.log_snr) / 2
        if before is not None and not step.reaches_data:
            aim = x0 + broadcast(h / (2 * before[1]), x) * (x0 - before[0])
        before = x0, h
        carried = noise_from(aim, x, step.noisier)
        if stochastic and not step.reaches_data:
            fresh = (-torch.expm1(-2 * stochastic * h)).sqrt()
            carried = broadcast(torch.exp(-stochastic * h), x) * carried + broadcast(fresh, x) * noise(
                number
            ).to(x)
        x = diffuse(aim, step.cleaner, carried)
        yield Step(x, step.cleaner, x0)


def rotating(denoiser: Denoiser, x: Tensor, levels: Sequence[Level], noise: StepNoise) -> Iterator[Step]:
    """The ODE in the angle θ with α = cos θ, where dx/dθ = v (Salimans and Ho 2022), by Adams–Bashforth.

    Standard normal data has v = 0, so any number of steps is exact for it. The other solvers shrink it.
    """
    before: tuple[Tensor, float] | None = None
    for step in Transition.along(levels):
        level = step.noisier
        x0 = denoiser(x, level).guided_x0(level)
        v = slope = (float(level.alpha) * x - x0) / float(level.sigma)
        turn = float(step.cleaner.alpha.acos() - level.alpha.acos())
        if before is not None and not step.reaches_data:
            slope = v + turn / (2 * before[1]) * (v - before[0])
        before = v, turn
        x = x + turn * slope
        yield Step(x, step.cleaner, x0)
