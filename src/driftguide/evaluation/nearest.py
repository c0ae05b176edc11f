"""Each image's nearest training images, however it is mirrored or slightly shifted."""

import math
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.evaluation.batches import tracked_batches

_MAX_SHIFT = 2
# Candidates are found by thumbnails of about this many values, and then compared in full.
_THUMBNAIL_VALUES = 200
# Spare candidates for each neighbour. One that agrees only in its thumbnail would make the nearest stand out.
CANDIDATES_EACH = 3
_FLAT = 0.5 / 255
_KEYS_AT_ONCE = 4096
_QUERIES_AT_ONCE = 32
_DECODED_VALUES = 2**23


class Nearest(NamedTuple):
    """The neighbours of some images, as tensors of images × neighbours with the nearest first."""

    distances: Tensor
    """The RMS difference where the two overlap, as a share of the range from black to white."""
    indices: Tensor
    corners: Tensor | None = None
    """The top and the left of each neighbour in its image, if it is a crop."""
    contrasts: Tensor | None = None
    """Each crop's distance from its own mean colour."""

    def without_first(self, count: int) -> "Nearest":
        return Nearest(self.distances[:, count:], self.indices[:, count:], None, self.contrasts)

    @property
    def ratios(self) -> Tensor:
        """Each image's distance to its nearest neighbour, over that to its farthest."""
        nearest = self.distances[:, 0]
        farthest = self.distances[:, -1].clamp(min=torch.finfo().eps)
        if self.contrasts is None:
            return nearest / farthest
        # Plain crops, such as those of a sky, are alike without being copies. Their detail must match too.
        return (nearest / farthest.minimum(self.contrasts)).where(self.contrasts > _FLAT, 1)


class _Move(NamedTuple):
    mirrored: bool
    down: int
    across: int


_UNMOVED = _Move(False, 0, 0)


class TrainingIndex:
    """Searches all training images by their pixels, as their features would take hours on a CPU."""

    def __init__(self, training: ImageSet) -> None:
        self.training = training
        channels, height, width = training.format.shape
        self._margin = min(_MAX_SHIFT, min(height, width) // 8)
        shifts = sorted(range(-self._margin, self._margin + 1), key=abs)
        mirrorings = (False, True) if height > 1 else (False,)
        self._moves = [_Move(*move) for move in product(mirrorings, shifts, shifts)]
        cells = max(4, _THUMBNAIL_VALUES // channels)
        side = cells if height == 1 else math.isqrt(cells)
        self._thumbnail_size = min(side, height - 2 * self._margin), min(side, width - 2 * self._margin)
        batches = tracked_batches("Reading the training images", training, _KEYS_AT_ONCE, _DECODED_VALUES)
        self._keys = torch.cat([self._thumbnails(batch, _UNMOVED).half() for _, batch in batches])

    def nearest(self, images: ImageSet, count: int) -> Nearest:
        """The `count` nearest training images of each image, or all of them if there are fewer."""
        distances = []
        indices = []
        images = images.as_format(self.training.format)
        for _, batch in tracked_batches("Finding nearest images", images, _QUERIES_AT_ONCE, _DECODED_VALUES):
            shortlists = self._candidates(batch, CANDIDATES_EACH * count)
            for image, candidates in zip(batch, shortlists, strict=True):
                found, order = self._distances(image, candidates.tolist()).sort(stable=True)
                distances.append(found[:count])
                indices.append(candidates[order[:count]])
        return Nearest(torch.stack(distances), torch.stack(indices))

    def _candidates(self, images: Tensor, count: int) -> Tensor:
        queries = torch.cat([self._thumbnails(images, move) for move in self._moves])
        closest = [
            torch.cdist(queries, keys.float()).unflatten(0, (len(self._moves), -1)).amin(0)
            for keys in self._keys.split(_KEYS_AT_ONCE)
        ]
        return torch.cat(closest, 1).topk(min(count, len(self._keys)), largest=False).indices

    def _distances(self, image: Tensor, candidates: list[int]) -> Tensor:
        """The image's distance to each candidate, under the move that fits that candidate best."""
        others = self.training.images(candidates)
        inner = self._moved(others, _UNMOVED).flatten(1)
        moved = torch.stack([self._moved(image, move) for move in self._moves]).flatten(1)
        best = torch.cdist(inner, moved).argmin(1).tolist()
        return torch.stack(
            [_overlap_rms(image, other, self._moves[at]) for other, at in zip(others, best, strict=True)]
        )

    def _moved(self, images: Tensor, move: _Move) -> Tensor:
        """The images after the move, cropped by the margin so that every shift gives the same size."""
        images = images.flip(-1) if move.mirrored else images
        for axis, shift in ((-2, move.down), (-1, move.across)):
            images = images.narrow(axis, self._margin + shift, images.shape[axis] - 2 * self._margin)
        return images

    def _thumbnails(self, images: Tensor, move: _Move) -> Tensor:
        return F.adaptive_avg_pool2d(self._moved(images, move), self._thumbnail_size).flatten(1)


def _overlap_rms(image: Tensor, other: Tensor, move: _Move) -> Tensor:
    image = image.flip(-1) if move.mirrored else image
    for axis, shift in ((-2, move.down), (-1, move.across)):
        length = image.shape[axis] - abs(shift)
        image = image.narrow(axis, max(shift, 0), length)
        other = other.narrow(axis, max(-shift, 0), length)
    return (image - other).square().mean().sqrt() / 2
