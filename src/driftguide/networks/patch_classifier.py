"""A classifier of noisy images of any size, which learns from the labels of whole images where a defect is.

Each patch gives evidence for each class, and an image's logit is the soft maximum over its patches. That is
multiple-instance learning: one crack makes a cell defective, however large the rest of it is.
"""

import math
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from driftguide.diffusion.schedule import Level, broadcast
from driftguide.networks.layers import NoiseEmbedding, local_mean
from driftguide.support.records import Record

_EMBEDDING = 32
STRIDE = 8
_USUAL_EVIDENCE = -4
# The contrast that the network sees as 1, until the noise is stronger.
_FAINT = 1 / 8
_LEAST_CONTRAST = 0.02
# A larger image runs in blocks. The margin is wider than a patch reaches, so blocks change nothing.
_BLOCK = 512
_MARGIN = 32


class PatchClassifierConfig(Record):
    kind: Literal["patches"] = "patches"
    channels: PositiveInt
    class_count: PositiveInt
    width: PositiveInt = 16
    shrinks: tuple[PositiveInt, ...] = (1, 4)
    """The image is seen at each of these reductions, so that a large, smooth defect fits into a patch too."""


class _Patches(nn.Module):
    """Gives each patch its logits. It has no norms, as those would mix in the rest of the image."""

    def __init__(self, config: PatchClassifierConfig) -> None:
        super().__init__()
        width = config.width
        self.stem = nn.Conv2d(2 * config.channels, width, 6, stride=2)
        self.layers = nn.ModuleList(
            [
                nn.Conv2d(width, 2 * width, 4, stride=2, padding=1),
                nn.Conv2d(2 * width, 2 * width, 3, padding=1),
                nn.Conv2d(2 * width, 3 * width, 2, stride=2),
            ]
        )
        self.condition = nn.Linear(_EMBEDDING, 3 * width)
        self.last = nn.Conv2d(3 * width, 3 * width, 3, padding=1)
        self.out = nn.Conv2d(3 * width, config.class_count, 1)
        for layer in (self.stem, *self.layers, self.last):
            nn.init.kaiming_normal_(layer.get_parameter("weight"))
            nn.init.zeros_(layer.get_parameter("bias"))
        # Filters that start blind to brightness see faint lines at once.
        self.stem.weight.data -= self.stem.weight.data.mean((2, 3), keepdim=True)
        self.out.weight.data /= 10

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        x = F.pad(x, (2, 2 + -x.shape[3] % STRIDE, 2, 2 + -x.shape[2] % STRIDE), mode="replicate")
        h = self.stem(x.contiguous(memory_format=torch.channels_last))
        for layer in self.layers:
            h = layer(h.relu_())
        h = self.last((h + self.condition(embedding)[:, :, None, None].to(h.dtype)).relu_())
        return self.out(h.relu_()).float() + _USUAL_EVIDENCE

    def by_blocks(self, x: Tensor, embedding: Tensor) -> Tensor:
        """Run on blocks of the image, so that memory does not grow with its size, even for a gradient."""
        height, width = x.shape[2:]
        if max(height, width) <= _BLOCK:
            return self(x, embedding)
        bands = []
        for rows, kept_rows in _blocks(height):
            band = x[:, :, rows]
            parts = [
                checkpoint(self, band[..., columns], embedding, use_reentrant=False)[:, :, kept_rows, kept]
                for columns, kept in _blocks(width)
            ]
            bands.append(torch.cat(parts, 3))
        return torch.cat(bands, 2)


def _blocks(length: int) -> list[tuple[slice, slice]]:
    """For each block along a side: its pixels with their margins, and the patches to keep of its output."""
    blocks = []
    for start in range(0, length, _BLOCK):
        before = min(start, _MARGIN)
        own = slice(before // STRIDE, (before + _BLOCK) // STRIDE)
        blocks.append((slice(start - before, start + _BLOCK + _MARGIN), own))
    return blocks


class PatchClassifier(nn.Module):
    """(x_t, level) -> logits."""

    def __init__(self, config: PatchClassifierConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = NoiseEmbedding(_EMBEDDING)
        self.scales = nn.ModuleList(_Patches(config) for _ in config.shrinks)

    def evidence(self, x: Tensor, level: Level) -> list[Tensor]:
        """A map of the patches' logits for each reduction of the image."""
        embedding = self.embedding(level, x)
        gain = broadcast((_FAINT**2 + level.sigma.square()).rsqrt(), x)
        maps = []
        for patches, shrink in zip(self.scales, self.config.shrinks, strict=True):
            seen = F.avg_pool2d(x, shrink, ceil_mode=True) if shrink > 1 else x
            detail = seen - local_mean(seen, STRIDE)
            # A faint crack on a smooth ground then stands out as a strong one does on a rough ground.
            relative = detail / (local_mean(detail.abs(), STRIDE) + _LEAST_CONTRAST)
            # Brightness is left to the reduced view, or the finest would lean on it and miss the cracks.
            plain = gain / 2 * (seen if shrink > 1 else detail)
            maps.append(patches.by_blocks(torch.cat([relative, plain], 1), embedding))  # type: ignore[operator]
        return maps

    def forward(self, x: Tensor, level: Level, *, pool: bool = True) -> Any:
        """The images' logits. Without `pool`, the patches' logits (N, classes, patches) of each reduction."""
        patches = [one.flatten(2) for one in self.evidence(x, level)]
        return torch.stack(list(map(pooled, patches))).mean(0) if pool else patches


def pooled(patches: Tensor) -> Tensor:
    """The soft maximum of (N, classes, patches) logits over the patches."""
    return patches.logsumexp(2) - math.log(patches.shape[2])
