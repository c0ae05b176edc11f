"""A small convolutional classifier of noisy images."""

import math
from itertools import pairwise
from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from driftguide.diffusion.schedule import Level
from driftguide.networks.layers import (
    GroupNorm,
    NoiseEmbedding,
    ResidualBlock,
    convolution,
    padded_to_multiple,
)
from driftguide.support.records import Record

_GROUPS = 8
_EMBEDDING = 64


class ConvClassifierConfig(Record):
    kind: Literal["convolutional"] = "convolutional"
    channels: PositiveInt
    class_count: PositiveInt
    widths: Annotated[
        tuple[Annotated[int, Field(gt=0, multiple_of=_GROUPS)], ...], Field(min_length=1, max_length=10)
    ]
    length: PositiveInt | None = None
    """The length of the series that it takes. None for images."""

    @classmethod
    def sized_for(cls, shape: tuple[int, int, int], class_count: int) -> Self:
        """Halve the image until about 4×4 is left. Gray images get a narrower, faster network."""
        if shape[1] == 1:
            count = max(2, round(math.log2(shape[2] / 6)))
            widths = (*[32] * (count - 2), 64, 64)
            return cls(channels=shape[0], class_count=class_count, widths=widths, length=shape[2])
        halvings = max(2, round(math.log2(max(shape[1:]) / 4)))
        base = 32 if shape[0] == 1 else 48
        widths = (*[32] * (halvings - 3), base, 2 * base, 4 * base)[:halvings]
        return cls(channels=shape[0], class_count=class_count, widths=widths)


class ConvClassifier(nn.Module):
    """(x_t, level) -> logits."""

    def __init__(self, config: ConvClassifierConfig) -> None:
        super().__init__()
        self.config = config
        widths = config.widths
        self.embedding = NoiseEmbedding(_EMBEDDING)
        flat = bool(config.length)
        # An even kernel covers every pixel equally often, which keeps a checkerboard out of the gradient.
        self.stem = nn.Conv2d(config.channels, widths[0], (1 if flat else 6, 6), 2, (0 if flat else 2, 2))
        self.places = None  # The position embedding of a series.
        if config.length:
            self.places = nn.Parameter(torch.empty(widths[0], 1, (config.length + 1) // 2))
            nn.init.normal_(self.places, std=0.25)
        self.blocks = nn.ModuleList(
            ResidualBlock(w, w, _EMBEDDING, groups=_GROUPS, flat=flat) for w in widths
        )
        self.widen = nn.ModuleList(convolution(a, b, flat=flat) for a, b in pairwise(widths))
        self.out_norm = GroupNorm(_GROUPS, widths[-1])
        self.out = nn.Linear(widths[-1], config.class_count)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        embedding = self.embedding(level, x)
        h = self.stem(padded_to_multiple(x, 2, 2))
        h = h if self.places is None else h + self.places
        h = self.blocks[0](h.contiguous(memory_format=torch.channels_last), embedding)
        for number, widen in enumerate(self.widen, start=1):
            h = self.blocks[number](widen(F.avg_pool2d(h, 2, ceil_mode=True)), embedding)
        return self.out(F.silu(self.out_norm(h)).mean((2, 3))).float()
