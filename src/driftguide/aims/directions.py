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

from driftguide.aims.aim import Aim, Effect, take_turns
from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.noise import Noise, Stream, generator
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.spectrum import GaussianImages, Spectrum
from driftguide.support.devices import images_at_once
from driftguide.support.tensors import Tensors, under

MAX_EXAMPLES = 100
# The examples are seen through this much noise, log(α²/σ²): enough to hide their grain, not their shapes.
_LOG_SNR = 1.8
# Shrinkage of a class's layout towards its mean over the map: this many examples get the weight ½.
_FEW_EXAMPLES = 12
# A direction's mean square, as a share of the activations' variance, is brought into this range. A larger
# one would make all samples alike at the same weight, and a smaller one would often miss its class.
_SEPARATIONS = (0.07, 0.1)
_MAX_GAIN = 1.3
# The shares of one example's departure from its class that a sample takes: of its mean, and of its layout.
_SHARE_OF_TRAITS = 0.14
_SHARE_OF_LAYOUT = 0.26
_MORE_LAYOUT_OF_FEW = 0.17


def states_of(backbone: Backbone, images: Tensor) -> Tensor:
    """The images as the network sees them, on the CPU."""
    return backbone.codec.encode(images.to(backbone.device)).cpu()


def mean_activations(backbone: Backbone, states: Tensor, kept: int = 0) -> Tensors:
    """The `mean` map, C×H×W, and the mean square or `power`, of each stage that takes a direction.

    `each` holds the maps of the first `kept` states.
    """
    level = backbone.schedule.level(backbone.schedule.nearest(torch.tensor(_LOG_SNR)))
    size = images_at_once(backbone.activations, backbone.device, training=False)
    totals: Tensors = {}
    singles: dict[str, list[Tensor]] = {}
    for start in range(0, len(states), size):
        x0 = states[start : start + size].to(backbone.device)
        noise = Noise(0, range(start, start + len(x0)), backbone.shape, Stream.EXAMPLES, backbone.device)
        for stage, maps in backbone.hidden_maps(diffuse(x0, level, noise.start()), level).items():
            maps = maps.float()
            if start < kept:
                singles.setdefault(f"each.{stage}", []).append(maps[: kept - start].half().cpu())
            for name, values in (("mean", maps), ("power", maps.square().flatten(1).mean(1))):
                totals[f"{name}.{stage}"] = totals.get(f"{name}.{stage}", 0) + values.sum(0).cpu()
    # The cache gives tensors back in this layout, and sums over another would round differently.
    means = {name: (total / len(states)).contiguous() for name, total in totals.items()}
    return means | {name: torch.cat(parts).contiguous() for name, parts in singles.items()}


def profile(examples: Tensor, activations: Tensors, baseline: Tensors, spectrum: Spectrum) -> Tensors:
    """The profile of one class: a direction for each stage, and the class's Gaussian."""
    count = len(examples)
    gain = _gain(activations, baseline, count)
    found = {}
    for stage, usual in under("mean", baseline).items():
        direction = activations[f"mean.{stage}"] - usual
        shrunk = direction.mean((1, 2), keepdim=True).lerp(direction, _shrinkage_weight(count))
        found[f"direction.{stage}"] = (gain * shrunk).half()
    gaussian = GaussianImages(spectrum, examples.shape[1:], torch.device("cpu"))
    found["mean"], found["covariance"] = gaussian.coarse_moments(examples)
    return found


def _shrinkage_weight(count: int) -> float:
    return count**2 / (count**2 + _FEW_EXAMPLES**2)


def _gain(activations: Tensors, baseline: Tensors, count: int) -> float:
    """The factor that brings a class's directions to a usual size."""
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
    """The shift that each kept example adds to its class's direction, for each stage."""
    gain = min(1, _gain(activations, baseline, count))
    layout = _SHARE_OF_LAYOUT + _MORE_LAYOUT_OF_FEW * (1 - _shrinkage_weight(count))
    found = {}
    for stage, each in under("each", activations).items():
        departures = gain * (each - activations[f"mean.{stage}"])
        traits = departures.mean((2, 3), keepdim=True)
        found[stage] = (_SHARE_OF_TRAITS * traits + layout * (departures - traits)).half()
    return found


def stacked(profiles: Iterable[Tensors]) -> Tensors:
    """The profiles of several classes as one, whose tensors have a first axis for the class."""
    listed = list(profiles)
    return {name: torch.stack([one[name] for one in listed]) for name in listed[0]}


@dataclass(frozen=True)
class Directions(Aim):
    """Adds classes' directions inside the network. `labels` index the stacked `profiles`, and take turns."""

    profiles: Tensors
    spectrum: Spectrum
    labels: Sequence[int]
    weight: float
    variations: Sequence[Tensors] = ()
    """Each class's variations, of which the `seed` draws one for each image."""
    seed: int = 0
    _gaussians: list[GaussianImages] = field(default_factory=list, init=False, repr=False)

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        labels = take_turns(self.labels, indices)
        directions = {
            stage: each[labels].float() for stage, each in under("direction", self.profiles).items()
        }
        if self.variations:
            self._vary(directions, labels, indices)
        shifts = {stage: _for_the_network(self.weight * one, backbone) for stage, one in directions.items()}
        prior = self._of_each_class(backbone).rows([self._distinct.index(label) for label in labels])
        return Effect(shifts=shifts, prior=prior, key=None if self.variations else tuple(labels))

    def _vary(self, directions: Tensors, labels: Sequence[int], indices: Sequence[int]) -> None:
        for row, (label, index) in enumerate(zip(labels, indices, strict=True)):
            draw = generator(self.seed, index, Stream.EXAMPLES, 1).random()
            for stage, each in self.variations[label].items():
                directions[stage][row] += each[int(draw * len(each))]

    @cached_property
    def _distinct(self) -> list[int]:
        return sorted(set(self.labels))

    def _of_each_class(self, backbone: Backbone) -> GaussianImages:
        """The Gaussian of each class. It is made once, as its eigenvectors take as long as a polish step."""
        if not self._gaussians:
            overall = GaussianImages(self.spectrum, backbone.shape, backbone.device)
            moments = (self.profiles[name][self._distinct] for name in ("mean", "covariance"))
            self._gaussians.append(overall.with_coarse_moments(*moments))
        return self._gaussians[0]


def _for_the_network(shift: Tensor, backbone: Backbone) -> Tensor:
    return shift.to(backbone.device, memory_format=torch.channels_last)
