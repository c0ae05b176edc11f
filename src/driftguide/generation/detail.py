"""Enlarging finished samples with a small denoiser that knows only the detail inside each pixel.

Its noise leaves the mean of every block alone, so it always sees the small image clearly, and needs no other
input. It learned on crops, and runs on tiles of that size, which move at every step so that no seam stays.
"""

from collections import deque
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.backbones.backbone import Backbone, Call
from driftguide.diffusion.blocks import detail_of, repeated
from driftguide.diffusion.noise import Noise, Stream
from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import Level
from driftguide.sampling.grids import make_grid
from driftguide.sampling.samplers import dpmpp
from driftguide.support.devices import images_at_once

STEPS = 8
# log(α²/σ²) at the first step: enough noise to hide that a smooth enlargement has no detail.
START_LOG_SNR = 0.5
ETA = 1.0
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Enlarger:
    backbone: Backbone
    """Its images are the tiles."""
    factor: int

    @torch.no_grad()
    def __call__(self, small: Tensor, indices: range, seed: int, precision: str) -> Tensor:
        """`indices` are the numbers of the images, which decide their noise."""
        backbone = self.backbone
        small = small.to(backbone.device).clamp(-1, 1)
        top = int(backbone.schedule.nearest(torch.tensor(START_LOG_SNR)))
        levels = make_grid(backbone.schedule, STEPS, "quadratic", (0, top))
        network = backbone.denoiser(Call(precision="float32" if precision == "float32" else "auto"))
        tiles_each = self.factor**2 * small[0, 0].numel() // backbone.shape[-1] ** 2
        size = images_at_once(backbone.activations * tiles_each, backbone.device, training=False)
        enlarged = []
        for start in range(0, len(small), size):
            part = small[start : start + size]
            smooth = F.interpolate(part, scale_factor=self.factor, mode="bicubic")
            noise = Noise(seed, indices[start : start + size], smooth.shape[1:], Stream.DETAIL, smooth.device)
            x = diffuse(smooth, levels[0], noise.start())
            denoiser = self._holding(network, repeated(part, self.factor))
            (last,) = deque(dpmpp(denoiser, x, levels, noise, stochastic=ETA), maxlen=1)
            enlarged.append(last.x)
        return torch.cat(enlarged)

    def _holding(self, network: Denoiser, means: Tensor) -> Denoiser:
        """The denoiser of images whose blocks have those means."""

        def denoise(x: Tensor, level: Level) -> Prediction:
            x0 = self._by_tiles(network, level.alpha * means + detail_of(x, self.factor), level)
            return Prediction(means + detail_of(x0, self.factor))

        return denoise

    def _by_tiles(self, network: Denoiser, x: Tensor, level: Level) -> Tensor:
        side = self.backbone.shape[-1]
        shift = self.factor * int(int(level.index) * _GOLDEN_RATIO % 1 * side / self.factor)
        corners = [
            (..., slice(top, top + side), slice(left, left + side))
            for top in _starts(x.shape[2], side, shift)
            for left in _starts(x.shape[3], side, shift)
        ]
        tiles = torch.cat([x[corner] for corner in corners])
        size = images_at_once(self.backbone.activations, x.device, training=False)
        predicted = torch.cat([network(batch, level).x0 for batch in tiles.split(size)])
        x0 = torch.empty_like(x)
        for corner, tile in zip(corners, predicted.split(len(x)), strict=True):
            x0[corner] = tile
        return x0


def _starts(length: int, side: int, shift: int) -> list[int]:
    """The first and the last tile lie at the edges, and are overlapped by those after them in the list."""
    return list(dict.fromkeys([0, length - side, *range(shift, length - side + 1, side)]))
