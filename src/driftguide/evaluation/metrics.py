"""Distances between two sets of feature vectors. No N×N matrix is ever whole in memory."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

NEIGHBOURS = 3
_BLOCK_VALUES = 2**23
_JACKKNIFE_GROUPS = 10


class Estimate(NamedTuple):
    value: float
    error: float | None
    """The standard error. None where the sets are too small to tell."""


class Moments(NamedTuple):
    """The mean and the covariance of a set of features."""

    mean: Tensor
    root: Tensor
    """R, where the covariance is RᵀR."""

    @classmethod
    def of_covariance(cls, mean: Tensor, covariance: Tensor) -> "Moments":
        variances, directions = torch.linalg.eigh(covariance)
        return cls(mean, (directions * variances.clamp(min=0).sqrt()).T)

    @classmethod
    def fit(cls, points: Tensor) -> "Moments":
        count, width = points.shape
        mean = torch.stack([block.sum(0) for _, block in _blocks(points, width)]).sum(0) / count
        if count <= width:
            return cls(mean, (points - mean) / (count - 1) ** 0.5)
        scatter = mean.new_zeros(width, width)
        for _, block in _blocks(points, width):
            scatter += (block - mean).T @ (block - mean)
        return cls.of_covariance(mean, scatter / (count - 1))


def frechet(made: Tensor, real: Tensor | Moments) -> float:
    """The Fréchet distance between two Gaussians, ‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2·(Σ₁Σ₂)^½).

    With Σ = RᵀR, the trace of the root is the sum of the singular values of R₁R₂ᵀ. That needs no matrix
    square root, and is exact for sets with fewer points than dimensions.
    """
    first_mean, first = Moments.fit(made)
    second_mean, second = real if isinstance(real, Moments) else Moments.fit(real)
    spread = first.square().sum() + second.square().sum() - 2 * torch.linalg.svdvals(first @ second.T).sum()
    return max(0.0, float((first_mean - second_mean).square().sum() + spread))


def frechet_with_error(made: Tensor, real: Tensor | Moments) -> Estimate:
    """The Fréchet distance with its jackknife error, leaving out a tenth of each set of points at a time."""
    groups = min(_JACKKNIFE_GROUPS, *(len(points) for points in (made, real) if isinstance(points, Tensor)))
    if groups < 3:
        return Estimate(frechet(made, real), None)
    # A fixed shuffle, as a stride could fall in step with classes that take turns.
    rng = torch.Generator().manual_seed(0)

    def thinned(points: Tensor) -> Iterator[Tensor]:
        group_of = torch.randperm(len(points), generator=rng) % groups
        return (points[group_of != group] for group in range(groups))

    firsts = thinned(made)
    seconds = [real] * groups if isinstance(real, Moments) else thinned(real)
    replicates = torch.tensor(list(map(frechet, firsts, seconds)))
    return Estimate(frechet(made, real), float((replicates.var(correction=0) * (groups - 1)).sqrt()))


def kid(made: Tensor, real: Tensor, variance: float = 1.0) -> Estimate:
    """The unbiased MMD² with the kernel (a·b / (d·variance) + 1)³, over all pairs (Bińkowski et al. 2018).

    The error comes from the spread of each point's own contribution.
    """

    def mean_kernels(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel matrix's row means and column means. A set's own matrix goes without its diagonal."""
        scale = first.shape[1] * variance
        wide = second.double()
        rows = []
        columns = wide.new_zeros(len(second))
        for start, block in _blocks(first, len(second)):
            kernel = (block @ wide.T).div_(scale).add_(1).pow_(3)
            if first is second:
                kernel.diagonal(start).zero_()
            rows.append(kernel.sum(1))
            columns += kernel.sum(0)
        return torch.cat(rows) / (len(second) - (first is second)), columns / len(first)

    # The view keeps the diagonal if `made` and `real` are one tensor.
    made_to_real, real_to_made = mean_kernels(made, real.view_as(real))
    parts = [mean_kernels(made, made)[0] - made_to_real, mean_kernels(real, real)[0] - real_to_made]
    error = 2 * sum(float(part.var()) / len(part) for part in parts) ** 0.5
    return Estimate(sum(float(part.mean()) for part in parts), error)


def precision(made: Tensor, real: Tensor) -> Estimate:
    """The share of samples that look real: inside some real point's ball (Kynkäänniemi et al. 2019)."""
    return share(_inside_balls(made, real))


def recall(made: Tensor, real: Tensor) -> Estimate:
    """The share of real points that the samples cover: inside some sample's ball."""
    return share(_inside_balls(real, made))


def share(hits: Tensor) -> Estimate:
    """The share of hits, with Agresti and Coull's error, which does not claim certainty at 0% or 100%."""
    adjusted = (int(hits.sum()) + 2) / (len(hits) + 4)
    return Estimate(int(hits.sum()) / len(hits), (adjusted * (1 - adjusted) / (len(hits) + 4)) ** 0.5)


def _inside_balls(points: Tensor, centres: Tensor) -> Tensor:
    """Whether each point lies in some centre's ball, which reaches to that centre's third neighbour."""
    # Distances come from dot products, which lose digits far from the origin.
    origin = centres.mean(0).double()
    wide = centres.double().sub(origin)

    def distances(of: Tensor) -> Iterator[Tensor]:
        return (torch.cdist(block - origin, wide) for _, block in _blocks(of, len(centres)))

    nearest = (block.topk(NEIGHBOURS + 1, largest=False).values[:, -1] for block in distances(centres))
    radii = torch.cat(list(nearest))
    return torch.cat([(block <= radii).any(1) for block in distances(points)])


def _blocks(points: Tensor, columns: int) -> Iterator[tuple[int, Tensor]]:
    """The points in float64, in blocks of rows that can each meet `columns` others, with their offsets."""
    rows = max(1, _BLOCK_VALUES // columns)
    return ((start, points[start : start + rows].double()) for start in range(0, len(points), rows))
