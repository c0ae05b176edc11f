"""Measuring whether made-up defects teach a locator's head more than the real ones alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from driftguide.augmenting.transplants import Defect
from driftguide.augmenting.worth import REAL, worth
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.noise import Stream, generator
from driftguide.locating.locator import Locator, as_seen, in_precision
from driftguide.networks.patch_head import PatchHead
from driftguide.results import Worth
from driftguide.support.console import muted, progress_bar
from driftguide.support.errors import InputError
from driftguide.training.locator.folds import FOLDS, folds_of
from driftguide.training.locator.head_loss import Example, HeadLoss
from driftguide.training.loop.learner import seeded_training

MadeUp = tuple[Callable[[], Defect], int]
"""What makes an image with a made-up defect, and the index of the real image whose fold it shares."""
_MOST_OF_A_CLASS = 200
_MOST_MADE_UP = 120
_SEEDS = 2
_STEPS = 150
_FALSE_ALARMS = 0.1


class DefectTrial:
    """Some images of each class, in folds. A head is right about an image at a fixed rate of false alarms."""

    def __init__(
        self, training: ImageSet, sound: str, locator: Locator, device: torch.device, seed: int
    ) -> None:
        self._network = in_precision(locator.network, device, "auto")
        self._device = device
        self._seed = seed
        self._sound: list[Example] = []
        self._defective: list[Example] = []
        self.folds: dict[int, int] = {}
        """The fold of each image that takes part, by its index."""
        if training.class_counts[sound] < FOLDS:
            raise InputError(f"New defects need {FOLDS} images of the class '{sound}' to go into. Add some.")
        with seeded_training(seed, device), progress_bar("Reading", len(training.classes or [])) as advance:
            for members in training.members_by_class():
                indices = generator(seed, 0, Stream.SUBSET).permutation(members)[:_MOST_OF_A_CLASS].tolist()
                grids = [self._grid(training.whole(index)) for index in indices]
                folds = folds_of(grids)
                self.folds.update(zip(indices, folds, strict=True))
                is_sound = training.class_names[indices[0]] == sound
                (self._sound if is_sound else self._defective).extend(map(Example, grids, folds))
                advance(1)

    def worth(self, ways: Mapping[str, Sequence[MadeUp]]) -> Worth:
        hits = {REAL: self._hits([])}
        with progress_bar("Scoring", len(ways)) as advance:
            for way, made_up in ways.items():
                few = np.linspace(0, len(made_up) - 1, min(len(made_up), _MOST_MADE_UP)).astype(int)
                hits[way] = self._hits(list(self._examples(made_up[at] for at in few)))
                advance(1)
        return worth([hits], self._labels)

    @property
    def _labels(self) -> Tensor:
        return torch.tensor([0] * len(self._sound) + [1] * len(self._defective))

    def _grid(self, planes: Tensor) -> Tensor:
        return self._network.grid(as_seen(self._network, planes)).bfloat16()

    def _examples(self, made_up: Iterable[MadeUp]) -> Iterator[Example]:
        for make, index in made_up:
            defect = make()
            if defect.mask.any():
                yield Example.of_mask(self._grid(defect.planes), self.folds[index], defect.mask)

    def _hits(self, made_up: Sequence[Example]) -> Tensor:
        """Whether the heads of each seed are right about each real image."""
        is_defective = self._labels.bool()
        scores = torch.stack([self._scores(made_up, (self._seed + turn) % 2**64) for turn in range(_SEEDS)])
        thresholds = scores[:, ~is_defective].quantile(1 - _FALSE_ALARMS, 1, keepdim=True)
        return (scores > thresholds) == is_defective

    def _scores(self, made_up: Sequence[Example], seed: int) -> Tensor:
        real = self._sound + self._defective
        dtype = self._network.bank.dtype
        rng = generator(seed, 0, Stream.TRAINING_CHOICES)
        with seeded_training(seed, self._device), muted():
            heads = [PatchHead(self._network.mean.numel()).to(self._device) for _ in range(FOLDS)]
            for fold, head in enumerate(heads):
                HeadLoss(head, self._sound, self._defective, made_up, rng, dtype).without(fold).minimise(
                    "", _STEPS
                )
        signs = (heads[one.fold]([one.grid.flatten(2).to(dtype)])[0].sign for one in real)
        return torch.stack([sign.max() for sign in signs]).cpu()
