"""Steering from inside the network, with no gradient, by what a class's examples do to its activations.

A class's direction is its mean activation less the model's own mean, at a few of the U-Net's coarse stages.
Adding it there makes the network see that class in the noise. The start of sampling, and any sketch, take
the class's own mean and covariance. With no classifier to vary them, samples would be too alike, so each
then also takes a little of what sets one example apart from its class.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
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
# A few examples say more of themselves than of their class, so their layout counts only n / (n + this).
_FEW_EXAMPLES = 5
# A direction's mean square, as a share of the activations' variance, is about this in CIFAR-10. One that is
# larger would make all samples alike at the same weight, and is damped to that size.
_MAX_SEPARATION = 0.1
# Of one example's own departure from its class: of its mean over the map, and of its layout.
_SHARE_OF_TRAITS = 0.14
_SHARE_OF_LAYOUT = 0.26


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
    damping = _damping(activations, baseline, count)
    found = {}
    for stage, usual in under("mean", baseline).items():
        direction = activations[f"mean.{stage}"] - usual
        shrunk = direction.mean((1, 2), keepdim=True).lerp(direction, count / (count + _FEW_EXAMPLES))
        found[f"direction.{stage}"] = (damping * shrunk).half()
    channels, height, width = examples.shape[1:]
    gaussian = GaussianImages(spectrum, (channels, height, width), torch.device("cpu"))
    found["mean"], found["covariance"] = gaussian.coarse_moments(examples)
    return found


def _damping(activations: Tensors, baseline: Tensors, count: int) -> float:
    separations = []
    for stage, usual in under("mean", baseline).items():
        variance = (baseline[f"power.{stage}"] - usual.square().mean()).clamp(min=1e-12)
        # Chance alone moves a mean of n by 1/n of the variance.
        separations.append(
            float((activations[f"mean.{stage}"] - usual).square().mean() / variance) - 1 / count
        )
    return math.sqrt(_MAX_SEPARATION / max(_MAX_SEPARATION, fmean(separations)))


def variations(activations: Tensors, baseline: Tensors, count: int) -> Tensors:
    """For each stage, what each kept example adds to its class's direction."""
    damping = _damping(activations, baseline, count)
    found = {}
    for stage, each in under("each", activations).items():
        departures = damping * (each - activations[f"mean.{stage}"])
        traits = departures.mean((2, 3), keepdim=True)
        found[stage] = (_SHARE_OF_TRAITS * traits + _SHARE_OF_LAYOUT * (departures - traits)).half()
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

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        labels = take_turns(self.labels, indices)
        rows = {name: stack[labels].float() for name, stack in self.profiles.items()}
        directions = under("direction", rows)
        for row, (label, index) in enumerate(zip(labels, indices, strict=True)) if self.variations else ():
            draw = generator(self.seed, index, Stream.EXAMPLES, 1).random()
            for stage, each in self.variations[label].items():
                directions[stage][row] += each[int(draw * len(each))]
        shifts = {stage: _for_the_network(self.weight * one, backbone) for stage, one in directions.items()}
        overall = GaussianImages(self.spectrum, backbone.codec.image.shape, backbone.device)
        prior = overall.with_coarse_moments(rows["mean"], rows["covariance"])
        return Effect(shifts=shifts, prior=prior, key=None if self.variations else tuple(labels))


def _for_the_network(shift: Tensor, backbone: Backbone) -> Tensor:
    return shift.to(backbone.device, memory_format=torch.channels_last)
