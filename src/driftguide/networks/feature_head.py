"""A classifier for few labels: a small head on the features that a frozen denoiser has already learned."""

from itertools import islice
from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from driftguide.diffusion.schedule import Level, onto
from driftguide.networks.layers import NoiseEmbedding
from driftguide.networks.unet import UNet, UNetConfig
from driftguide.support.records import Record

_EMBEDDING = 32


class FeatureHeadConfig(Record):
    kind: Literal["feature-head"] = "feature-head"
    class_count: PositiveInt
    taps: Annotated[int, Field(ge=1)]
    """How many of `UNet.features` the head reads."""
    features: PositiveInt
    hidden: PositiveInt = 256

    @classmethod
    def sized_for(cls, unet: UNetConfig, class_count: int) -> Self:
        """Read the middle and the two coarsest levels on the way up, where the class shows best."""
        coarse = unet.widths[:0:-1][:2] or unet.widths
        widths = [unet.widths[-1], *(width for width in coarse for _ in range(unet.blocks + 1))]
        return cls(class_count=class_count, taps=len(widths), features=sum(widths))


def pooled_features(unet: UNet, taps: int, x: Tensor, level: Level) -> Tensor:
    """The U-Net's feature maps, each normalised at every position and averaged over the image."""
    timesteps = onto(level.index, x.device).expand(len(x))
    maps = islice(unet.features(unet.inputs(x, timesteps), unet.embed(timesteps)), taps)
    tokens = (feature.flatten(2).transpose(1, 2).float() for feature in maps)
    return torch.cat([F.layer_norm(token, token.shape[2:]).mean(1) for token in tokens], dim=1)


class FeatureHead(nn.Module):
    """(pooled features, level) -> logits."""

    def __init__(self, config: FeatureHeadConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = NoiseEmbedding(_EMBEDDING)
        self.stem = nn.Linear(config.features, config.hidden)
        self.condition = nn.Linear(_EMBEDDING, 2 * config.hidden)
        self.out = nn.Linear(config.hidden, config.class_count)

    def forward(self, features: Tensor, level: Level) -> Tensor:
        scale, shift = self.condition(self.embedding(level, features)).chunk(2, dim=1)
        hidden = self.stem(F.dropout(features, 0.1, self.training)) * (1 + scale) + shift
        return self.out(F.silu(hidden)).float()


class FeatureClassifier(nn.Module):
    """(x_t, level) -> logits, through the denoiser's U-Net and a head."""

    def __init__(self, unet: UNet, head: FeatureHead) -> None:
        super().__init__()
        self.unet = unet
        self.head = head

    def forward(self, x: Tensor, level: Level) -> Tensor:
        return self.head(pooled_features(self.unet, self.head.config.taps, x, level), level)
