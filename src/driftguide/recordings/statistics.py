"""Steering a window's mean, least or greatest value, with no classifier."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from driftguide.diffusion.conditional import ConditionalGaussian

Measure = Literal["mean", "min", "max"]
# A reading at its limit can be moved off it, but less readily than the others move.
_SLOPE_AT_A_LIMIT = 0.1
_DAMPING = 1e-4


class Statistic(NamedTuple):
    """What is wanted of one channel, in standardised units. Each tensor has a value for each window."""

    channel: int
    measure: Measure
    wanted: Tensor
    floor: Tensor
    ceiling: Tensor

    def miss(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """How far N×L×C windows fall short, and the gradient of that in the channel's steps."""
        free = windows[..., self.channel]
        values = free.clamp(self.floor[:, None], self.ceiling[:, None])
        if self.measure == "mean":
            return self.wanted - values.mean(1), torch.where(
                values == free, 1, _SLOPE_AT_A_LIMIT
            ) / values.shape[1]
        # With the sign turned, a least value is a greatest one.
        sign = 1 if self.measure == "max" else -1
        excess = (sign * (free - self.wanted[:, None])).clamp(min=0)
        size = excess.norm(dim=1)
        place = (sign * free).argmax(1, keepdim=True)
        peak = torch.zeros_like(free).scatter(1, place, 1)
        gradient = torch.where(size[:, None] > 0, excess / size[:, None].clamp(min=1e-12), peak)
        return torch.where(size > 0, -sign * size, self.wanted - values.gather(1, place)[:, 0]), gradient

    def enforce(self, windows: Tensor) -> None:
        """Make a least or greatest value exact, in place. Steering leaves little for this to do."""
        if self.measure != "mean":
            sign = 1 if self.measure == "max" else -1
            values = windows[..., self.channel]
            is_peak = sign * values >= torch.minimum(sign * self.wanted, (sign * values).amax(1))[:, None]
            values.copy_(torch.where(is_peak, self.wanted[:, None], values))


def steered(
    white: Tensor,
    gaussian: ConditionalGaussian,
    statistics: Sequence[Statistic],
    shape: Sequence[int],
    rounds: int,
) -> Tensor:
    """The nearest white coordinates whose first steps have those statistics, by Gauss–Newton.

    For a mean this is the Gaussian's own conditional, so other steps and sensors move as they covary.
    `shape` is the number of those first steps, the window's length, and its channels.
    """
    steps, *window = shape
    for _ in range(rounds if statistics else 0):
        values = gaussian.coloured(white).unflatten(1, window)
        gradients = values.new_zeros(len(statistics), *values.shape)
        misses = []
        for statistic, gradient in zip(statistics, gradients, strict=True):
            miss, gradient[:, :steps, statistic.channel] = statistic.miss(values[:, :steps])
            misses.append(miss)
        jacobian = gaussian.white_gradient(gradients.flatten(2).flatten(0, 1)).unflatten(
            0, (len(statistics), -1)
        )
        jacobian = jacobian.transpose(0, 1)
        gram = jacobian @ jacobian.mT
        gram.diagonal(dim1=1, dim2=2).mul_(1 + _DAMPING).add_(1e-12)
        white = white + (torch.linalg.solve(gram, torch.stack(misses, 1))[:, None] @ jacobian)[:, 0]
    return white
