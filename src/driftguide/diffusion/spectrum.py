"""A Gaussian model of images, diagonal in the cosine basis of colour, height and width.

Under heavy noise a network's prediction is close to this model's (Wang and Vastola 2023), which costs almost
nothing. So the first steps of sampling, the sketch, can do without the network.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Self

import torch
from pydantic import PositiveFloat, model_validator
from torch import Tensor

from driftguide.diffusion.prediction import Prediction
from driftguide.diffusion.schedule import Level
from driftguide.support.records import Record

# Higher frequencies are lost in heavy noise, so one variance serves them all.
_COARSE_FREQUENCIES = 8
# Shrinkage of a class's moments: those of all images weigh as much as this many of its examples.
_WEIGHT_OF_THE_MEAN = 5
_WEIGHT_OF_THE_COVARIANCE = 20


class Spectrum(Record):
    """The mean of some images, and their variance at each frequency."""

    mean: list[float]
    """The mean of each channel."""
    coarse: list[list[list[PositiveFloat]]]
    """The variances of the lowest frequencies: colour × vertical × horizontal."""
    fine: PositiveFloat

    @model_validator(mode="after")
    def _is_a_block(self) -> Self:
        if torch.tensor(self.coarse).ndim != 3 or len(self.coarse) != len(self.mean):
            raise ValueError("'coarse' must hold one table for each channel of 'mean'")
        return self

    @classmethod
    def fit(cls, images: Tensor) -> Self:
        mean = images.mean((0, 2, 3))
        bases = [cosines(size) for size in images.shape[1:]]
        variances = _transform(images - mean[:, None, None], bases).square().mean(0) + 1e-6
        coarse = variances[:, :_COARSE_FREQUENCIES, :_COARSE_FREQUENCIES]
        fine = (variances.sum() - coarse.sum()) / max(1, variances.numel() - coarse.numel())
        rounded = [[[float(f"{value:.3g}") for value in row] for row in table] for table in coarse.tolist()]
        return cls(
            mean=[round(value, 4) for value in mean.tolist()], coarse=rounded, fine=max(1e-6, float(fine))
        )

    @property
    def coarse_variance(self) -> float:
        """The total variance of the lowest frequencies, which says how much noise hides an image's layout."""
        return float(torch.tensor(self.coarse).sum())

    def check_fits(self, shape: tuple[int, int, int]) -> None:
        own = torch.tensor(self.coarse).shape
        if own[0] != shape[0] or own[1] > shape[1] or own[2] > shape[2]:
            raise ValueError("the spectrum is not one of such images")


class GaussianImages:
    """The ideal denoiser of a `Spectrum`, and its exact draws at any noise level."""

    def __init__(self, spectrum: Spectrum, shape: tuple[int, ...], device: torch.device) -> None:
        coarse = torch.tensor(spectrum.coarse)
        variances = torch.full(shape, spectrum.fine)
        variances[:, : coarse.shape[1], : coarse.shape[2]] = coarse
        self.variances = variances.to(device)
        self.mean = torch.tensor(spectrum.mean)[:, None, None].to(device)
        self._bases = [cosines(size).to(device) for size in shape]
        self._coarse = ..., slice(coarse.shape[1]), slice(coarse.shape[2])
        self._eigen: tuple[Tensor, Tensor] | None = None

    def draw(self, noise: Tensor, level: Level) -> Tensor:
        """x_t, from standard normal noise."""
        deviation = self._filtered(noise, lambda variances: _noisy(variances, level).sqrt())
        return level.alpha * self.mean + deviation

    def denoiser(self, x: Tensor, level: Level) -> Prediction:
        centred = x - level.alpha * self.mean
        gained = self._filtered(centred, lambda variances: level.alpha * variances / _noisy(variances, level))
        return Prediction(self.mean + gained)

    def coarse_moments(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and covariance of the images' lowest frequencies, shrunk towards this model's."""
        coarse = _transform(images - self.mean, self._bases)[self._coarse].flatten(1)
        count = len(images)
        centred = coarse - coarse.mean(0)
        overall = self.variances[self._coarse].flatten().diag()
        covariance = overall.lerp(centred.T @ centred / count, count / (count + _WEIGHT_OF_THE_COVARIANCE))
        return coarse.mean(0) * count / (count + _WEIGHT_OF_THE_MEAN), covariance

    def with_coarse_moments(self, means: Tensor, covariances: Tensor) -> Self:
        """One model for each of those `coarse_moments`. See `rows`."""
        device = self.variances.device
        rows = copy.copy(self)
        offsets = torch.zeros(len(means), *self.variances.shape, device=device)
        offsets[self._coarse] = means.to(device).view_as(offsets[self._coarse])
        rows.mean = self.mean + _transform(offsets, [basis.T for basis in self._bases])
        values, vectors = torch.linalg.eigh(covariances)
        rows._eigen = values.clamp(min=0).to(device), vectors.to(device)
        return rows

    def rows(self, chosen: Sequence[int]) -> Self:
        """The `chosen` models of `with_coarse_moments`, one for each row of a batch."""
        assert self._eigen is not None
        rows = copy.copy(self)
        rows.mean = self.mean[list(chosen)]
        values, vectors = self._eigen
        rows._eigen = values[list(chosen)], vectors[list(chosen)]
        return rows

    def _filtered(self, x: Tensor, gain: Callable[[Tensor], Tensor]) -> Tensor:
        """Multiply each independent component of x by `gain` of its variance."""
        components = _transform(x, self._bases)
        filtered = components * gain(self.variances)
        if self._eigen:
            values, vectors = self._eigen
            coarse = components[self._coarse]
            rotated = vectors.mT @ coarse.flatten(1)[..., None]
            filtered[self._coarse] = (vectors @ (gain(values)[..., None] * rotated)).view_as(coarse)
        return _transform(filtered, [basis.T for basis in self._bases])


def _noisy(variances: Tensor, level: Level) -> Tensor:
    return level.alpha_bar * variances + (1 - level.alpha_bar)


def cosines(size: int) -> Tensor:
    """The orthonormal DCT-II."""
    basis = torch.cos(torch.arange(size).double().outer(torch.arange(size) + 0.5) * math.pi / size)
    return (basis / basis.norm(dim=1, keepdim=True)).float()


def _transform(x: Tensor, bases: list[Tensor]) -> Tensor:
    return torch.einsum("ac,nchw->nahw", bases[0], bases[1] @ x @ bases[2].T)
