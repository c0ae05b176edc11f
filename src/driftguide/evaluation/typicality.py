"""Whether samples stay among the real images of their class, judged from pixels alone.

Strong guidance makes a class's samples more extreme than its real images, and more alike. Both show in a
few plain traits, which need no feature network.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_EXCESS = 0.5
MIN_SPREAD = 0.65
# Real classes hold many unclear images, so clear samples rightly have more contrast and likeness.
_TOLERANCE_OF_CLARITY = 2
_SIDE = 8
# About two steps of 8 bits. A trait that hardly varies in the data must not make every sample an outlier.
_MIN_DEVIATION = 0.015


class Typicality(NamedTuple):
    """How far samples stray at their worst trait, in their class's deviations, less the standard error."""

    excess: float
    """How far the samples' mean lies beyond their class's, on the side away from the other classes."""
    spread: float
    """The samples' deviation, as a share of the real images'."""
    shortfall: float
    """How much less the samples are like their class's mean image than its real images are."""

    @property
    def passes(self) -> bool:
        """Whether nothing speaks for weaker guidance.

        Samples of the wrong class can be extreme in any trait, and less guidance is no cure for that.
        """
        too_weak = self.shortfall > MAX_EXCESS and self.spread > 1
        return too_weak or (self.excess <= MAX_EXCESS and self.spread >= MIN_SPREAD)


class RealClasses:
    """The traits of each real class: its channels' brightness, contrast, and likeness to its mean image."""

    def __init__(self, images: Tensor, labels: Tensor) -> None:
        members = F.one_hot(labels).float().T
        weights = members / members.sum(1, keepdim=True).clamp(min=1)
        mean_images = weights @ _thumbnails(images)
        directions = F.normalize(mean_images - mean_images.mean(0), dim=1)
        self._directions = directions / math.sqrt(directions.shape[1])
        traits = self._traits(images, labels)
        self._means = weights @ traits
        variances = weights @ (traits - self._means[labels]).square()
        self._deviations = variances.sqrt().clamp(min=_MIN_DEVIATION)
        self._outwards = (self._means - self._means.mean(0)).sign()
        self._outwards[:, -1] = 1
        self._varies = self._deviations.amin(0) > _MIN_DEVIATION

    def typicality(self, samples: Tensor, labels: Tensor) -> Typicality:
        scores = (self._traits(samples, labels) - self._means[labels]) / self._deviations[labels]
        scores = scores * self._outwards[labels]
        groups = [scores[labels == label] for label in labels.unique()]
        tolerances = torch.ones(scores.shape[1])
        tolerances[-2:] = _TOLERANCE_OF_CLARITY
        # A single class needs more errors to count, as among many classes one is extreme by chance.
        excesses = [_mean_less_errors(scores / tolerances, 1)]
        excesses += [_mean_less_errors(group / tolerances, 2.5) for group in groups]
        shortfall = _mean_less_errors(-scores[:, -1:], 1)
        freedom = len(scores) - len(groups)
        if freedom < 2 or not self._varies.any():
            return Typicality(max(excesses), 1.0, shortfall)
        residuals = torch.cat([group - group.mean(0) for group in groups])
        spread = (residuals.square().sum(0) / freedom).sqrt()[self._varies].min()
        return Typicality(max(excesses), float(spread) * (1 + 1 / math.sqrt(2 * freedom)), shortfall)

    def _traits(self, images: Tensor, labels: Tensor) -> Tensor:
        brightness = images.mean((2, 3))
        contrast = images.flatten(2).std(2, correction=0).mean(1, keepdim=True)
        likeness = (_thumbnails(images) * self._directions[labels]).sum(1, keepdim=True)
        return torch.cat([brightness, contrast, likeness], 1)


def _thumbnails(images: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(images, _SIDE).flatten(1)


def _mean_less_errors(scores: Tensor, errors: float) -> float:
    """The highest mean of a column of z-scores, less that many standard errors."""
    return float(scores.mean(0).max()) - errors / math.sqrt(len(scores))
