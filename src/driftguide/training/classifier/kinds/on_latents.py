"""A convolutional classifier of a model's latents, whose gradient needs no pass through the decoder."""

import numpy as np

from driftguide.backbones.latents import Latents
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.units import Axes, Units
from driftguide.networks.on_latents import LatentSpace
from driftguide.recipes.recipe import ClassifierDefaults, ClassifierRecipe
from driftguide.recipes.timesteps import TimestepDensity
from driftguide.training.classifier.kinds.convolutional import (
    ConvolutionalKind,
    PixelClassifying,
    convolutional_defaults,
)
from driftguide.training.classifier.kinds.kind import balanced_images
from driftguide.training.inputs.examples import ExampleSource
from driftguide.training.inputs.latents import as_latents, some_latents


class LatentKind(ConvolutionalKind):
    def suits(self, training: ImageSet) -> bool:
        return isinstance(self.backbone.codec, Latents)

    def defaults(self, training: ImageSet, outputs: int) -> ClassifierDefaults:
        shape = self._codec.shape
        density = TimestepDensity.of_latents(-0.25, 0.65, shape)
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
    latents = some_latents(images, codec)
    means = [float(f"{mean:.4g}") for mean in latents.mean((0, 2, 3))]
    deviation = float(latents.var((0, 2, 3)).mean().sqrt())
    return LatentSpace(digest=codec.digest, means=tuple(means), unit=float(f"{2 * deviation:.4g}"))


def _as_latents(images: ImageSet, codec: Latents, space: LatentSpace, *, flip: bool = False) -> ImageSet:
    lows, highs = (tuple(np.add(space.means, side * space.unit)) for side in (-1, 1))
    kind = ImageFormat.of_units(Units(axes=Axes(shape=codec.shape), lows=lows, highs=highs, bounded=False))
    return as_latents(images, codec, kind, flip=flip)
