"""A convolutional classifier of a pipeline's latents, whose gradient needs no pass through the decoder."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from driftguide.backbones.latents import Latents
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.units import Axes, Units
from driftguide.networks.on_latents import LatentSpace
from driftguide.recipes.recipe import ClassifierDefaults, ClassifierRecipe
from driftguide.recipes.timesteps import TimestepDensity
from driftguide.support.cache import cached
from driftguide.support.console import progress_bar
from driftguide.support.tensors import digest
from driftguide.training.classifier.kinds.convolutional import (
    ConvolutionalKind,
    PixelClassifying,
    convolutional_defaults,
)
from driftguide.training.classifier.kinds.kind import balanced_images
from driftguide.training.inputs.examples import ExampleSource

_PIXELS_A_BATCH = 2**21
_MEASURED_PIXELS = 2**22
_MEASURED_IMAGES = 1000


class LatentKind(ConvolutionalKind):
    def suits(self, training: ImageSet) -> bool:
        return isinstance(self.backbone.codec, Latents)

    def defaults(self, training: ImageSet, outputs: int) -> ClassifierDefaults:
        shape = self._codec.shape
        # Latents are less redundant than pixels, so small ones keep their class in as much noise as 32×32.
        centre = -0.25 + max(0, math.log(math.sqrt(shape[1] * shape[2]) / 32))
        density = TimestepDensity(kind="logistic", centre=round(centre, 3), spread=0.65)
        space = _measure_space(training, self._codec)
        return convolutional_defaults(shape, outputs, density).changed(latents=space)

    def task(self, training: ImageSet, recipe: ClassifierRecipe) -> PixelClassifying:
        assert recipe.latents
        latents = _as_latents(training, self._codec, recipe.latents, flip=recipe.flip)
        # Mirrored images are among the latents already, and a teacher takes no latents.
        recipe = recipe.changed(flip=False, image=latents.format)
        source = ExampleSource(balanced_images(latents, recipe), recipe)
        return PixelClassifying(source, recipe, self.folder.device)

    def prepared(self, images: ImageSet) -> ImageSet:
        return images

    def held_out_inputs(self, held_out: ImageSet, recipe: ClassifierRecipe) -> ImageSet:
        assert recipe.latents
        return _as_latents(held_out, self._codec, recipe.latents)

    @property
    def _codec(self) -> Latents:
        assert isinstance(self.backbone.codec, Latents)
        return self.backbone.codec


def _measure_space(images: ImageSet, codec: Latents) -> LatentSpace:
    count = np.clip(_MEASURED_PIXELS // math.prod(images.format.shape[1:]), 2, _MEASURED_IMAGES)
    few = images.at_random(int(count), 0)
    latents = torch.cat([_encoded(batch, codec) for _, batch in few.batches(_batch_size(few))])
    means = [float(f"{mean:.4g}") for mean in latents.mean((0, 2, 3))]
    deviation = float(latents.var((0, 2, 3)).mean().sqrt())
    return LatentSpace(digest=codec.digest, means=tuple(means), unit=float(f"{2 * deviation:.4g}"))


def _as_latents(images: ImageSet, codec: Latents, space: LatentSpace, *, flip: bool = False) -> ImageSet:
    """Encode the images. With `flip` each is also encoded mirrored, as its latents cannot be mirrored."""
    lows, highs = (tuple(np.add(space.means, side * space.unit)) for side in (-1, 1))
    kind = ImageFormat.of_units(Units(axes=Axes(shape=codec.shape), lows=lows, highs=highs, bounded=False))

    def encoded() -> Iterator[tuple[int, Tensor]]:
        with progress_bar("Encoding", len(images)) as advance:
            for indices, batch in images.batches(_batch_size(images)):
                views = [batch, batch.flip(3)] if flip else [batch]
                latents = [kind.from_units(_encoded(view, codec)) for view in views]
                yield from zip(indices, torch.stack(latents, 1), strict=True)
                advance(len(indices))

    return replace(images, format=kind).spooled(encoded()) if len(images) else images


def _batch_size(images: ImageSet) -> int:
    return max(1, _PIXELS_A_BATCH // math.prod(images.format.shape[1:]))


def _encoded(images: Tensor, codec: Latents) -> Tensor:
    """The images' latents. They are cached, as encoding can take longer than a resumed run's training."""
    encode = torch.no_grad()(partial(codec.encode, images.to(codec.device)))
    key = f"{codec.digest}-{'x'.join(map(str, images.shape))}-{digest({'images': images})}"
    return cached("latents", key, lambda: {"latents": encode().cpu()})["latents"]
