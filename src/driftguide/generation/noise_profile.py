"""Noise that is not white: its estimate from one image, and the way from such an image to an x_t."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_SIDE = 8
_MIN_PATCHES = 128
_MAX_PATCHES = 4000
_BRIGHTNESS_GROUPS = 8
_LEAST_ITERATIONS = 5
_ITERATIONS = 30
_ROUNDING = (2 / 255) ** 2 / 12
# Clipping alone can give white noise the first of these slopes.
_MIN_SLOPE = 0.3
_MAX_SLOPE = 1.3
# Weaker noise than this deviation cannot be seen, nor told from a clean photograph's grain.
_VISIBLE = 0.025
# The least spread of the log deviation, over an image, that counts as a dependence on brightness.
_UNEVEN = 0.1
# Where noise is this share of the variance, texture does not inflate its estimate.
_CLEAR_SHARE = 0.7

_STEPS = torch.arange(_SIDE)
_DCT = F.normalize(torch.cos(math.pi * _STEPS[:, None] * (_STEPS + 0.5) / _SIDE))
_RADII = (_STEPS[:, None] ** 2 + _STEPS**2).sqrt().flatten()
# Each coefficient but the mean lies in one of eight rings, of about one frequency.
_RINGS = F.one_hot(torch.bucketize(_RADII, torch.tensor([0.5, 1.7, 2.5, 3.3, 4.3, 5.5, 6.8, 8.1])))[
    :, 1:
].float()
_RING_SIZES = _RINGS.sum(0)
_FREQUENCIES = _RADII @ _RINGS / _RING_SIZES / (2 * _SIDE)

# A patch's texture has one of these strengths, and one of these tilts of its spectrum.
_LOG_STRENGTHS = torch.linspace(-6, 5, 14)
_TILTS = torch.tensor([-0.7, 0, 0.7])
_TEXTURES = (_LOG_STRENGTHS.exp()[:, None, None] * (4 * _FREQUENCIES) ** _TILTS[:, None]).flatten(0, 1)
# Any texture's strength varies this much from patch to patch. That tells it from noise, which is steady.
_STRENGTH_SPREAD = (-0.5 * ((_LOG_STRENGTHS[:, None] - _LOG_STRENGTHS) / 1.2).square()).softmax(1)


@dataclass(frozen=True)
class NoiseProfile:
    """Noise with a spectrum in each colour direction, and a deviation that goes as exp(slope · value).

    `stabilised` makes it equally strong at every brightness, and adding `missing` then makes it white.
    """

    directions: Tensor
    """An orthonormal colour in each column."""
    variances: Tensor
    """The variance in each direction and ring, at the image's mean brightness."""
    slope: float
    brightness: float

    @property
    def deviation(self) -> float:
        """The deviation of one value."""
        return math.sqrt((self.variances @ _RING_SIZES).mean() / _RING_SIZES.sum())

    @property
    def level(self) -> float:
        """The deviation of the white noise that the stabilised and completed image has."""
        stretch = self.slope / math.sinh(self.slope) if self.slope else 1
        return math.sqrt(self.variances.max()) * stretch * math.exp(-self.slope * self.brightness)

    def with_deviation(self, deviation: float) -> Self:
        return replace(self, variances=self.variances * (deviation / self.deviation) ** 2)

    def stabilised(self, image: Tensor) -> Tensor:
        """The image under the tone curve that evens out its noise. Black and white stay as they are."""
        slope = self.slope
        return (math.cosh(slope) - (-slope * image).exp()) / math.sinh(slope) if slope else image

    def missing(self, white: Tensor) -> Tensor:
        """The noise that the stabilised image lacks, made from standard normal noise."""
        return self._filtered(white, self.level * (1 - self._shares(white)).sqrt())

    def restored(self, denoised: Tensor, image: Tensor) -> Tensor:
        """The denoised image in its own tones, with the detail that only the added noise hid."""
        shares = self._shares(image)
        # The denoiser's error, beside the level's variance, is mostly in brightness.
        grayness = self.directions.sum(0).square() / len(self.directions)
        error = (0.01 + 0.05 * grayness).to(image)[:, None, None] * (1 - shares)
        # What smoothed the noise in colour more than in brightness, as JPEG does, took that detail too.
        passed = shares / shares[:, :1, :1]
        kept = (passed / passed[int(grayness.argmax())]).clamp(max=1).sqrt()
        denoised = denoised + self._filtered(
            self.stabilised(image) - denoised, kept * error / (error + shares)
        )
        slope = self.slope
        if not slope:
            return denoised
        return -(math.cosh(slope) - math.sinh(slope) * denoised.clamp(-1, 1)).log() / slope

    def _shares(self, image: Tensor) -> Tensor:
        """The variance at each direction and frequency of the image, as a share of the greatest."""
        radii = np.hypot(np.fft.fftfreq(image.shape[1])[:, None], np.fft.rfftfreq(image.shape[2]))
        rings = (self.variances / self.variances.max()).numpy()
        shares = [np.interp(radii, _FREQUENCIES.numpy(), row).astype(np.float32) for row in rings]
        return torch.from_numpy(np.stack(shares)).to(image).clamp(max=1)

    def _filtered(self, image: Tensor, gains: Tensor) -> Tensor:
        directions = self.directions.to(image)
        spectrum = torch.fft.rfft2(torch.einsum("cd,chw->dhw", directions, image))
        return torch.einsum("cd,dhw->chw", directions, torch.fft.irfft2(spectrum * gains, image.shape[1:]))


