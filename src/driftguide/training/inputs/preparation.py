"""Preparing a data set for a run: its classes, its size and its fingerprint."""

import math

from torch import Tensor

from driftguide.data.files.limits import check_model_size
from driftguide.data.image_set import ImageSet
from driftguide.data.labels.attributes import check_not_continuous
from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import Size, sides
from driftguide.kinds.registry import kind_of
from driftguide.recipes.recipe import ImageRecipe
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, listing


def with_learnable_classes(data: ImageSet, purpose: str, column: str | None = None) -> ImageSet:
    """Keep only the classes that have training images: the others could be asked for, and never learned."""
    if data.attributes:
        return data
    counts = data.training_images().class_counts
    present = [name for name, count in counts.items() if count]
    if len(present) < 2:
        found = f"only the class '{present[0]}'" if present else "no labels"
        raise InputError(
            f"{purpose} needs at least two classes, and the training images have {found}. Sort them into a "
            "folder for each class, add a labels CSV, or give `prefix_labels`."
        )
    check_not_continuous(column, {name: counts[name] for name in present})
    if absent := [name for name, count in counts.items() if not count]:
        log.warning(f"Left out classes with no training image: {listing(absent)}.")
    return data.with_classes(present)


def with_inherited_classes(data: ImageSet, inherited: list[str]) -> ImageSet:
    """Number the classes so that the `inherited` ones keep their indices, and new ones follow."""
    present = [name for name, count in data.training_images().class_counts.items() if count]
    new = [name for name in present if find_name(name, inherited) is None]
    return data.with_classes([*inherited, *new])


def unlabelled_fingerprint(images: ImageSet, earlier: ImageRecipe | None) -> str:
    """The fingerprint for a run that reads no labels. In runs of 0.1.0 it covered the labels too."""
    with_labels = earlier is not None and earlier.data == images.fingerprint
    return images.fingerprint if with_labels else images.pixel_fingerprint


def format_at(image: ImageFormat, size: Size | None) -> ImageFormat | None:
    """The format that the option `size` asks for, if it is given."""
    if size is None:
        return None
    if not kind_of(image).is_spatial:
        return image
    return ImageFormat.parse(dict(image.at_size(*sides(size))), "`size`")


def training_format(own: ImageFormat, wanted: ImageFormat | None, longest: int) -> ImageFormat:
    """The `wanted` format, or else the data's `own`, shrunk until no side is above `longest`."""
    if not kind_of(own).is_spatial:
        return own
    zoom = min(1, longest / max(own.height, own.width))
    image = wanted or own.at_size(max(1, round(own.height * zoom)), max(1, round(own.width * zoom)))
    check_model_size(image.height, image.width)
    if image != own:
        log.info(f"Training at {image}. See `size`.")
    return image


def random_images(images: ImageSet, values: int) -> Tensor:
    """A fixed random batch of at least two images, with about that many values in all."""
    few = images.at_random(max(2, values // math.prod(images.format.shape)), 0)
    return few.images(range(len(few)))
