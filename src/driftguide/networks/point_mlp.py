"""A small network of points in a plane and their noise level."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.diffusion.schedule import Level, broadcast
from driftguide.networks.layers import NoiseEmbedding

_WIDTH = 96
_LAYERS = 3
_WAVES = 24
_EMBEDDING = 32


class PointMLP(nn.Module):
    """(x_t, level) -> `outputs` numbers: a denoiser's prediction, or a classifier's logits."""

    frequencies: Tensor

    def __init__(self, outputs: int, detail: float) -> None:
        super().__init__()
        # A plain MLP learns fine shapes very slowly. Waves of the input mend that (Tancik et al. 2020).
        self.register_buffer("frequencies", detail * torch.randn(2, _WAVES))
        self.embedding = NoiseEmbedding(_EMBEDDING)
        self.stem = nn.Linear(2 + 2 * _WAVES + _EMBEDDING, _WIDTH)
        self.hidden = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in range(_LAYERS))
        self.out = nn.Linear(_WIDTH, outputs)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        angles = x @ self.frequencies
        # Noise blurs the density, which fades its high frequencies, and so these fade alike.
        fade = torch.exp(-(broadcast(level.sigma, x) * self.frequencies.norm(dim=0)).square() / 2)
        encoding = [fade * angles.cos(), fade * angles.sin()]
        h = self.stem(torch.cat([x, *encoding, self.embedding(level, x).expand(len(x), -1)], dim=1))
        for layer in self.hidden:
            h = h + layer(F.silu(h))
        return self.out(F.silu(h))
