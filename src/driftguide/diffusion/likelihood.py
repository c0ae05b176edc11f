"""The whole variational bound: the sum of all its terms, or an unbiased estimate from a few of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from driftguide.diffusion.bound import prior_bits, step_bits
from driftguide.diffusion.noise import Noise, Stream, generator
from driftguide.diffusion.prediction import Denoiser
from driftguide.diffusion.process import Transition, Variance, diffuse, reverse_kernel
from driftguide.diffusion.schedule import Schedule

# Some draws are uniform, so that no term's weight is unbounded where the guess at its size is wrong.
_UNIFORM_SHARE = 0.05


class Term(NamedTuple):
    """One term for each sample. The bound is the prior plus the sum of `bits * weights` over all terms."""

    timesteps: Tensor
    bits: Tensor
    weights: Tensor


@dataclass(frozen=True)
class Bound:
    """−log p(x_0) ≤ prior + Σ_t KL(posterior ‖ reverse step) + decoder, in bits/dim.

    The data takes `values` evenly spaced values in [−1, 1]. `variance` defaults to the learned one if the
    denoiser has one, and else to β, as in Ho et al.'s figures.
    """

    denoiser: Denoiser
    schedule: Schedule
    values: int = 256
    variance: Variance | None = None

    def prior(self, x0: Tensor) -> Tensor:
        return prior_bits(x0, self.schedule.level(len(self.schedule) - 1))

    @torch.no_grad()
    def step(self, x0: Tensor, step: Transition, noise: Tensor) -> Tensor:
        """The term of one step, at one draw of x_t."""
        x = diffuse(x0, step.noisier, noise)
        prediction = self.denoiser(x, step.noisier)
        kernel = reverse_kernel(prediction.x0, x, step, prediction.choose_variance(self.variance, "large"))
        return step_bits(x0, x, step, kernel, self.values)

    def terms(self, x0: Tensor, indices: Sequence[int], count: int | None, seed: int) -> Iterator[Term]:
        """The decoder's term, then `count` importance-sampled ones. None: every term, with the weight 1.

        `indices` number the samples, so that each has its own draws whatever its batch.
        """
        timesteps, weights = self._choose(indices, count, seed)
        noise = Noise(seed, indices, x0.shape[1:], Stream.BOUND_NOISE)
        for number, (chosen, weight) in enumerate(zip(timesteps, weights, strict=True)):
            bits = self.step(x0, Transition.at(self.schedule, chosen), noise(number).to(x0))
            yield Term(chosen, bits.cpu().double(), weight)

    def _choose(self, indices: Sequence[int], count: int | None, seed: int) -> tuple[Tensor, Tensor]:
        if count is None:
            timesteps = torch.arange(len(self.schedule))[:, None].expand(-1, len(indices))
            return timesteps, torch.ones(timesteps.shape, dtype=torch.float64)
        shares = term_probabilities(self.schedule)
        # One draw from each of `count` equal slices of the distribution: unbiased still, and steadier.
        draws = np.stack([generator(seed, i, Stream.BOUND_TIMESTEPS).random(count) for i in indices], axis=1)
        quantiles = (torch.arange(count)[:, None] + torch.from_numpy(draws)) / count
        drawn = torch.bucketize(quantiles, shares.cumsum(0)[:-1])
        weights = 1 / (count * shares[drawn])
        decoder = torch.zeros_like(drawn[:1])
        return torch.cat([decoder, drawn + 1]), torch.cat([torch.ones_like(weights[:1]), weights])


def term_probabilities(schedule: Schedule) -> Tensor:
    """How often to draw the timesteps 1 … T−1: in proportion to a guess at their terms.

    A term is about half the step in log-SNR times the error in ε, and on images that error is logistic in
    log-SNR. A wrong guess costs precision and adds no bias.
    """
    log_snr = schedule.alpha_bars.logit()
    guess = -log_snr.diff() * torch.sigmoid((log_snr[1:] - 7) / 2)
    return (1 - _UNIFORM_SHARE) * guess / guess.sum() + _UNIFORM_SHARE / len(guess)
