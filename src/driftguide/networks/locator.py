"""The networks of a locator: pretrained features, heads and a memory bank on them, and an outliner."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from driftguide.networks.outliner import Outliner
from driftguide.networks.patch_features import LAYERS, PatchFeatures, PatchFeaturesConfig
from driftguide.networks.patch_head import PatchHead
from driftguide.support.records import Record

_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
# Attention takes time with the square of the patches, so an image that has more is shrunk.
_MOST_PATCHES = 4096
_BANK_LAYER = 2


class LocatorConfig(Record):
    channels: PositiveInt
    features: PatchFeaturesConfig
    zoom: Annotated[float, Field(gt=0, le=16)]
    """The factor by which images are resized for their features."""
    folds: Annotated[int, Field(ge=1, le=16)]
    """Each fold of the training images has a head that never saw it, and its own part of the bank."""
    bank: PositiveInt
    """The sound patches that are remembered of each fold."""


class Evidence(NamedTuple):
    """Three grids, with a value for each patch that is high where it is defective. See `PatchLogits`."""

    sign: Tensor
    extent: Tensor
    novelty: Tensor
    """The cosine distance to the nearest sound patch in the bank."""


class LocatorNetwork(nn.Module):
    """Its images are C×H×W, with values from 0 to 1."""

    mean: Tensor
    deviation: Tensor
    bank: Tensor

    def __init__(self, config: LocatorConfig) -> None:
        super().__init__()
        self.config = config
        width = config.features.width
        self.features = PatchFeatures(config.features)
        self.heads = nn.ModuleList(PatchHead(LAYERS * width) for _ in range(config.folds))
        self.outliner = Outliner(config.channels)
        self.register_buffer("mean", torch.zeros(LAYERS, width))
        self.register_buffer("deviation", torch.ones(LAYERS, width))
        self.register_buffer("bank", torch.zeros(config.folds, config.bank, width))

    def resized(self, image: Tensor) -> Tensor:
        """The image at the size at which it is outlined, which is never more than its own."""
        return _at_size(image, [max(1, round(side * min(1, self._zoom(image)))) for side in image.shape[1:]])

    def _zoom(self, image: Tensor) -> float:
        most_pixels = _MOST_PATCHES * self.config.features.patch**2
        return min(self.config.zoom, math.sqrt(most_pixels / image[0].numel()))

    def grid(self, image: Tensor) -> Tensor:
        """The standardised features of an image that `resized` gave: rows × columns × layers × width."""
        patch = self.config.features.patch
        zoom = min(max(1, self.config.zoom), patch * math.sqrt(_MOST_PATCHES / image[0].numel()))
        pixels = _at_size(image, [patch * max(1, round(side * zoom / patch)) for side in image.shape[1:]])
        mean, deviation = image.new_tensor(_IMAGENET)[..., None, None]
        features = self.features((pixels - mean) / deviation)
        return ((features - self.mean) / self.deviation).to(features.dtype)

    def evidence(self, grid: Tensor, fold: int | None = None) -> Evidence:
        """The evidence of all heads and the whole bank, or of those that never saw that `fold`."""
        others = [number for number in range(len(self.bank)) if number != fold]
        heads = self.heads if fold is None else [self.heads[fold]]
        bank = self.bank if fold is None else self.bank[others]
        logits = [torch.stack(head([grid.flatten(2)])[0]) for head in heads]
        sign, extent = torch.stack(logits).mean(0)
        nearest = (bank_keys(grid) @ bank.flatten(0, 1).to(grid.dtype).T).amax(2)
        return Evidence(sign, extent, 1 - nearest.float())


def bank_keys(grid: Tensor) -> Tensor:
    """The unit vectors by which patches are compared. They lack half of what the image's patches share."""
    layer = grid[:, :, _BANK_LAYER]
    return F.normalize(layer - layer.mean((0, 1)) / 2, dim=2)


def _at_size(image: Tensor, size: Sequence[int]) -> Tensor:
    if image.shape[1:] == tuple(size):
        return image
    return F.interpolate(image[None], tuple(size), mode="bicubic", antialias=True)[0].clamp(0, 1)
