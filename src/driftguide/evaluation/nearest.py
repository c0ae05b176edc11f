"""Each sample's nearest training images, which show whether a model copies."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.support.console import progress_bar

SHOWN = 5
_SIDE = 32
_BLOCK = 2000
_DECODED_VALUES = 2**23


class Nearest(NamedTuple):
    """Both are samples × neighbours, nearest first."""

    distances: Tensor
    """The RMS difference in pixels, as a share of the range from black to white."""
    indices: Tensor


def nearest_images(samples: ImageSet, training: ImageSet) -> Nearest:
    """Searches every training image. Pixels are used, as features of them all would take hours on a CPU."""
    queries = torch.cat(list(_thumbnails(samples, samples.format.channels)))
    best = Nearest(torch.empty(len(queries), 0), torch.empty(len(queries), 0, dtype=torch.long))
    start = 0
    with progress_bar("Finding nearest images", len(training)) as advance:
        for block in _thumbnails(training, samples.format.channels):
            keys = block.float() - 127.5
            found = [
                torch.cdist(part.float() - 127.5, keys).topk(min(SHOWN, len(keys)), largest=False)
                for part in queries.split(_BLOCK)
            ]
            distances = torch.cat([best.distances, torch.cat([part.values for part in found])], 1)
            indices = torch.cat([best.indices, torch.cat([part.indices for part in found]) + start], 1)
            distances, places = distances.topk(min(SHOWN, distances.shape[1]), largest=False)
            best = Nearest(distances, indices.gather(1, places))
            start = start + len(block)
            advance(len(block))
    return Nearest(best.distances / (255 * queries.shape[1] ** 0.5), best.indices)


def _thumbnails(images: ImageSet, channels: int) -> Iterator[Tensor]:
    _, height, width = images.format.shape
    for _, batch in images.batches(max(1, min(_BLOCK, _DECODED_VALUES // (3 * height * width)))):
        small = F.adaptive_avg_pool2d(batch, (min(_SIDE, height), min(_SIDE, width)))
        small = small.mean(1, keepdim=True) if channels == 1 else small.expand(-1, 3, -1, -1)
        yield ((small + 1) * 127.5).round().to(torch.uint8).flatten(1)
