"""The small standard learners by which added data is judged, and the plain remedies for a rare class."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.data.pixels import shifted
from driftguide.evaluation.values import Values
from driftguide.support.extras import import_extra

_NEIGHBOURS = 5
_DEVIATION_OF_SERIES = 0.5
_WARP_KNOTS = 3
# The deviations at a knot, as shares of a series' length and of its distance from the channel's mean.
_TIME_WARP = 0.03
_SIZE_WARP = 0.15


class Labelled(NamedTuple):
    planes: Tensor
    labels: Tensor

    def joined(self, *others: "Labelled") -> "Labelled":
        return Labelled(*map(torch.cat, zip(self, *others, strict=True)))

    def without_unlabelled(self) -> "Labelled":
        known = self.labels >= 0
        return self if known.all() else Labelled(self.planes[known], self.labels[known])


Predictor = Callable[[Tensor], Tensor]
"""From planes to a probability for each class."""


def copies(members: Tensor, count: int) -> Tensor:
    return members[torch.arange(count) % len(members)]


def smote(members: Tensor, count: int) -> Tensor:
    """Points on the lines from members to their nearest neighbours (Chawla et al. 2002)."""
    rows = members.flatten(1)
    nearest = torch.cdist(rows, rows).argsort(1)[:, min(1, len(rows) - 1) : _NEIGHBOURS + 1]
    partners = copies(nearest, count).gather(1, torch.randint(nearest.shape[1], (count, 1)))[:, 0]
    return copies(members, count).lerp(members[partners], torch.rand(count, 1, 1, 1))


def jitter(members: Tensor, count: int, share: float) -> Tensor:
    """Copies with white noise, whose deviation is that `share` of each channel's."""
    return copies(members, count) + share * _DEVIATION_OF_SERIES * torch.randn(count, *members.shape[1:])


def warps(members: Tensor, count: int) -> Tensor:
    """Copies of series whose time and each channel's size follow smooth random curves."""
    _, channels, _, length = members.shape
    knots = torch.randn(count, 1 + channels, 1, _WARP_KNOTS)
    curves = F.interpolate(knots, (1, length), mode="bicubic", align_corners=True)
    times = torch.linspace(-1, 1, length) + 2 * _TIME_WARP * curves[:, 0]
    grid = torch.stack([times, torch.zeros_like(times)], -1)
    moved = F.grid_sample(copies(members, count), grid, padding_mode="border", align_corners=True)
    return moved * (1 + _SIZE_WARP * curves[:, 1:])


@dataclass(frozen=True)
class Remedy:
    """A way to train on unbalanced data. With the defaults, nothing is done about it."""

    fill: Callable[[Tensor, int], Tensor] | None = None
    """Makes that many more items from the members of a class."""
    weighted: bool = False
    """Whether every class has the same weight in the loss."""
    shifts: bool = False
    flips: bool = False
    mixes: bool = False
    """Whether pairs of items and their labels are blended (Zhang et al. 2018)."""

    def filled(self, real: Labelled, missing: Mapping[int, int]) -> Labelled:
        """The data, with the `missing` number of items added to each class."""
        if not self.fill:
            return real
        added = [
            Labelled(self.fill(real.planes[real.labels == label], count), torch.full((count,), label))
            for label, count in missing.items()
        ]
        return real.joined(*added)


class DownstreamLearner(ABC):
    """A learner that stands for the user's own. It takes its randomness from torch's generator."""

    name: ClassVar[str]
    remedies: ClassVar[Mapping[str, Remedy]]
    with_samples: ClassVar[Remedy] = Remedy()
    """How it learns from data that samples have filled up."""
    seeds: ClassVar[int]
    """How often it is trained on each set."""

    def check(self) -> None:  # noqa: B027
        """Refuse to go on if it needs a package that is missing."""

    @abstractmethod
    def fit(self, data: Labelled, remedy: Remedy, device: torch.device) -> Predictor: ...


class Forest(DownstreamLearner):
    name = "a random forest"
    remedies: ClassVar[Mapping[str, Remedy]] = {
        "class_weights": Remedy(weighted=True),
        "oversampling": Remedy(copies),
        "smote": Remedy(smote),
        "jitter": Remedy(partial(jitter, share=0.1)),
        "strong_jitter": Remedy(partial(jitter, share=0.3)),
        "warping": Remedy(warps),
    }
    seeds = 5
    TREES = 100

    def check(self) -> None:
        import_extra("sklearn.ensemble", "augment")

    def fit(self, data: Labelled, remedy: Remedy, device: torch.device) -> Predictor:
        features = Values().embed
        forest = import_extra("sklearn.ensemble", "augment").RandomForestClassifier(
            self.TREES,
            class_weight="balanced" if remedy.weighted else None,
            random_state=int(torch.randint(2**31, ())),
        )
        forest.fit(features(data.planes).numpy(), data.labels.numpy())
        return lambda planes: torch.from_numpy(forest.predict_proba(features(planes).numpy()))


class SmallNetwork(DownstreamLearner):
    name = "a small convolutional network"
    remedies: ClassVar[Mapping[str, Remedy]] = {
        "class_weights": Remedy(weighted=True),
        "oversampling": Remedy(copies),
        "flips_and_shifts": Remedy(copies, shifts=True, flips=True),
        "mixing": Remedy(copies, shifts=True, flips=True, mixes=True),
    }
    with_samples = Remedy(shifts=True, flips=True)
    seeds = 3
    WIDTHS = (16, 32, 64)
    BATCH_SIZE = 64
    STEPS = 600

    def fit(self, data: Labelled, remedy: Remedy, device: torch.device) -> Predictor:
        counts = data.labels.bincount()
        weights = (1 / counts.clamp(min=1) if remedy.weighted else torch.ones(len(counts)))[data.labels]
        weights /= weights.mean()
        network = self._network(data.planes.shape[1], len(counts)).to(device)
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
        rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=self.STEPS)
        for _ in range(self.STEPS):
            rows = torch.randint(len(data.labels), (self.BATCH_SIZE,))
            targets = F.one_hot(data.labels[rows], len(counts)) * weights[rows, None]
            images, targets = _varied(data.planes[rows], targets, remedy)
            optimiser.zero_grad()
            F.cross_entropy(network(images.to(device)), targets.to(device)).backward()
            optimiser.step()
            rates.step()
        network.eval().requires_grad_(False)
        return lambda planes: torch.cat(
            [network(part.to(device)).softmax(1).cpu() for part in planes.split(256)]
        )

    def _network(self, channels: int, classes: int) -> nn.Module:
        layers: list[nn.Module] = []
        for before, after in pairwise((channels, *self.WIDTHS)):
            layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2, ceil_mode=True)]
            layers += [nn.BatchNorm2d(after), nn.ReLU()]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(16 * after, classes))


def _varied(images: Tensor, targets: Tensor, remedy: Remedy) -> tuple[Tensor, Tensor]:
    """A batch after the remedy's random changes."""
    if remedy.flips:
        images = images.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(3))
    if remedy.shifts:
        reach = max(1, round(min(images.shape[2:]) / 16))
        for axis in (2, 3):
            images = shifted(images, axis, torch.randint(-reach, reach + 1, (len(images),)))
    if remedy.mixes:
        share = torch.rand(len(images)) ** 2 / 2
        images = images.lerp(images.roll(1, 0), share[:, None, None, None])
        targets = targets.lerp(targets.roll(1, 0), share[:, None])
    return images.contiguous(memory_format=torch.channels_last), targets
