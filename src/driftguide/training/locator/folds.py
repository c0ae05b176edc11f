"""Folds in which pictures of one part stay together, so that a held-out image is really new."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

FOLDS = 4
_CLUSTERS = 32
_LAYOUT = 4
_ROUNDS = 10


def folds_of(grids: Sequence[Tensor]) -> list[int]:
    """Each image's fold, from its features. Folds are of one size, and cut few clusters of look-alikes."""
    if not grids:
        return []
    layouts = torch.stack(
        [F.adaptive_avg_pool2d(grid[:, :, -1].movedim(2, 0).float(), _LAYOUT) for grid in grids]
    )
    order = _clusters(F.normalize(layouts.flatten(1).cpu())).argsort(stable=True)
    return (order.argsort() * FOLDS // len(grids)).tolist()


def _clusters(vectors: Tensor) -> Tensor:
    """Each unit vector's cluster by k-means, which starts from vectors that are far apart."""
    centres = vectors[:1]
    while len(centres) < min(_CLUSTERS, len(vectors) // 2):
        farthest = (vectors @ centres.T).amax(1).argmin()
        centres = torch.cat([centres, vectors[farthest][None]])
    # The first to be chosen are the oddest, and must not all share a fold.
    centres = centres[torch.randperm(len(centres))]
    for _ in range(_ROUNDS):
        members = (vectors @ centres.T).argmax(1)
        centres = F.normalize(torch.zeros_like(centres).index_add(0, members, vectors))
    return members
