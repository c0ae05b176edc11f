"""Making a prediction agree with a measurement y = A(x_0) + noise, with no gradient through the network.

The prediction is taken as the mean of a Gaussian with the covariance C, which is then conditioned on y
(Song et al. 2023, Rozet et al. 2024):

    x_0 + C·Jᵀ·(J·C·Jᵀ + σ_y²)⁻¹·(y − A(x_0)),

where J is A's Jacobian. Conjugate gradients solve it with products alone, so A can be any function.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from driftguide.diffusion.schedule import Level, broadcast
from driftguide.support.ticks import tick

Operator = Callable[[Tensor], Tensor]
"""A function from a batch of images in [−1, 1] to a batch of measurements."""

ITERATIONS = 12
_TOLERANCE = 1e-4
# The power of photographs at f cycles a pixel is about _POWER / f^_SLOPE.
_POWER = 0.0012
_SLOPE = 2.6
_LOWEST_FREQUENCY = 1 / 64
_PROBE = 0.01


def conditioned(
    x0: Tensor,
    level: Level,
    operator: Operator,
    measured: Tensor,
    deviations: Tensor,
    iterations: int = ITERATIONS,
) -> Tensor:
    """The prediction `x0`, conditioned on the measurements. `deviations` holds σ_y for each row."""
    with torch.inference_mode(False), torch.enable_grad():
        point = x0.detach().clone().requires_grad_()
        seen = operator(point)
        variances = _remaining_variances(point, level)

        def spread(direction: Tensor) -> Tensor:
            """The product with C·Jᵀ."""
            (pulled,) = torch.autograd.grad(seen, point, direction, retain_graph=True)
            return torch.fft.irfft2(torch.fft.rfft2(pulled) * variances, x0.shape[2:])

        @torch.no_grad()
        def pushed(change: Tensor) -> Tensor:
            """The product with J, by a finite difference, which is exact for a linear A."""
            step = _PROBE / (_dot(change, change) / change[0].numel()).sqrt().clamp(min=1e-20)
            return (operator(point + broadcast(step, change) * change) - seen) / broadcast(step, seen)

        noise = broadcast(deviations.square(), seen)
        residual = direction = measured - seen.detach()
        size = first_size = _dot(residual, residual)
        result = x0.detach().clone()
        for _ in range(iterations):
            unsolved = size > _TOLERANCE**2 * first_size
            if not unsolved.any():
                break
            tick()
            change = spread(direction)
            product = pushed(change) + noise * direction
            rate = (size / _dot(direction, product)).where(unsolved, 0)
            result += broadcast(rate, change) * change
            residual = residual - broadcast(rate, product) * product
            before = size
            size = _dot(residual, residual)
            direction = residual + broadcast((size / before).where(unsolved, 0), direction) * direction
    return result


def _remaining_variances(images: Tensor, level: Level) -> Tensor:
    """The covariance C at each frequency: what x_t leaves unknown of an image with the usual spectrum."""
    down = torch.fft.fftfreq(images.shape[2], device=images.device)[:, None]
    across = torch.fft.rfftfreq(images.shape[3], device=images.device)
    precision = (down.square() + across.square() + _LOWEST_FREQUENCY**2) ** (_SLOPE / 2) / _POWER
    return 1 / (precision + float(level.log_snr.exp()))


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).reshape(len(first), -1).sum(1)