def noise_profile(image: Tensor, white: float) -> NoiseProfile | None:
    """The profile of an image's noise, or None if white noise of that deviation describes it."""
    patches = _patches(image)
    if len(patches) < _MIN_PATCHES:
        return None
    # Groups of one size, from dark to bright.
    order = patches.mean((1, 2, 3)).argsort()[len(patches) % _BRIGHTNESS_GROUPS :]
    patches = patches[order].unflatten(0, (_BRIGHTNESS_GROUPS, -1))
    brightness = patches.flatten(1).mean(1)
    coefficients = (_DCT @ patches @ _DCT.T).flatten(3)
    fine = coefficients[..., _RADII > 3].movedim(2, 0).flatten(1)
    directions = torch.linalg.eigh(fine @ fine.T).eigenvectors
    energies = torch.einsum("cd,gpck->dgpk", directions, coefficients).square() @ _RINGS / _RING_SIZES
    fits = _fits(energies + _ROUNDING, brightness - brightness.mean())
    for iteration, fit in islice(enumerate(fits, 1), _LEAST_ITERATIONS, _ITERATIONS):
        is_even = abs(fit.slope) < max(_MIN_SLOPE, _UNEVEN / float(brightness.std() + 1e-6))
        peak = _peak(fit)
        # White noise soon shows at the finest ring, which spares it the other iterations.
        is_settled = fit.shares[:, -1].min() > _CLEAR_SHARE or iteration == _ITERATIONS
        is_white = is_settled and is_even and _is_white(fit, white, len(order))
        if is_white or max(peak, white**2) < _VISIBLE**2:
            return None
    # Texture spoils the lowest rings' estimates, and no common noise weakens towards them.
    variances = fit.variances.clamp(_ROUNDING, peak).flip(1).cummax(1).values.flip(1)
    return NoiseProfile(directions, variances, 0 if is_even else fit.slope, float(brightness.mean()))


