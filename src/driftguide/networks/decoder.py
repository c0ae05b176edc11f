"""A network that adds fine detail to a small image, such that the result shrinks back to it."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from driftguide.diffusion.noise import Noise, Stream
from driftguide.support.records import Record

_SLOPE = 0.2
_NOISE_CHANNELS = 4
_NOISE_DEVIATION = 0.2
# Of each neighbour, in a blur that damps the checkerboard of a pixel shuffle.
_SMOOTHING = 0.15


class DecoderConfig(Record):
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    """The shape of a small image."""
    size: tuple[PositiveInt, PositiveInt]
    """The height and width of a result."""
    width: PositiveInt = 64
    fine_width: PositiveInt = 32

    @model_validator(mode="after")
    def _enlarges(self) -> Self:
        if any(large <= small for large, small in zip(self.size, self.shape[1:], strict=True)):
            raise ValueError("a decoder's 'size' must be larger than its 'shape'")
        return self

    @property
    def doublings(self) -> int:
        return max(1, round(math.log2(self.size[0] / self.shape[1])))

    @property
    def noise_shape(self) -> tuple[int, int, int]:
        return _NOISE_CHANNELS, *self.shape[1:]


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(F.leaky_relu(self.conv1(x), _SLOPE, inplace=True))


def _subpixel_convolution(inputs: int, outputs: int, factor: int, gain: float = 1.0) -> nn.Conv2d:
    """A convolution whose pixel shuffle starts as a plain repetition (Aitken et al. 2017)."""
    repeats = factor**2
    layer = nn.Conv2d(inputs, outputs * repeats, 3, padding=1)
    if not layer.weight.is_meta:
        with torch.no_grad():
            layer.weight.copy_(gain * layer.weight[::repeats].repeat_interleave(repeats, 0))
            layer.get_parameter("bias").zero_()
    return layer


class Decoder(nn.Module):
    """y = A⁺x + (I − A⁺A)·f(x), where A shrinks. So Ay = x, whatever f is (Bahat and Michaeli 2020)."""

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.config = config
        channels = config.shape[0]
        width = config.width
        self.stem = nn.Conv2d(channels + _NOISE_CHANNELS, width, 3, padding=1)
        self.before = nn.Sequential(_Block(width), _Block(width))
        self.coarse = nn.Sequential(
            nn.Conv2d(width, 2 * width, 3, stride=2, padding=1),
            _Block(2 * width),
            _Block(2 * width),
            nn.Conv2d(2 * width, width, 1),
        )
        self.after = nn.Sequential(_Block(width), _Block(width), _Block(width))
        # Of several doublings, the last is left to the output layer.
        self.last_factor = min(2, config.doublings)
        self.fine = nn.Sequential()
        for _ in range(max(1, config.doublings - 1)):
            self.fine.append(_subpixel_convolution(width, config.fine_width, 2))
            self.fine.append(nn.PixelShuffle(2))
            self.fine.append(_Block(config.fine_width))
            width = config.fine_width
        self.out = _subpixel_convolution(width, channels, self.last_factor, gain=0.1)

    def shrink(self, images: Tensor) -> Tensor:
        return _resized(images, self.config.shape[1:], _resizing)

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        """The large images. With no `noise`, every image gets the same, so that it depends on x alone."""
        config = self.config
        if noise is None:
            noise = Noise(0, range(1), config.noise_shape, Stream.CALIBRATION).start().to(x)
        # Without noise, a flat region could only get a texture that repeats.
        inputs = torch.cat([2 * x, _NOISE_DEVIATION * noise.expand(len(x), -1, -1, -1)], 1)
        hidden = self.before(self.stem(inputs.contiguous(memory_format=torch.channels_last)))
        hidden = self.after(hidden + F.interpolate(self.coarse(hidden), hidden.shape[2:]))
        detail = F.pixel_shuffle(self.out(F.leaky_relu(self.fine(hidden), _SLOPE)), self.last_factor)
        # In training the network would only learn to undo the smoothing.
        resizing = _resizing if self.training else _smoothed_resizing
        large = _resized(x, config.size, _resizing) + _resized(detail, config.size, resizing)
        return large + _resized(x - self.shrink(large), config.size, _unshrinking)


def _resized(images: Tensor, size: Sequence[int], matrix: Callable[[int, int], Tensor]) -> Tensor:
    """Images at another size, by a matrix for each axis. In 16 bits the projection would not be exact."""
    full_precision = nullcontext() if images.is_meta else torch.autocast(images.device.type, enabled=False)
    with full_precision:
        with torch.inference_mode(False):
            down, across = (matrix(*sides) for sides in zip(images.shape[2:], size, strict=True))
        return down.to(images.device) @ images.float().contiguous() @ across.to(images.device).T


@lru_cache
def _resizing(old: int, new: int) -> Tensor:
    """The matrix by which images are resized when they are read."""
    return F.interpolate(torch.eye(old)[None, None], (new, old), mode="bicubic", antialias=True)[0, 0]


@lru_cache
def _smoothed_resizing(old: int, new: int) -> Tensor:
    padded = F.pad(_resizing(old, new).T[None], (1, 1), mode="replicate")[0].T
    return (1 - 2 * _SMOOTHING) * padded[1:-1] + _SMOOTHING * (padded[:-2] + padded[2:])


@lru_cache
def _unshrinking(small: int, large: int) -> Tensor:
    return torch.linalg.pinv(_resizing(large, small).double()).float()
