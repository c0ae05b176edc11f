"""Steering from inside the network, with no gradient, by what a class's examples do to its activations.

A class's direction is its mean activation less the model's own mean, at a few of the U-Net's coarse stages.
Adding it there makes the network see that class in the noise. The start of sampling, and any sketch, take
the class's own mean and covariance. With no classifier to vary them, samples would be too alike, so each
then also takes a little of what sets one example apart from its class.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor

from driftguide.aims.aim import Aim, Effect
from driftguide.aims.classes import take_turns
from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.noise import Noise, Stream, generator
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.spectrum import GaussianImages, Spectrum
from driftguide.support.devices import images_at_once
from driftguide.support.tensors import Tensors, under

MAX_EXAMPLES = 100
# The examples are seen through this much noise, log(α²/σ²): enough to hide their grain, not their shapes.
_LOG_SNR = 1.8
# A few examples say more of themselves than of their class. Of this many, the mean layout counts half.
_FEW_EXAMPLES = 12
# A direction's mean square, as a share of the activations' variance, is brought into this range. A larger
# one would make all samples alike at the same weight, and a smaller one would often miss its class.
_SEPARATIONS = (0.07, 0.1)
_MAX_GAIN = 1.3
# Of one example's own departure from its class: of its mean over the map, and of its layout.
_SHARE_OF_TRAITS = 0.14
_SHARE_OF_LAYOUT = 0.26
_MORE_LAYOUT_OF_FEW = 0.17


def mean_activations(backbone: Backbone, images: Tensor, kept: int = 0) -> Tensors:
    """For each stage that takes a direction: the `mean` map, C×H×W, and the mean square, its `power`.

    `each` holds the maps of the first `kept` images.
    """
    level = backbone.schedule.level(backbone.schedule.nearest(torch.tensor(_LOG_SNR)))
    size = images_at_once(backbone.activations, backbone.device, training=False)
    totals: Tensors = {}
    singles: dict[str, list[Tensor]] = {}
    for start in range(0, len(images), size):
        x0 = backbone.codec.encode(images[start : start + size].to(backbone.device))
        noise = Noise(0, range(start, start + len(x0)), backbone.shape, Stream.EXAMPLES, backbone.device)
        for stage, maps in backbone.hidden_maps(diffuse(x0, level, noise.start()), level).items():
            maps = maps.float()
            if start < kept:
                singles.setdefault(f"each.{stage}", []).append(maps[: kept - start].half().cpu())
            for name, values in (("mean", maps), ("power", maps.square().flatten(1).mean(1))):
                totals[f"{name}.{stage}"] = totals.get(f"{name}.{stage}", 0) + values.sum(0).cpu()
    means = {name: total / len(images) for name, total in totals.items()}
    return means | {name: torch.cat(parts) for name, parts in singles.items()}


def profile(examples: Tensor, activations: Tensors, baseline: Tensors, spectrum: Spectrum) -> Tensors:
    """All that `Directions` needs of one class: a direction for each stage, and its Gaussian."""
    count = len(examples)
    gain = _gain(activations, baseline, count)
    found = {}
    for stage, usual in under("mean", baseline).items():
        direction = activations[f"mean.{stage}"] - usual
        shrunk = direction.mean((1, 2), keepdim=True).lerp(direction, _trust(count))
        found[f"direction.{stage}"] = (gain * shrunk).half()
    channels, height, width = examples.shape[1:]
    gaussian = GaussianImages(spectrum, (channels, height, width), torch.device("cpu"))
    found["mean"], found["covariance"] = gaussian.coarse_moments(examples)
    return found


def _trust(count: int) -> float:
    return count**2 / (count**2 + _FEW_EXAMPLES**2)


def _gain(activations: Tensors, baseline: Tensors, count: int) -> float:
    separations = []
    for stage, usual in under("mean", baseline).items():
        variance = (baseline[f"power.{stage}"] - usual.square().mean()).clamp(min=1e-12)
        # Chance alone moves a mean of n by 1/n of the variance.
        separations.append(
            float((activations[f"mean.{stage}"] - usual).square().mean() / variance) - 1 / count
        )
    separation = max(fmean(separations), 1e-6)
    wanted = min(max(separation, _SEPARATIONS[0]), _SEPARATIONS[1])
    return min(math.sqrt(wanted / separation), _MAX_GAIN)


def variations(activations: Tensors, baseline: Tensors, count: int) -> Tensors:
    """For each stage, what each kept example adds to its class's direction."""
    gain = min(1, _gain(activations, baseline, count))
    layout = _SHARE_OF_LAYOUT + _MORE_LAYOUT_OF_FEW * (1 - _trust(count))
    found = {}
    for stage, each in under("each", activations).items():
        departures = gain * (each - activations[f"mean.{stage}"])
        traits = departures.mean((2, 3), keepdim=True)
        found[stage] = (_SHARE_OF_TRAITS * traits + layout * (departures - traits)).half()
    return found


def stacked(profiles: Iterable[Tensors]) -> Tensors:
    """The same tensors, with a first axis for the class."""
    listed = list(profiles)
    return {name: torch.stack([one[name] for one in listed]) for name in listed[0]}


@dataclass(frozen=True)
class Directions(Aim):
    """`profiles` are stacked. `labels` number them, and take turns over the images."""

    profiles: Tensors
    spectrum: Spectrum
    labels: Sequence[int]
    weight: float
    variations: Sequence[Tensors] = ()
    """For each class. The `seed` draws one of them for each image."""
    seed: int = 0
    _gaussians: list[GaussianImages] = field(default_factory=list, init=False, repr=False)

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        labels = take_turns(self.labels, indices)
        directions = {
            stage: each[labels].float() for stage, each in under("direction", self.profiles).items()
        }
        for row, (label, index) in enumerate(zip(labels, indices, strict=True)) if self.variations else ():
            draw = generator(self.seed, index, Stream.EXAMPLES, 1).random()
            for stage, each in self.variations[label].items():
                directions[stage][row] += each[int(draw * len(each))]
        shifts = {stage: _for_the_network(self.weight * one, backbone) for stage, one in directions.items()}
        prior = self._of_each_class(backbone).rows([self._distinct.index(label) for label in labels])
        return Effect(shifts=shifts, prior=prior, key=None if self.variations else tuple(labels))

    @cached_property
    def _distinct(self) -> list[int]:
        return sorted(set(self.labels))

    def _of_each_class(self, backbone: Backbone) -> GaussianImages:
        """Made once, as its eigenvectors take as long as a polish step."""
        if not self._gaussians:
            overall = GaussianImages(self.spectrum, backbone.codec.image.shape, backbone.device)
            moments = (self.profiles[name][self._distinct] for name in ("mean", "covariance"))
            self._gaussians.append(overall.with_coarse_moments(*moments))
        return self._gaussians[0]


def _for_the_network(shift: Tensor, backbone: Backbone) -> Tensor:
    return shift.to(backbone.device, memory_format=torch.channels_last)
