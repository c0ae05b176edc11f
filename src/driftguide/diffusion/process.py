"""The forward process, its posterior, and the reverse kernel (Ho et al. 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from driftguide.diffusion.schedule import Level, Schedule, broadcast

Variance = Literal["small", "large", "learned"]


class Gaussian(NamedTuple):
    """A diagonal Gaussian. `log_variance` broadcasts against `mean`."""

    mean: Tensor
    log_variance: Tensor


@dataclass(frozen=True)
class Transition:
    """One step between a `noisier` level t and a `cleaner` level s, adjacent in the schedule or not.

    `above` is the level before `noisier` on the way down. It matters only when `cleaner` is clean data.
    """

    noisier: Level
    cleaner: Level
    above: Level | None = None

    @classmethod
    def at(cls, schedule: Schedule, index: int | Tensor) -> "Transition":
        """The schedule's own step from `index` to `index − 1`."""
        above = torch.as_tensor(index + 1).clamp(max=len(schedule) - 1)
        return cls(schedule.level(index), schedule.level(index - 1), schedule.level(above))

    @classmethod
    def along(cls, levels: Sequence[Level]) -> list["Transition"]:
        """The steps down a list of levels."""
        aboves = [None, *levels]
        return [cls(*pair, above) for pair, above in zip(pairwise(levels), aboves, strict=False)]

    @property
    def beta(self) -> Tensor:
        """β = 1 − ᾱ_t / ᾱ_s."""
        return 1 - self.noisier.alpha_bar / self.cleaner.alpha_bar

    @property
    def posterior_variance(self) -> Tensor:
        """β̃ = β (1 − ᾱ_s) / (1 − ᾱ_t)."""
        return self.beta * (1 - self.cleaner.alpha_bar) / (1 - self.noisier.alpha_bar)

    @property
    def reaches_data(self) -> Tensor:
        return self.cleaner.alpha_bar == 1

    @property
    def small_variance(self) -> Tensor:
        """β̃, except on the step to clean data, where β̃ is 0 and the previous step's value stands in."""
        stand_in = Transition(self.above, self.noisier).posterior_variance if self.above else self.beta
        return torch.where(self.reaches_data, stand_in, self.posterior_variance)

    @property
    def large_variance(self) -> Tensor:
        """β, with the same stand-in on the step to clean data."""
        return torch.where(self.reaches_data, self.small_variance, self.beta)


def forward_step(x: Tensor, step: Transition, noise: Tensor) -> Tensor:
    """A draw from q(x_t | x_s) = N(√(1 − β)·x_s, β)."""
    return broadcast((1 - step.beta).sqrt(), x) * x + broadcast(step.beta.sqrt(), x) * noise


def diffuse(x0: Tensor, level: Level, noise: Tensor) -> Tensor:
    """A draw from q(x_t | x_0) in closed form: α·x_0 + σ·ε."""
    return broadcast(level.alpha, x0) * x0 + broadcast(level.sigma, x0) * noise


def posterior(x0: Tensor, x: Tensor, step: Transition) -> Gaussian:
    """q(x_s | x_t, x_0), with mean [√ᾱ_s·β·x_0 + √(1 − β)·(1 − ᾱ_s)·x_t] / (1 − ᾱ_t) and variance β̃."""
    noise_variance = 1 - step.noisier.alpha_bar
    x0_weight = step.cleaner.alpha * step.beta / noise_variance
    x_weight = (1 - step.beta).sqrt() * (1 - step.cleaner.alpha_bar) / noise_variance
    mean = broadcast(x0_weight, x) * x0 + broadcast(x_weight, x) * x
    return Gaussian(mean, broadcast(step.small_variance.log(), x))


def reverse_kernel(x0: Tensor, x: Tensor, step: Transition, variance: Tensor | str = "small") -> Gaussian:
    """p(x_s | x_t): the posterior at the predicted `x0`.

    `variance` is "small" (β̃), "large" (β), or a learned fraction f for exp(f·log β + (1 − f)·log β̃).
    """
    mean, log_small = posterior(x0, x, step)
    if isinstance(variance, Tensor):
        return Gaussian(mean, variance * broadcast(step.beta.log(), x) + (1 - variance) * log_small)
    return Gaussian(mean, {"small": log_small, "large": broadcast(step.large_variance.log(), x)}[variance])
