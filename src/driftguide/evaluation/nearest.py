"""Each image's nearest training images, however it is mirrored or slightly shifted."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.support.console import progress_bar

_MAX_SHIFT = 2
# Candidates are found by thumbnails of about this many values, and then compared in full.
_THUMBNAIL_VALUES = 200
# Thumbnails can agree where images do not. Such a neighbour would make the nearest look like a copy.
_CANDIDATES_EACH = 3
_KEYS_AT_ONCE = 4096
_QUERIES_AT_ONCE = 32
_DECODED_VALUES = 2**23


class Nearest(NamedTuple):
    """Both are images × neighbours, nearest first."""

    distances: Tensor
    """The RMS difference where the two overlap, as a share of the range from black to white."""
    indices: Tensor


class _Move(NamedTuple):
    mirrored: bool
    down: int
    across: int


class TrainingIndex:
    """Searches every training image. Pixels are used, as features of them all would take hours on a CPU."""

    def __init__(self, training: ImageSet) -> None:
        self.training = training
        channels, height, width = training.format.shape
        self._margin = min(_MAX_SHIFT, min(height, width) // 8)
        shifts = sorted(range(-self._margin, self._margin + 1), key=abs)
        self._moves = [_Move(*move) for move in product((False, True)[: 1 + (height > 1)], shifts, shifts)]
        cells = max(4, _THUMBNAIL_VALUES // channels)
        side = cells if height == 1 else math.isqrt(cells)
        self._cells = [min(side, length - 2 * self._margin) for length in (height, width)]
        keys = []
        with progress_bar("Reading the training images", len(training)) as advance:
            for batch in self._batches(training, _KEYS_AT_ONCE):
                keys.append(self._thumbnails(batch, self._moves[0]).half())
                advance(len(batch))
        self._keys = torch.cat(keys)

    def nearest(self, images: ImageSet, count: int) -> Nearest:
        """Fewer than `count` if there are fewer training images."""
        distances = []
        indices = []
        with progress_bar("Finding nearest images", len(images)) as advance:
            for batch in self._batches(images.as_format(self.training.format), _QUERIES_AT_ONCE):
                for image, candidates in zip(
                    batch, self._candidates(batch, _CANDIDATES_EACH * count), strict=True
                ):
                    found, order = self._distances(image, candidates.tolist()).sort(stable=True)
                    distances.append(found[:count])
                    indices.append(candidates[order[:count]])
                advance(len(batch))
        return Nearest(torch.stack(distances), torch.stack(indices))

    def _candidates(self, images: Tensor, count: int) -> Tensor:
        queries = torch.cat([self._thumbnails(images, move) for move in self._moves])
        closest = [
            torch.cdist(queries, keys.float()).unflatten(0, (len(self._moves), -1)).amin(0)
            for keys in self._keys.split(_KEYS_AT_ONCE)
        ]
        return torch.cat(closest, 1).topk(min(count, len(self._keys)), largest=False).indices

    def _distances(self, image: Tensor, candidates: list[int]) -> Tensor:
        """To each candidate, under the move that fits it best."""
        others = self.training.images(candidates)
        inner = self._moved(others, self._moves[0]).flatten(1)
        moved = torch.stack([self._moved(image, move) for move in self._moves]).flatten(1)
        best = torch.cdist(inner, moved).argmin(1).tolist()
        return torch.stack(
            [_overlap_rms(image, other, self._moves[at]) for other, at in zip(others, best, strict=True)]
        )

    def _moved(self, images: Tensor, move: _Move) -> Tensor:
        """Without the margin, which a shift fills with something else."""
        images = images.flip(-1) if move.mirrored else images
        for axis, shift in ((-2, move.down), (-1, move.across)):
            images = images.narrow(axis, self._margin + shift, images.shape[axis] - 2 * self._margin)
        return images

    def _thumbnails(self, images: Tensor, move: _Move) -> Tensor:
        return F.adaptive_avg_pool2d(self._moved(images, move), (self._cells[0], self._cells[1])).flatten(1)

    @staticmethod
    def _batches(images: ImageSet, limit: int) -> Iterator[Tensor]:
        size = max(1, min(limit, _DECODED_VALUES // math.prod(images.format.shape)))
        return (batch for _, batch in images.batches(size))


def _overlap_rms(image: Tensor, other: Tensor, move: _Move) -> Tensor:
    image = image.flip(-1) if move.mirrored else image
    for axis, shift in ((-2, move.down), (-1, move.across)):
        length = image.shape[axis] - abs(shift)
        image = image.narrow(axis, max(shift, 0), length)
        other = other.narrow(axis, max(-shift, 0), length)
    return (image - other).square().mean().sqrt() / 2
