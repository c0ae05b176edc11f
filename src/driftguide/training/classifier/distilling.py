"""Examples labelled by a teacher that never saw noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.diffusion.noise import Stream, generator
from driftguide.diffusion.schedule import broadcast
from driftguide.training.inputs.examples import ImageSource

Teacher = Callable[[Tensor], Tensor]
"""Clean images -> logits."""


@dataclass(frozen=True)
class TaughtSource:
    """Zooms and mixes pairs of images, and asks the teacher about the very image that the student will see.

    A few thousand samples then teach as many more would (Beyer et al. 2022).
    """

    images: ImageSource
    partners: ImageSource
    teacher: Teacher

    @torch.no_grad()
    def __call__(self, positions: range) -> tuple[Tensor, Tensor]:
        seed = self.images.recipe.seed
        draws = [generator(seed, position, Stream.TRAINING_CHOICES, 2).random(12) for position in positions]
        first, second = torch.from_numpy(np.stack(draws)).float().chunk(2, dim=1)
        own = _varied(self.images(positions)[0], first)
        other = _varied(self.partners(positions)[0], second)
        mixed = own.lerp(other, (first[:, 5] ** 2 / 2)[:, None, None, None])
        return mixed, self.teacher(mixed).softmax(1).cpu()


def _varied(images: Tensor, draws: Tensor) -> Tensor:
    zoom, stretch, turn, contrast, brightness = (2 * draws[:, :5] - 1).T
    scale = 0.92 + 0.18 * zoom
    angle = 0.2 * turn
    across = scale * (1 + 0.12 * stretch)
    up = scale * (1 - 0.12 * stretch)
    rows = [
        across * angle.cos(),
        -across * angle.sin(),
        0 * angle,
        up * angle.sin(),
        up * angle.cos(),
        0 * angle,
    ]
    grid = F.affine_grid(torch.stack(rows, 1).reshape(-1, 2, 3), list(images.shape), align_corners=False)
    moved = F.grid_sample(images, grid, "bicubic", "reflection", align_corners=False)
    return (moved * broadcast(1 + 0.25 * contrast, moved) + broadcast(0.15 * brightness, moved)).clamp(-1, 1)
