"""Learning to denoise windows, given their past and any of their own cells."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from driftguide.diffusion.conditional import ConditionalGaussian
from driftguide.diffusion.noise import Stream, generator
from driftguide.diffusion.prediction import training_target
from driftguide.diffusion.process import diffuse
from driftguide.networks.windows import Footing, WindowGaussian, network_inputs
from driftguide.recipes.recipe import RecordingRecipe
from driftguide.training.loop.task import Task
from driftguide.training.recordings.windows import WindowSet

# Windows that share their footing and their given places also share one factorisation.
_GROUP = 16
_PROBED_WINDOWS = 512
_FOOTINGS = {Footing.PAST: 0.45, Footing.PAST_AND_LEVEL: 0.2, Footing.LEVEL: 0.35}
# Only a forecast must hold in unseen time. A scenario is meant to resemble the time that was seen.
_PROBED_FOOTINGS = {Footing.PAST: 1.0}
_GIVEN_SHARES = {Footing.PAST: 0.55, Footing.PAST_AND_LEVEL: 0.2, Footing.LEVEL: 0.2}
"""How often some of a window's cells are given."""


class Noised(NamedTuple):
    inputs: Tensor
    targets: Tensor
    weights: Tensor
    timesteps: Tensor


class WindowDenoising(Task[Noised]):
    keeps_best = True

    def __init__(
        self,
        training: WindowSet,
        held_out: WindowSet | None,
        gaussian: WindowGaussian,
        recipe: RecordingRecipe,
        device: torch.device,
    ) -> None:
        self.training = training
        self.gaussian = gaussian
        self.recipe = recipe
        self.device = device
        self.schedule = recipe.schedule.build()
        self.activations = recipe.network.length * recipe.network.width
        self._boundaries = recipe.density.probabilities(self.schedule).cumsum(0)[:-1]
        if held_out:
            self.held_out_count = _PROBED_WINDOWS
            sets = {"held_out_loss": held_out, "seen_loss": training}
            batches = {
                name: self._noised(one, range(self.held_out_count), _PROBED_FOOTINGS)
                for name, one in sets.items()
            }
            self.probes = {name: partial(self.losses, batch=batch) for name, batch in batches.items()}

    def batch(self, positions: range) -> Noised:
        return self._noised(self.training, positions, _FOOTINGS)

    def losses(self, network: nn.Module, batch: Noised) -> Tensor:
        inputs, targets, weights = (part.to(self.device) for part in batch[:3])
        return (weights * (network(inputs, self.schedule.level(batch.timesteps)) - targets).square()).sum(1)

    def _noised(self, windows: WindowSet, positions: range, footings: Mapping[Footing, float]) -> Noised:
        numbers = range(positions.start // _GROUP, -(-positions.stop // _GROUP))
        # Whitening would magnify the rounding of half precision.
        with torch.autocast("cpu", enabled=False):
            groups = [self._group(windows, number, footings) for number in numbers]
        skipped = positions.start % _GROUP
        return Noised(
            *(torch.cat(parts)[skipped : skipped + len(positions)] for parts in zip(*groups, strict=True))
        )

    def _group(self, windows: WindowSet, number: int, footings: Mapping[Footing, float]) -> Noised:
        rng = generator(self.recipe.seed, number, Stream.TRAINING_CHOICES)
        footing = Footing(rng.choice(list(footings), p=list(footings.values())))
        starts = windows.starts[footing]
        around, values, is_real = windows.at(starts[rng.integers(len(starts), size=_GROUP)], footing)
        given = values.masked_fill(_open_cells(rng, footing, *values.shape[1:]), torch.nan)
        gaussian = self.gaussian.given(given, around)
        x0 = gaussian.whitened(values.flatten(1))
        noise = torch.from_numpy(rng.standard_normal(x0.shape, np.float32)) * gaussian.is_open
        timesteps = torch.bucketize((torch.arange(_GROUP) + rng.random()).double() / _GROUP, self._boundaries)
        level = self.schedule.level(timesteps)
        counted = is_real.flatten(1) & gaussian.is_open
        inputs = network_inputs(gaussian, around)(diffuse(x0, level, noise))
        weights = counted * _importance(gaussian)
        weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-6)
        return Noised(inputs, training_target("v", x0, noise, level), weights, timesteps)


def _importance(gaussian: ConditionalGaussian) -> Tensor:
    """Each innovation's weight: 1, and as much again on average for how far it moves the window's values."""
    reach = gaussian.white_gradient(torch.eye(len(gaussian.is_open))).square().sum(0)
    return 1 + reach / reach[gaussian.is_open].mean()


def _open_cells(rng: np.random.Generator, footing: Footing, length: int, channels: int) -> Tensor:
    """The cells to draw: all, or a gap in some channels, or whole channels, or scattered ones."""
    if rng.random() >= _GIVEN_SHARES[footing]:
        return torch.ones(length, channels, dtype=torch.bool)
    in_channels = rng.random(channels) < rng.choice([1, rng.random()])
    in_channels[rng.integers(channels)] = True
    steps = np.arange(length)[:, None]
    patterns = [
        (steps <= length * rng.random() ** 1.5) & in_channels,
        (steps >= 0) & in_channels,
        rng.random((length, rng.choice([1, channels]))) < rng.random() * np.ones(channels),
    ]
    is_open = patterns[rng.choice(len(patterns), p=[0.6, 0.2, 0.2])]
    is_open[0, in_channels.argmax()] = True
    return torch.from_numpy(is_open)
