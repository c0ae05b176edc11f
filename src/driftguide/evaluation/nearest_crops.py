"""Each crop's nearest places in whole training images, as it is or mirrored."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.evaluation.crops import cut
from driftguide.evaluation.nearest import CANDIDATES_EACH, Nearest
from driftguide.support.console import progress_bar

_THUMBNAIL_SIDE = 8
# Beyond this many places, thumbnails are taken some pixels apart, and the best are then moved into place.
_MAX_PLACES = 2**20
_DISTANCES_AT_ONCE = 2**23
# An image gives one neighbour. Where images are few, each of its ninths does.
_FEW_IMAGES = 8


class CropIndex:
    """Searches every training image at its own resolution, for crops of the set's format."""

    def __init__(self, training: ImageSet) -> None:
        self.training = training
        self._size = height, width = training.format.height, training.format.width
        self._cell = max(1, min(height, width) // _THUMBNAIL_SIDE)
        places = len(training) * max(map(math.prod, training.stored_sizes))
        self._stride = max(1, min(math.isqrt(places // _MAX_PLACES), self._cell // 2))
        self._regions = 1 if len(training) >= _FEW_IMAGES else 3

    def nearest(self, images: ImageSet, count: int) -> Nearest:
        """The `count` nearest crops of each image, each from another training image or region."""
        pixels = images.as_format(self.training.format).images(range(len(images)))
        views = torch.stack([pixels, pixels.flip(3)], 1)
        found = self._candidates(views, CANDIDATES_EACH * count)
        distances = torch.empty(found.shape[:2])
        corners = torch.empty_like(found[..., 2:])
        for index in found[..., 0].unique().tolist():
            image = self._whole(index)
            for row, rank in (found[..., 0] == index).nonzero().tolist():
                _, view, top, left = found[row, rank].tolist()
                distances[row, rank], corners[row, rank] = self._fitted(views[row, view], image, top, left)
        order = distances.argsort(stable=True)[:, :count]
        rows = torch.arange(len(order))[:, None]
        contrasts = pixels.var((2, 3)).mean(1).sqrt() / 2
        return Nearest(distances[rows, order], found[rows, order, 0], corners[rows, order], contrasts)

    def _whole(self, index: int) -> Tensor:
        image = self.training.whole(index)
        return cut(image, 0, 0, (max(image.shape[1], self._size[0]), max(image.shape[2], self._size[1])))

    def _candidates(self, views: Tensor, count: int) -> Tensor:
        """The places whose thumbnails fit each crop best, as crops × count × (image, view, top, left)."""
        thumbnails = F.avg_pool2d(views.flatten(0, 1), self._cell)
        errors = torch.empty(len(views), 0)
        places = torch.empty(len(views), 0, 4, dtype=torch.long)
        rows = torch.arange(len(views))[:, None]
        with progress_bar("Finding nearest crops", len(self.training)) as advance:
            for index in range(len(self.training)):
                own_errors, own = map(
                    torch.cat, zip(*self._search(thumbnails, self._whole(index)), strict=True)
                )
                errors = torch.cat([errors, own_errors], 1)
                places = torch.cat([places, F.pad(own, (1, 0), value=index)], 1)
                errors, kept = errors.topk(min(count, errors.shape[1]), largest=False)
                places = places[rows, kept]
                advance(1)
        return places

    def _search(self, thumbnails: Tensor, image: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For some crops at a time, the least squared error in each region, and its (view, top, left)."""
        blurred = F.avg_pool2d(image[None], self._cell, stride=1)

        def slid(values: Tensor, kernels: Tensor) -> Tensor:
            return F.conv2d(values, kernels, stride=self._stride, dilation=self._cell)[0]

        energies = slid(blurred.square(), torch.ones_like(thumbnails[:1]))
        for part in thumbnails.split(2 * max(1, _DISTANCES_AT_ONCE // energies.numel())):
            fits = slid(blurred, 2 * part).sub_(energies)
            best, at = F.adaptive_max_pool2d(fits, self._regions, return_indices=True)
            errors = part.square().sum((1, 2, 3))[:, None] - best.flatten(1)
            errors, view = errors.unflatten(0, (-1, 2)).min(1)
            at = at.flatten(1).unflatten(0, (-1, 2)).gather(1, view[:, None])[:, 0]
            tops, lefts = torch.unravel_index(at, fits.shape[1:])
            yield errors, torch.stack([view, tops * self._stride, lefts * self._stride], 2)

    def _fitted(self, crop: Tensor, image: Tensor, top: int, left: int) -> tuple[Tensor, Tensor]:
        """The least distance within a stride of that corner, and the corner that has it."""
        height, width = self._size
        reach = self._stride
        top = max(0, min(top, image.shape[1] - height) - reach)
        left = max(0, min(left, image.shape[2] - width) - reach)
        near = image[:, top : top + height + 2 * reach, left : left + width + 2 * reach]
        windows = near.unfold(1, height, 1).unfold(2, width, 1)
        errors = (windows - crop[:, None, None]).square().mean((0, 3, 4))
        down, across = divmod(int(errors.argmin()), errors.shape[1])
        return errors[down, across].sqrt() / 2, torch.tensor([top + down, left + across])
