"""Augmented examples for distillation, labelled by a teacher that never saw noise."""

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

    A few thousand samples then teach as much as many more would (Beyer et al. 2022).
    """

    images: ImageSource
    partners: ImageSource
    teacher: Teacher

    @torch.no_grad()
    def __call__(self, positions: range) -> tuple[Tensor, Tensor]:
        seed = self.images.recipe.seed
        draws = [generator(seed, position, Stream.TRAINING_CHOICES, 2).random(12) for position in positions]
        first, second = torch.from_numpy(np.stack(draws)).float().chunk(2, dim=1)
        own = _augmented(self.images(positions)[0], first)
        other = _augmented(self.partners(positions)[0], second)
        mixed = own.lerp(other, (first[:, 5] ** 2 / 2)[:, None, None, None])
        return mixed, self.teacher(mixed).softmax(1).cpu()


def _augmented(images: Tensor, draws: Tensor) -> Tensor:
    """Zoom, stretch and turn each image a little, and change its contrast and brightness."""
    zoom, stretch, turn, contrast, brightness = (2 * draws[:, :5] - 1).T
    scale = 0.92 + 0.18 * zoom
    angle = 0.2 * turn
    across = scale * (1 + 0.12 * stretch)
    up = scale * (1 - 0.12 * stretch)
    linear = torch.stack([across * angle.cos(), -across * angle.sin(), up * angle.sin(), up * angle.cos()], 1)
    affine = F.pad(linear.reshape(-1, 2, 2), (0, 1))
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    moved = F.grid_sample(images, grid, "bicubic", "reflection", align_corners=False)
    return (moved * broadcast(1 + 0.25 * contrast, moved) + broadcast(0.15 * brightness, moved)).clamp(-1, 1)
