"""A small convolutional classifier, trained on noised images of the model's size."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from driftguide.data.image_set import ImageSet
from driftguide.diffusion.process import diffuse
from driftguide.kinds.registry import kind_of
from driftguide.networks.classifier import ConvClassifierConfig
from driftguide.recipes.recipe import ClassifierDefaults, ClassifierRecipe
from driftguide.recipes.timesteps import TimestepDensity
from driftguide.training.classifier.kinds.kind import ClassifierKind, default_shift
from driftguide.training.classifier.losses import label_losses
from driftguide.training.inputs.examples import Examples, ExampleSource
from driftguide.training.loop.task import Task


class ConvolutionalKind(ClassifierKind):
    NAME = "convolutional"
    DESCRIPTION = "a convolutional network"
    EXAMPLES = 500_000
    MAX_HELD_OUT = 1000

    def suits(self, training: ImageSet) -> bool:
        return True

    def defaults(self, training: ImageSet, outputs: int) -> ClassifierDefaults:
        image = training.format
        density = TimestepDensity.around(-0.25, 0.65, image)
        return kind_of(image).classifier_defaults(convolutional_defaults(image.shape, outputs, density))

    def task(self, training: ImageSet, recipe: ClassifierRecipe) -> Task[Examples]:
        return PixelClassifying(self.examples(training, recipe), recipe, self.folder.device)


def convolutional_defaults(
    shape: tuple[int, int, int], outputs: int, density: TimestepDensity
) -> ClassifierDefaults:
    return ClassifierDefaults(
        network=ConvClassifierConfig.sized_for(shape, outputs),
        denoiser=None,
        density=density,
        shift=default_shift(shape),
        batch_size=128,
        learning_rate=3e-3,
        decay_after=500,
        weight_decay=0.1,
    )


@dataclass
class PixelClassifying(Task[Examples]):
    source: ExampleSource
    recipe: ClassifierRecipe
    device: torch.device

    def __post_init__(self) -> None:
        self.activations = 12 * self.recipe.image.height * self.recipe.image.width

    def batch(self, positions: range) -> Examples:
        return self.source(positions)

    def losses(self, network: nn.Module, batch: Examples) -> Tensor:
        x0, noise, labels, timesteps = batch.to(self.device)
        level = self.source.schedule.level(timesteps)
        return label_losses(network(diffuse(x0, level, noise), level), labels, self.recipe)
