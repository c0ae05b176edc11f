"""OpenAI's noise-aware classifier: the way down of a U-Net, then a pool."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from driftguide.diffusion.schedule import Level, ScheduleSpec, onto
from driftguide.networks.layers import attend
from driftguide.networks.unet import Encoder, UNetConfig
from driftguide.support.records import Record


class EncoderClassifierConfig(Record):
    kind: Literal["encoder"] = "encoder"
    class_count: PositiveInt
    encoder: UNetConfig
    schedule: ScheduleSpec
    """The schedule whose timesteps it was trained on."""
    pooled_positions: PositiveInt | None
    """The size of the map that the attention pool takes. With None the pool is a plain mean."""


class EncoderClassifier(Encoder):
    """(x_t, level) -> logits. A level of another schedule becomes the timestep with the closest noise."""

    def __init__(self, config: EncoderClassifierConfig) -> None:
        super().__init__(config.encoder)
        encoder = config.encoder
        width = encoder.widths[-1]
        with torch.device("cpu"):
            self.schedule = config.schedule.build()
        self.out_norm = nn.GroupNorm(encoder.groups, width, encoder.norm_eps)
        positions = config.pooled_positions
        self.pool = _AttentionPool(width, encoder.head_count(width), positions) if positions else None
        self.out = nn.Linear(width, config.class_count)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        timesteps = onto(self.schedule.nearest(level.log_snr), x.device).expand(len(x))
        middle, _ = self.descend(x, self.embed(timesteps))
        tokens = F.silu(self.out_norm(middle)).flatten(2).transpose(1, 2)
        return self.out(self.pool(tokens) if self.pool else tokens.mean(1)).float()


class _AttentionPool(nn.Module):
    """The mean of all positions attends to itself and to each of them."""

    def __init__(self, width: int, heads: int, positions: int) -> None:
        super().__init__()
        self.heads = heads
        self.places = nn.Parameter(torch.zeros(positions + 1, width))
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = torch.cat([tokens.mean(1, keepdim=True), tokens], dim=1) + self.places
        return attend(self.query(tokens[:, :1]), self.key(tokens), self.value(tokens), self.heads)[:, 0]
