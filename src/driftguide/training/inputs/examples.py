"""The endless sequence of training examples. Each is a pure function of the recipe and its position."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import shifted
from driftguide.diffusion.noise import Noise, Stream, generator
from driftguide.recipes.recipe import ImageRecipe, NoisedRecipe

_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Examples(NamedTuple):
    x0: Tensor
    noise: Tensor
    labels: Tensor
    """Class indices, with −1 for a missing or hidden label.

    A teacher gives a probability for each class. Attributes have a column each, with NaN for a missing value.
    """
    timesteps: Tensor
    """The timesteps stay on the CPU, as the schedule does."""

    def to(self, device: torch.device) -> "Examples":
        return Examples(self.x0.to(device), self.noise.to(device), self.labels.to(device), self.timesteps)


class DataOrder:
    """Maps a position to an image. Groups of images take turns, and each is shuffled anew in every epoch."""

    def __init__(self, groups: Sequence[NDArray[Any]], seed: int) -> None:
        self._groups = groups
        self._seed = seed
        self._shuffled: dict[int, tuple[int, NDArray[Any]]] = {}

    @classmethod
    def shuffled(cls, data: ImageSet, seed: int) -> "DataOrder":
        return cls([np.arange(len(data))], seed)

    @classmethod
    def balanced(cls, data: ImageSet, seed: int) -> "DataOrder":
        """An order that shows every class equally often, and leaves out unlabelled images."""
        return cls(data.members_by_class(), seed)

    def __getitem__(self, position: int) -> int:
        turn, group = divmod(position, len(self._groups))
        epoch, index = divmod(turn, len(self._groups[group]))
        if group not in self._shuffled or self._shuffled[group][0] != epoch:
            rng = generator(self._seed, epoch, Stream.DATA_ORDER, group)
            self._shuffled[group] = epoch, rng.permutation(self._groups[group])
        return int(self._shuffled[group][1][index])


def _standardised(data: ImageSet, indices: Sequence[int]) -> Tensor:
    """The attributes of those images: a class as its index, and a number as its z-score."""
    ranges = [attribute.range for attribute in data.attributes]
    means, deviations = np.array([(one.mean, one.deviation) if one else (0, 1) for one in ranges]).T
    return torch.from_numpy((data.attribute_values[list(indices)] - means) / deviations).float()


@dataclass(frozen=True)
class ImageSource:
    """The images at positions of the run, flipped and shifted, and their labels."""

    data: ImageSet
    order: DataOrder
    recipe: ImageRecipe
    shift: int = 0
    label_dropout: float = 0.0
    whole: bool = False
    """Keep the images at their stored size. Sizes may differ, so ask for one position at a time."""

    def __call__(self, positions: range) -> tuple[Tensor, Tensor]:
        indices = [self.order[position] for position in positions]
        draws = [generator(self.recipe.seed, at, Stream.TRAINING_CHOICES).random(4) for at in positions]
        flips, hides, downs, acrosses = torch.from_numpy(np.stack(draws)).T
        images = torch.stack(list(map(self.data.whole, indices))) if self.whole else self.data.images(indices)
        if self.recipe.flip:
            images = images.where((flips >= 0.5)[:, None, None, None], images.flip(3))
        if self.shift:
            images = self._shifted(self._shifted(images, 2, downs), 3, acrosses)
        if self.data.attributes:
            return images, _standardised(self.data, indices)
        labels = torch.tensor(self.data.labels[indices].tolist())
        return images, labels.masked_fill(hides < self.label_dropout, -1)

    def _shifted(self, images: Tensor, axis: int, draws: Tensor) -> Tensor:
        return shifted(images, axis, (draws * (2 * self.shift + 1)).long() - self.shift)


class ExampleSource:
    """Gives each image its noise and its timestep."""

    def __init__(self, images: Callable[[range], tuple[Tensor, Tensor]], recipe: NoisedRecipe) -> None:
        self.images = images
        self.recipe = recipe
        self.schedule = recipe.schedule.build()
        self.probabilities = recipe.density.probabilities(self.schedule)
        self._boundaries = self.probabilities.cumsum(0)[:-1]
        self._phase = generator(recipe.seed, 0, Stream.TRAINING_CHOICES, 1).random()

    def __call__(self, positions: range) -> Examples:
        x0, labels = self.images(positions)
        noise = Noise(self.recipe.seed, positions, x0.shape[1:], Stream.TRAINING_NOISE).start()
        # Multiples of the golden ratio cover the levels evenly in every batch, which steadies the gradient.
        quantiles = (torch.tensor(positions, dtype=torch.float64) * _GOLDEN_RATIO + self._phase) % 1
        return Examples(x0, noise, labels, torch.bucketize(quantiles, self._boundaries))
