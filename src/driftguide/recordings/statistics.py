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
        """How far N×L×C windows fall short, and the statistic's gradient in the channel's steps."""
        free = windows[..., self.channel]
        values = free.clamp(self.floor[:, None], self.ceiling[:, None])
        if self.measure == "mean":
            return self.wanted - values.mean(1), torch.where(
                values == free, 1, _SLOPE_AT_A_LIMIT
            ) / values.shape[1]
        place = free.argmax(1, keepdim=True) if self.measure == "max" else free.argmin(1, keepdim=True)
        return self.wanted - values.gather(1, place)[:, 0], torch.zeros_like(values).scatter(1, place, 1)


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
