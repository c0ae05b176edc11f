"""A classifier's loss on fixed noisy images, by which its run is judged and its best weights are chosen."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.data.image_set import ImageSet
from driftguide.data.labels.attributes import output_slices
from driftguide.recipes.recipe import ClassifierRecipe
from driftguide.support.devices import images_at_once
from driftguide.training.classifier.kinds.kind import ClassifierKind
from driftguide.training.inputs.examples import DataOrder, ExampleSource, ImageSource

# A few images are each seen under several levels of noise.
_MIN_EXAMPLES = 32


class Probe:
    """Gives the loss of each image of `data`, weighted so that every class counts alike in their mean."""

    def __init__(self, kind: ClassifierKind, data: ImageSet, recipe: ClassifierRecipe) -> None:
        self._recipe = recipe
        self.count = len(data) * math.ceil(_MIN_EXAMPLES / len(data))
        in_turn = DataOrder(list(np.arange(len(data))[:, None]), recipe.seed)
        images = ImageSource(data, in_turn, recipe.changed(flip=False), whole=kind.FOR_CROPS)
        self._inputs = kind.network_inputs(ExampleSource(images, recipe))
        at_once = images_at_once(kind.backbone.activations, kind.folder.device, training=False)
        size = 1 if kind.FOR_CROPS else at_once  # Whole images differ in size.
        self._parts = [range(self.count)[start : start + size] for start in range(0, self.count, size)]
        groups = data.members_by_class()
        self._weights = torch.zeros(len(data))
        for group in groups:
            self._weights[group] = len(data) / (len(groups) * len(group))

    def __call__(self, network: nn.Module) -> Tensor:
        losses = [
            _losses(network(inputs, level).float().cpu(), labels, self._recipe)
            for inputs, level, labels in map(self._inputs, self._parts)
        ]
        return torch.cat(losses).view(-1, len(self._weights)).mean(0) * self._weights


def probes(
    kind: ClassifierKind, training: ImageSet, held_out: ImageSet, recipe: ClassifierRecipe
) -> dict[str, Probe]:
    """The probes of the `held_out` inputs, and of about as many training images."""
    if not len(held_out):
        return {}
    order = DataOrder.balanced(training, recipe.seed)
    seen = training.subset(sorted({order[position] for position in range(len(held_out))}))
    sets = {"held_out_loss": held_out, "seen_loss": kind.held_out_inputs(seen, recipe)}
    return {name: Probe(kind, data, recipe) for name, data in sets.items()}


def _losses(outputs: Tensor, labels: Tensor, recipe: ClassifierRecipe) -> Tensor:
    """The cross-entropy of classes, plus the squared error of numbers in deviations. It is never negative."""
    if not recipe.attributes:
        return F.cross_entropy(outputs, labels, reduction="none")
    total = torch.zeros(len(outputs))
    slices = output_slices(recipe.attributes)
    for attribute, own, wanted in zip(recipe.attributes, slices, labels.T, strict=True):
        if attribute.range:
            loss = (outputs[:, own.start] - wanted).square()
        else:
            loss = F.cross_entropy(outputs[:, own], wanted.nan_to_num().long(), reduction="none")
        total += loss.masked_fill(wanted.isnan(), 0)
    return total
