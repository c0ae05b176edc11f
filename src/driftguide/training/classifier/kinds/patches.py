"""A classifier of patches, trained on whole images of any size. It goes with a denoiser of crops."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.data.image_set import ImageSet
from driftguide.data.labels.attributes import output_slices
from driftguide.diffusion.process import diffuse
from driftguide.networks.patch_classifier import PatchClassifierConfig, pooled
from driftguide.recipes.recipe import ClassifierDefaults, ClassifierRecipe
from driftguide.recipes.timesteps import TimestepDensity
from driftguide.training.classifier.kinds.kind import ClassifierKind, balanced_images
from driftguide.training.classifier.losses import label_losses
from driftguide.training.inputs.examples import Examples, ExampleSource
from driftguide.training.loop.task import Task

_MAX_PATCH_WEIGHT = 20
_MAX_GAIN = 0.03
_WARM_UP_STEPS = 200


class PatchKind(ClassifierKind):
    NAME = "patches"
    DESCRIPTION = "one of patches, at the images' own resolution"
    EXAMPLES = 24_000
    MAX_HELD_OUT = 100
    FOR_CROPS = True

    def suits(self, training: ImageSet) -> bool:
        return self.backbone.crops

    def defaults(self, training: ImageSet, outputs: int) -> ClassifierDefaults:
        return ClassifierDefaults(
            network=PatchClassifierConfig(channels=training.format.channels, class_count=outputs),
            denoiser=None,
            density=TimestepDensity(kind="logistic", centre=-3.5, spread=0.7),
            shift=4,
            batch_size=16,
            learning_rate=3e-3,
            decay_after=300,
            weight_decay=0.1,
        )

    def task(self, training: ImageSet, recipe: ClassifierRecipe) -> Task[list[Examples]]:
        source = ExampleSource(balanced_images(training, recipe, whole=True), recipe)
        most_pixels = max(map(math.prod, training.stored_sizes))
        return PatchClassifying(source, recipe, self.folder.device, activations=4 * most_pixels)

    def prepared(self, images: ImageSet) -> ImageSet:
        return images

    def batches(self, data: ImageSet) -> Iterator[tuple[range, Tensor]]:
        return ((range(index, index + 1), data.whole(index)[None]) for index in range(len(data)))

    def why_strength_is_not_fitted(self, training: ImageSet) -> str:
        return "its samples are crops, which have no labels to compare them by"


@dataclass
class PatchClassifying(Task[list[Examples]]):
    """Images of one size go through the network together."""

    source: ExampleSource
    recipe: ClassifierRecipe
    device: torch.device
    activations: int

    def batch(self, positions: range) -> list[Examples]:
        singles = (self.source(range(position, position + 1)) for position in positions)
        groups = groupby(singles, key=lambda examples: examples.x0.shape)
        return [Examples(*map(torch.cat, zip(*group, strict=True))) for _, group in groups]

    def losses(self, network: nn.Module, batch: list[Examples]) -> Tensor:
        return torch.cat([self._losses(network, examples.to(self.device)) for examples in batch])

    def _losses(self, network: nn.Module, examples: Examples) -> Tensor:
        """The image's loss is met by one defect, so a loss for each patch finds the others."""
        level = self.source.schedule.level(examples.timesteps)
        losses = []
        for patches in network(diffuse(examples.x0, level, examples.noise), level, pool=False):
            of_patches = _patch_losses(patches, examples.labels, self.recipe)
            of_image = label_losses(pooled(patches), examples.labels, self.recipe)
            weight = min(_MAX_PATCH_WEIGHT, patches.shape[2] / 50) * self._warm_up
            losses.append(of_image + weight * of_patches)
        return torch.stack(losses).mean(0)

    def prepare(self, step: int) -> None:
        # The patches' loss is mostly noise until the network has found something.
        self._warm_up = min(1, step / _WARM_UP_STEPS)


def _patch_losses(patches: Tensor, labels: Tensor, recipe: ClassifierRecipe) -> Tensor:
    """The mean cross-entropy of the patches against their image's classes, less that of guessing."""
    columns = [(slice(None), labels)]
    if recipe.attributes:
        every = zip(recipe.attributes, output_slices(recipe.attributes), labels.T, strict=True)
        columns = [
            (own, wanted.nan_to_num(-1).long()) for attribute, own, wanted in every if attribute.classes
        ]
    total = patches.new_zeros(len(patches))
    for own, wanted in columns:
        ratios = F.softplus(patches[:, own])
        each = F.cross_entropy(
            ratios, wanted[:, None].expand(-1, ratios.shape[2]), reduction="none", ignore_index=-1
        )
        excess = each.mean(1) - math.log(ratios.shape[1]) * (wanted >= 0)
        # Gains are capped, as a defect is local. Else a trait of the whole image, such as its camera, wins.
        total = total + excess.where(excess > 0, _MAX_GAIN * (excess / _MAX_GAIN).tanh())
    return total
