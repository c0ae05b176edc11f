"""Real crops, with which the samples of a model that learned from crops are compared."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.data.crops import mirrored
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.noise import Stream, generator
from driftguide.evaluation.metrics import frechet
from driftguide.support.console import progress_bar

_PROBED_IMAGES = 64
_PROBED_SAMPLES = 256
# Samples count as crops if they are this many times nearer to real crops than to whole images.
_CLEARLY_NEARER = 4
_SCALES = (1, 2, 4, 8)
_GRAY_LEVEL = 2 / 255


def cut(image: Tensor, top: int, left: int, size: tuple[int, int]) -> Tensor:
    """A crop of a C×H×W image. An image that is too small is mirrored at its edges, as in training."""
    rows = mirrored(top + torch.arange(size[0]), image.shape[1])
    columns = mirrored(left + torch.arange(size[1]), image.shape[2])
    return image[:, rows[:, None], columns]


def random_crops(data: ImageSet, like: ImageFormat, count: int) -> ImageSet:
    """Crops of the format `like`, with their images' labels and splits. About `count` are training ones."""
    data = data.as_format(like)
    each = math.ceil(count / data.splits.get("train", len(data)))
    size = like.height, like.width

    def crops() -> Iterator[tuple[int, Tensor]]:
        with progress_bar("Cropping", len(data)) as advance:
            for index in range(len(data)):
                image = data.whole(index)
                rng = generator(1, index, Stream.CROPS)
                # As in training, some crops touch an edge.
                tops, lefts = (
                    rng.integers(-side // 2, length + side // 2 - side + 1, each).clip(
                        0, max(0, length - side)
                    )
                    for length, side in zip(image.shape[1:], size, strict=True)
                )
                corners = dict.fromkeys(zip(tops.tolist(), lefts.tolist(), strict=True))
                yield index, torch.stack([cut(image, *corner, size) for corner in corners])
                advance(1)

    return data.spooled(crops())


def look_like_crops(samples: ImageSet, data: ImageSet) -> bool:
    """Whether the samples' brightness and detail fit crops of larger real images, and not those shrunk."""
    like = samples.format
    is_larger = any(height > like.height and width > like.width for height, width in data.stored_sizes)
    if like.is_series or not is_larger:
        return False
    few = data.at_random(_PROBED_IMAGES, 0).as_format(like)
    crops = random_crops(few, like, _PROBED_SAMPLES)
    made, cropped, whole = map(_traits, (samples.at_random(_PROBED_SAMPLES, 0), crops, few))
    if len(cropped) < 2:
        return False
    # One image alone has no spread.
    whole = whole.expand(max(2, len(whole)), -1)
    unit = torch.cat([cropped, whole]).std(0).clamp(min=_GRAY_LEVEL)
    return _CLEARLY_NEARER * frechet(made / unit, cropped / unit) < frechet(made / unit, whole / unit)


def _traits(images: ImageSet) -> Tensor:
    """Each image's mean, and the logs of its contrast and of its detail at a few scales."""
    pixels = images.images(range(len(images)))
    contrasts = [pixels.flatten(2).std(2).mean(1)]
    for scale in (scale for scale in _SCALES if 2 * scale <= min(pixels.shape[2:])):
        pooled = F.avg_pool2d(pixels, scale)
        contrasts += [pooled.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (2, 3)]
    return torch.stack([pixels.mean((1, 2, 3)), *((one + _GRAY_LEVEL).log() for one in contrasts)], 1)
