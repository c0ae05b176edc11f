"""Filling what a defect's edge encloses. Of a wide, faint defect the heads often see only that edge."""

import torch
import torch.nn.functional as F
from torch import Tensor

_SEEDS_A_SIDE = 5
# A patch that reaches this share of the image without crossing an edge is not enclosed.
_OPEN_SHARE = 0.4


def with_enclosed(logits: Tensor) -> Tensor:
    """A grid in which each patch is raised by the lowest pass that leads from it to the open surface."""
    height, width = logits.shape
    # Widening the edges closes their small gaps.
    walls = F.max_pool2d(logits[None], 3, 1, 1)[0]
    shares = (torch.arange(_SEEDS_A_SIDE) + 0.5) / _SEEDS_A_SIDE
    rows, columns = torch.cartesian_prod(shares * height, shares * width).long().T
    passes = walls.max().repeat(1, len(rows), height, width).contiguous(memory_format=torch.channels_last)
    passes[0, torch.arange(len(rows)), rows, columns] = walls[rows, columns]
    for _ in range(height + width):
        passes = walls.maximum(-F.max_pool2d(-passes, 3, 1, 1))
    return logits + passes[0].quantile(_OPEN_SHARE, 0, interpolation="lower") - walls