def _patches(image: Tensor) -> Tensor:
    """Patches from all over the image, without those that clipping or a plain border has left no noise."""
    if min(image.shape[1:]) < _SIDE:
        return image[:0]
    # An odd stride meets JPEG's blocks at every offset.
    stride = max(3, math.isqrt(image[0].numel() // _MAX_PATCHES) | 1)
    patches = image.unfold(1, _SIDE, stride).unfold(2, _SIDE, stride).flatten(1, 2).transpose(0, 1)
    patches = patches[(patches != patches[..., :1, :1]).flatten(1).any(1)]
    unclipped = (patches.abs() > 0.98).float().mean((1, 2, 3)) < 0.1
    return patches[unclipped] if unclipped.sum() >= _MIN_PATCHES else patches


class _Fit(NamedTuple):
    variances: Tensor
    """The noise's variance in each direction and ring."""
    shares: Tensor
    """The share of an average patch's variance that this is."""
    slope: float


def _fits(energies: Tensor, brightness: Tensor) -> Iterator[_Fit]:
    """Ever likelier fits of noise plus a Gaussian scale mixture of textures, by expectation maximisation.

    `energies` has the axes direction, brightness group, patch and ring. In the fit, textures replace patches.
    """
    texture = energies.flatten(1, 2).median(1).values[:, None, None]
    noise = texture / 3
    weights = torch.ones(len(energies), 1, len(_LOG_STRENGTHS))
    slope = 0.0
    brightness = brightness[:, None, None]
    while True:
        gains = (2 * slope * brightness).exp()
        totals = gains * noise + _TEXTURES * texture
        prior = weights @ _STRENGTH_SPREAD
        offsets = prior.log().repeat_interleave(len(_TILTS), 2) - totals.log() @ _RING_SIZES / 2
        scores = offsets[:, :, None] - energies @ (_RING_SIZES / (2 * totals)).mT
        # The floor keeps out subnormal numbers, which are slow.
        posterior = (scores - scores.amax(3, keepdim=True)).clamp(min=-30).softmax(3)
        counts = posterior.sum(2)[..., None]
        sums = posterior.mT @ energies
        by_strength = counts.sum(1).view(*prior.shape, -1).sum(3)
        weights = F.normalize(weights * ((by_strength / prior) @ _STRENGTH_SPREAD.T), p=1, dim=2) + 1e-9
        for _ in range(3):
            gains = (2 * slope * brightness).exp()
            totals = gains * noise + _TEXTURES * texture
            shares = gains * noise / totals
            found = sums / totals
            # A step of Fisher scoring for the slope, and multiplicative steps for the two spectra.
            gradient = (_RING_SIZES * brightness * shares * (found - counts)).sum()
            information = 2 * (_RING_SIZES * counts * (brightness * shares).square()).sum()
            slope = float((slope + gradient / (information + 50)).clamp(-_MAX_SLOPE, _MAX_SLOPE))
            noise = noise * _ratio(found, counts, gains / totals)
            texture = texture * _ratio(found, counts, _TEXTURES / totals)
        yield _Fit(noise[:, 0, 0], (counts * shares).sum((1, 2)) / counts.sum((1, 2)), slope)


def _ratio(above: Tensor, below: Tensor, weights: Tensor) -> Tensor:
    return (weights * above).sum((1, 2), keepdim=True) / (weights * below).sum((1, 2), keepdim=True)


def _peak(fit: _Fit) -> float:
    """The noise's greatest variance. Coarse texture passes for noise, so the lowest rings need evidence."""
    variances = fit.variances.clamp(min=_ROUNDING)
    fine = variances[:, 3:].amax(1)
    # The spectrum that a Gaussian blur leaves, continued from two rings to the frequency 0.
    reach = _FREQUENCIES[2] ** 2 / (_FREQUENCIES[3] ** 2 - _FREQUENCIES[2] ** 2)
    continued = variances[:, 2] * (variances[:, 2] / variances[:, 3]) ** reach
    coarse = continued.minimum(1.4 * variances[:, 1]).maximum(fine)
    trust = ((fit.shares[:, 1:4].mean(1) - 0.65) / 0.2).clamp(0, 1)
    return float((fine * (coarse / fine) ** trust).max())


def _is_white(fit: _Fit, deviation: float, patches: int) -> bool:
    """Whether the fit agrees with white noise of that deviation, as nearly as that many patches can tell."""
    tolerance = 1.1 + 4 / math.sqrt(patches)
    found = fit.variances.sqrt()
    finest = found[:, -1].min()
    clear = found.where(fit.shares > _CLEAR_SHARE, 0).max()
    is_flat = clear < 1.15 * tolerance * finest and math.sqrt(_peak(fit)) < 2.5 * tolerance * deviation
    return bool(is_flat and finest > 0.8 * deviation / tolerance)
