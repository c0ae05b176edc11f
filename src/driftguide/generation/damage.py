"""The kinds of damage that `restore` undoes, and the level of an image's noise."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.data.crops import mirrored

_PATCH = 4
_MAX_PATCHES = 40_000
_PATCHES_A_DIMENSION = 8
_LEAST_NOISY_SHARE = 0.25
_MEDIAN_MARGIN = 1.1
_MEDIAN_OF_A_NORMAL = 0.6745


def shrunk(images: Tensor, factor: int) -> Tensor:
    """Smaller images, in which each pixel is the mean of those that it covers."""
    return F.avg_pool2d(images, factor)


def resampled(images: Tensor, factor: int) -> Tensor:
    """Smaller images, made with the bicubic filter that image editors use (Keys 1981)."""
    reach = 3 * factor // 2
    distances = ((torch.arange(-reach, factor + reach) + 0.5) / factor - 0.5).abs()
    near = (1.5 * distances - 2.5) * distances.square() + 1
    far = -0.5 * (distances - 1) * (distances - 2).square()
    taps = near.where(distances < 1, far)
    return _filtered(images, taps / taps.sum(), factor)


def blurred(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur of that deviation."""
    reach = math.ceil(4 * sigma)
    taps = (-0.5 * (torch.arange(-reach, reach + 1) / sigma).square()).softmax(0)
    return _filtered(images, taps)


def _filtered(images: Tensor, taps: Tensor, stride: int = 1) -> Tensor:
    """A filter along both axes, with the image mirrored at its edges."""
    reach = (len(taps) - stride) // 2
    channels = images.shape[1]
    for axis, shape, strides in ((2, (-1, 1), (stride, 1)), (3, (1, -1), (1, stride))):
        side = images.shape[axis]
        places = mirrored(torch.arange(-reach, side + reach, device=images.device), side)
        kernel = taps.to(images).view(shape).expand(channels, 1, -1, -1)
        images = F.conv2d(images.index_select(axis, places), kernel, stride=strides, groups=channels)
    return images


def noise_deviation(image: Tensor) -> float:
    """The deviation of white noise in an image, from its patches' least components (Chen et al. 2015).

    An image's own patches fill few dimensions, and noise fills all of them alike.
    """
    channels, height, width = image.shape
    if channels > 1 and (image == image[:1]).all():
        return noise_deviation(image[:1])
    fitting = math.isqrt(height * width // (_PATCHES_A_DIMENSION * channels))
    side = max(1, min(_PATCH if channels > 1 else 2 * _PATCH - 1, fitting, height, width))
    stride = max(1, math.isqrt(height * width // _MAX_PATCHES))
    patches = F.unfold(image[None], side, stride=stride)[0].double()
    # Pure black and white have lost their noise to clipping.
    unclipped = (patches.abs() == 1).double().mean(0) < 0.1
    if unclipped.sum() >= _PATCHES_A_DIMENSION * len(patches):
        patches = patches[:, unclipped]
    centred = patches - patches.mean(1, keepdim=True)
    variances = torch.linalg.eigvalsh(centred @ centred.T / max(1, patches.shape[1] - 1))
    # The noise is the largest set of the least variances that a few large ones do not skew.
    tails = (variances[:count] for count in range(len(variances), 0, -1))
    noise = next(tail for tail in tails if tail.mean() <= tail.quantile(0.5))
    # In a small image, sharp edges fill every dimension too. They do not move a median.
    return min(
        float(noise.mean().clamp(min=0).sqrt()), _MEDIAN_MARGIN * _median_deviation(image[:, ::stride])
    )


def _median_deviation(image: Tensor) -> float:
    """The deviation of white noise, from the median of the finest diagonal detail (Donoho 1995).

    Flat and clipped places have no noise, and are left out. An image that is nearly all flat has none.
    """
    detail = image.where(image.abs() != 1, math.nan).diff(dim=1).diff(dim=2).abs() / 2
    usable = detail[detail > 0]
    if len(usable) < _LEAST_NOISY_SHARE * (detail >= 0).sum():
        return 0.0
    return float(usable.median()) / _MEDIAN_OF_A_NORMAL if len(usable) else math.inf
