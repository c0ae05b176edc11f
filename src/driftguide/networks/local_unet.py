"""A small U-Net of convolutions alone, after DRUNet (Zhang et al. 2021).

It has no norm and no attention, so a pixel's answer depends only on the pixels near it, at any image size.
"""

from itertools import pairwise
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from driftguide.networks.layers import padded_to_multiple, zeroed
from driftguide.support.records import Record

_PATCH = 2
# An image is split into the means of squares of this side, and the detail. Each has about this deviation.
_SQUARE = 8
_MEANS_DEVIATION = 0.5
_DETAIL_DEVIATION = 0.2
_EMBEDDING = 32


class LocalUNetConfig(Record):
    kind: Literal["local"] = "local"
    channels: PositiveInt
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=3, max_length=5)]
    """The channels at each level, from half the resolution down."""
    middle_blocks: Annotated[int, Field(ge=1, le=16)]

    @property
    def multiple(self) -> int:
        """Sides are padded to a multiple of this."""
        return _PATCH * 2 ** (len(self.widths) - 1)

    def activations(self, height: int, width: int) -> int:
        """The size of one image's first feature map, to which memory is roughly proportional."""
        return self.widths[0] * height * width // _PATCH**2


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.threshold = zeroed(nn.Linear(_EMBEDDING, width))
        self.second = zeroed(nn.Conv2d(width, width, 3, padding=1, bias=False))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        hidden = self.first(x).add_(self.threshold(embedding)[..., None, None]).relu_()
        return self.second(hidden).add_(x)


class LocalUNet(nn.Module):
    """(x_0 + s·ε, s) -> x_0, for images of any height and width."""

    def __init__(self, config: LocalUNetConfig) -> None:
        super().__init__()
        self.config = config
        widths = config.widths
        folded = config.channels * _PATCH**2
        self.embed = nn.Linear(1, _EMBEDDING)
        self.stem = nn.Conv2d(2 * folded, widths[0], 3, padding=1, bias=False)
        self.down = nn.ModuleList(map(_Block, widths[:-1]))
        self.shrink = nn.ModuleList(nn.Conv2d(*pair, 2, stride=2, bias=False) for pair in pairwise(widths))
        self.middle = nn.ModuleList(_Block(widths[-1]) for _ in range(config.middle_blocks))
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose2d(coarse, fine, 2, stride=2, bias=False) for fine, coarse in pairwise(widths)
        )
        self.up = nn.ModuleList(map(_Block, widths[:-1]))
        self.out = zeroed(nn.Conv2d(widths[0], folded, 3, padding=1, bias=False))

    def forward(self, noisy: Tensor, deviations: Tensor, labels: None = None) -> Tensor:
        height, width = noisy.shape[2:]
        noisy = padded_to_multiple(noisy, self.config.multiple, self.config.multiple)
        noise = deviations[:, None, None, None]
        means = F.avg_pool2d(noisy, _SQUARE) / (1 + (noise / _SQUARE / _MEANS_DEVIATION).square())
        smooth = F.interpolate(means, scale_factor=_SQUARE, mode="bilinear")
        detail = noisy - smooth
        # The preconditioning of Karras et al. 2022, for the detail. The values themselves show any clipping.
        gain = (noise.square() + _DETAIL_DEVIATION**2).rsqrt()
        inputs = torch.cat([gain * detail, noisy * (noise.square() + 1).rsqrt()], 1)
        embedding = self.embed(deviations.log()[:, None] / 2 + 1).tanh()
        correction = self._correction(inputs, embedding)
        clean = smooth + (_DETAIL_DEVIATION * gain).square() * detail
        return clean.addcmul(_DETAIL_DEVIATION * noise * gain, correction)[..., :height, :width]

    def _correction(self, inputs: Tensor, embedding: Tensor) -> Tensor:
        h = self.stem(F.pixel_unshuffle(inputs, _PATCH).contiguous(memory_format=torch.channels_last))
        skips = []
        for block, shrink in zip(self.down, self.shrink, strict=True):
            skips.append(block(h, embedding))
            h = shrink(skips[-1])
        for block in self.middle:
            h = block(h, embedding)
        for enlarge, block in zip(self.enlarge[::-1], self.up[::-1], strict=True):
            h = block(enlarge(h).add_(skips.pop()), embedding)
        return F.pixel_shuffle(self.out(h), _PATCH).contiguous()
