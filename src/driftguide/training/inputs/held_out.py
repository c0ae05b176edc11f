"""Dividing a data set into the images to learn from and the images that are held out to measure on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftguide.data.image_set import ImageSet
from driftguide.data.rarity import is_scarce
from driftguide.diffusion.noise import Stream, generator
from driftguide.kinds.registry import kind_of

MAX_HELD_OUT = 256
"""The most images on which a denoiser is measured."""
_MAX_SET_ASIDE = 128
_SHARE_OF_A_CLASS = 0.1


def count_to_set_aside(data: ImageSet) -> int:
    """How many training images a denoiser holds out. It needs none if the data has a split to spare."""
    if data.spare_split():
        return 0
    share = kind_of(data.format).held_out_share
    return min(int(share * len(data.training_images())), _MAX_SET_ASIDE)


def images_to_spare(data: ImageSet) -> tuple[int, ...]:
    """The training images of scarce classes that `hold_out_at_random` must pass over."""
    training = data.training_images()
    order = training.random_order(0)
    scarce = is_scarce(training)[order]
    is_reached = np.cumsum(~scarce) < count_to_set_aside(data)
    return tuple(order[scarce & is_reached].tolist())


def hold_out_at_random(
    data: ImageSet, set_aside: int, spared: Sequence[int] = ()
) -> tuple[ImageSet, ImageSet]:
    """Hold out `set_aside` training images. With 0, use a validation or test split if there is one."""
    training = data.training_images()
    spare = data.spare_split()
    if spare and not set_aside:
        return training, spare.at_random(MAX_HELD_OUT, 0)
    order = training.random_order(0)
    return _divide(training, order[~np.isin(order, spared)][:set_aside])


def hold_out_by_class(data: ImageSet, limit: int, *, spares_scarce: bool = True) -> tuple[ImageSet, ImageSet]:
    """Hold out at most about `limit` images, evenly over the classes, and drop those without a label.

    They come from a validation or test split. Without one, a tenth of each class is set aside.
    """
    training = data.training_images()
    spare_names = [name for name in ("validation", "test") if name in data.splits and data.spare_split()]
    training = training.subset(np.flatnonzero(training.is_labelled))
    groups = training.members_by_class()
    each = max(1, limit // max(1, len(groups)))
    rng = generator(0, 0, Stream.HELD_OUT)
    for spare in map(data.split, spare_names):
        known = [group for group in spare.members_by_class() if spare.labels[group[0]] in training.labels]
        if known:
            return training, spare.subset(np.concatenate([rng.permutation(group)[:each] for group in known]))
    held = np.zeros(len(training), dtype=bool)
    for group in groups:
        count = min(each, max(len(group) > 2, round(_SHARE_OF_A_CLASS * len(group))))
        held[rng.permutation(group)[:count]] = True
    if spares_scarce:
        held &= ~is_scarce(training)
    return _divide(training, np.flatnonzero(held))


def _divide(images: ImageSet, held: NDArray[Any]) -> tuple[ImageSet, ImageSet]:
    return images.subset(np.delete(np.arange(len(images)), held)), images.subset(held)
