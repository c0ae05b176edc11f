"""The mixtures of a rare example and a common look-alike from which samples start."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.evaluation.downstream import warps
from driftguide.recipes.augmenting import Edit
from driftguide.training.loop.learner import seeded_training

_REGION_KNOTS = 3
_SEAM_STEEPNESS = 8
# The deviations of logarithms.
_GAMMA = 0.3
_TINT = 0.2
_EXPOSURE = 0.25
_MAX_EXPOSURE = 1.2


class Start(NamedTuple):
    """How two real items, which are given by their indices, are mixed. It is the same at every size."""

    edit: Edit
    example: int
    look_alike: int
    seed: int

    @property
    def source(self) -> int:
        """The item that it is mainly made from."""
        return self.look_alike if self.edit.look_alike_share > 0.5 else self.example

    def planes(self, item: Callable[[int], Tensor]) -> Tensor:
        """The mixture. `item` gives the planes of a real item."""
        edit = self.edit
        example = item(self.example)
        with seeded_training(self.seed, example.device):
            share = edit.look_alike_share
            weight = _region(share, example.shape[1:]) if edit.is_collage else torch.tensor(share)
            if edit.varies == "time":
                example = warps(example[None], 1)[0]
            if edit.varies == "tone":
                example = _toned(example)
        return example.lerp(item(self.look_alike), weight)


def look_alikes(examples: Tensor, others: Tensor, count: int) -> Tensor:
    """Indices into `others`. The examples take turns to choose the nearest one that is still free."""
    distances = torch.cdist(examples.flatten(1), others.flatten(1))
    chosen = torch.empty(min(count, len(others)), dtype=torch.long)
    for turn in range(len(chosen)):
        chosen[turn] = distances[turn % len(examples)].argmin()
        distances[:, chosen[turn]] = math.inf
    return chosen[torch.arange(count) % len(chosen)]


def _toned(image: Tensor) -> Tensor:
    """An image in [−1, 1] under a random exposure, gamma and tint. Black stays black."""
    exposure = (_EXPOSURE * torch.randn(())).exp().clamp(max=_MAX_EXPOSURE)
    log_gamma = _GAMMA * torch.randn(())
    if len(image) > 1:
        log_gamma = log_gamma + _TINT * torch.randn(len(image), 1, 1)
    light = ((image + 1) / 2).clamp(0, 1).pow(log_gamma.exp()) * exposure
    return 2 * light.clamp(max=1) - 1


def _region(mean_share: float, size: torch.Size) -> Tensor:
    """A mask with soft edges. It covers a random share of the image, where a smooth surface is lowest."""
    rank = int(2 * mean_share * torch.rand(()) * (size.numel() - 1))
    knots = torch.randn(1, 1, _REGION_KNOTS, _REGION_KNOTS)
    heights = F.interpolate(knots, size, mode="bicubic", align_corners=True)[0]
    edge = heights.flatten().kthvalue(rank + 1).values
    return torch.sigmoid(_SEAM_STEEPNESS * (edge - heights))
