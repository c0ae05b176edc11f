"""The loss of a classifier's outputs against classes and numbers."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor

from driftguide.data.labels.attributes import output_slices
from driftguide.guidance.guides import mean_and_variance
from driftguide.recipes.recipe import ClassifierRecipe


def label_losses(outputs: Tensor, labels: Tensor, recipe: ClassifierRecipe) -> Tensor:
    """Each example's cross-entropy for classes, plus its Gaussian loss for numbers. Missing values add 0."""
    cross_entropy = partial(F.cross_entropy, reduction="none", label_smoothing=recipe.label_smoothing)
    if not recipe.attributes:
        return cross_entropy(outputs, labels)
    total = outputs.new_zeros(len(outputs))
    slices = output_slices(recipe.attributes)
    for attribute, own, wanted in zip(recipe.attributes, slices, labels.T, strict=True):
        if attribute.range:
            mean, variance = mean_and_variance(outputs[:, own])
            loss = (mean - wanted.nan_to_num()).square() / variance + variance.log()
            # β-NLL: this weight keeps faint noise from drowning out the rest (Seitzer et al. 2022).
            loss = loss * variance.detach().sqrt()
        else:
            loss = cross_entropy(outputs[:, own], wanted.nan_to_num().long())
        total = total + loss * ~wanted.isnan()
    return total
