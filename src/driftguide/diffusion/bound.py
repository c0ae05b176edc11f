"""The terms of the variational bound, each in bits per dimension for every sample."""

import math

import torch
from torch import Tensor

from driftguide.diffusion.process import Gaussian, Transition, posterior
from driftguide.diffusion.schedule import Level, broadcast


def gaussian_kl(first: Gaussian, second: Gaussian) -> Tensor:
    """KL(first ‖ second) in nats, element by element."""
    log_ratio = first.log_variance - second.log_variance
    distance = (first.mean - second.mean).square() * torch.exp(-second.log_variance)
    return (torch.expm1(log_ratio) - log_ratio + distance) / 2


def prior_bits(x0: Tensor, last: Level) -> Tensor:
    """KL(q(x_T | x_0) ‖ N(0, I))."""
    reached = Gaussian(broadcast(last.alpha, x0) * x0, broadcast(torch.log1p(-last.alpha_bar), x0))
    return _bits(gaussian_kl(reached, Gaussian(x0.new_zeros(()), x0.new_zeros(()))))


def decoder_bits(x0: Tensor, kernel: Gaussian, values: int = 256) -> Tensor:
    """−log p(x_0 | x_1) for data that takes `values` evenly spaced values in [−1, 1].

    Each value owns the bin around it, and the outer bins are open. The CDF is exact, also in the tails.
    """
    half_bin = 1 / (values - 1)
    precision = torch.exp(-kernel.log_variance / 2)
    offset = x0 - kernel.mean
    # Mirroring into the lower tail keeps the difference of two CDFs from cancelling.
    log_upper = _log_cdf((half_bin - offset.abs()) * precision)
    log_lower = _log_cdf((-half_bin - offset.abs()) * precision)
    inside = log_upper + torch.log(-torch.expm1((log_lower - log_upper).clamp(max=-1e-12)))
    outermost = _log_cdf((half_bin - x0.sign() * offset) * precision)
    return _bits(-torch.where(x0.abs() > 1 - half_bin, outermost, inside))


def step_bits(x0: Tensor, x: Tensor, step: Transition, kernel: Gaussian, values: int = 256) -> Tensor:
    """One term: KL(posterior ‖ reverse kernel), or the decoder's on the step to clean data."""
    kl = _bits(gaussian_kl(posterior(x0, x, step), kernel))
    return torch.where(step.reaches_data.to(x.device), decoder_bits(x0, kernel, values), kl)


def _log_cdf(z: Tensor) -> Tensor:
    # Far in the tail the float32 gradient of log_ndtr is a ratio of two underflowed numbers. MPS has no
    # float64, so this runs on the CPU there.
    wide = z.cpu().double() if z.is_mps else z.double()
    return torch.special.log_ndtr(wide).to(z.dtype).to(z.device)


def _bits(nats: Tensor) -> Tensor:
    return nats.reshape(len(nats), -1).mean(1) / math.log(2)
