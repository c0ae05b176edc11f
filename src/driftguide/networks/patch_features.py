"""The features that DINOv2 gives each patch of an image (Oquab et al. 2023).

A locator stores this network's weights, so that it opens with no download and no further library.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from driftguide.support.records import Record

LAYERS = 4
"""The features come from this many blocks, evenly spaced and ending with the last."""
_EPSILON = 1e-6


class PatchFeaturesConfig(Record):
    width: PositiveInt
    blocks: PositiveInt
    heads: PositiveInt
    hidden: PositiveInt
    patch: PositiveInt
    grid: PositiveInt
    """The patches along each side of the square for which the positions were learned."""


class _Block(nn.Module):
    def __init__(self, config: PatchFeaturesConfig) -> None:
        super().__init__()
        width = config.width
        self.heads = config.heads
        self.kernel: Callable[[Tensor, Tensor, Tensor], Tensor] = F.scaled_dot_product_attention
        self.norm1 = nn.LayerNorm(width, _EPSILON)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width, _EPSILON)
        self.fc1 = nn.Linear(width, config.hidden)
        self.fc2 = nn.Linear(config.hidden, width)

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(self.norm1(tokens)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = self.kernel(*qkv).transpose(1, 2).flatten(2)
        tokens = tokens + self.out(attended)
        return tokens + self.fc2(F.gelu(self.fc1(self.norm2(tokens))))


class PatchFeatures(nn.Module):
    """3×H×W standardised pixels -> rows × columns × `LAYERS` × width. Sides are multiples of the patch."""

    def __init__(self, config: PatchFeaturesConfig) -> None:
        super().__init__()
        self.config = config
        self.embed = nn.Conv2d(3, config.width, config.patch, config.patch)
        self.class_token = nn.Parameter(torch.zeros(1, 1, config.width))
        self.positions = nn.Parameter(torch.zeros(1, config.width, config.grid, config.grid))
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.blocks))

    def forward(self, image: Tensor) -> Tensor:
        patches = self.embed(image[None].to(self.positions.dtype))
        grid = patches.shape[2:]
        positions = self.positions.float().contiguous(memory_format=torch.channels_last)
        patches = patches + F.interpolate(positions, grid, mode="bicubic").to(patches.dtype)
        tokens = torch.cat([self.class_token, patches.flatten(2).transpose(1, 2)], 1)
        outputs = []
        for block in self.blocks:
            tokens = block(tokens)
            outputs.append(tokens[0, 1:])
        chosen = [outputs[(len(outputs) * layer - 1) // LAYERS] for layer in range(1, LAYERS + 1)]
        return F.layer_norm(torch.stack(chosen, 1), (self.config.width,)).unflatten(0, grid)
