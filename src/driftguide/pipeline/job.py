"""One request for images, from any kind of model: checked, then carried out batch by batch."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

import driftguide
from driftguide.diffusion.noise import Stream, generator
from driftguide.support.console import log, progress_bar
from driftguide.support.errors import DivergedError, InputError
from driftguide.support.world import World

if TYPE_CHECKING:
    from driftguide.pipeline.image_model import ImageModel

_DEFAULT_COUNT = 16
_SLOW_BATCH, _QUICK_BATCH = 16, 2
Progress = Callable[[int, int], None]
"""Told the number of each step of a batch, and how many there are. Raise in it to cancel."""


class Batch(NamedTuple):
    indices: range
    images: Tensor
    classes: list[str | None]


class Job(ABC):
    def __init__(
        self,
        model: "ImageModel",
        classes: Sequence[str],
        n: int | None,
        seed: int,
        batch_size: int | None,
        progress: Progress | None = None,
    ) -> None:
        self.progress: Progress = progress or (lambda step, steps: None)
        self.model, self.classes, self.seed = model, list(classes), seed
        cycle = len(classes) or 1
        self.count = cycle * math.ceil(_DEFAULT_COUNT / cycle) if n is None else n
        if self.count < 1:
            raise InputError(f"The number of images must be at least 1, not {self.count}.")
        self.batch_size = model.batch_size(batch_size)
        # Where a whole batch takes seconds, a small one goes first, so that there is soon something to see.
        slow = batch_size is None and model.device.type == "cpu" and self.batch_size <= _SLOW_BATCH
        self._first_batch = _QUICK_BATCH if slow else self.batch_size
        generator(seed, 0, Stream.SAMPLING)  # Refuses a bad seed before any folder is made.
        if self.count < len(classes):
            log.warning(f"{self.count} images reach only {self.count} of the {len(classes)} classes.")
        self.network_calls, self.seconds = 0, 0.0

    @abstractmethod
    def generate(self, indices: range, advance: Callable[[float], None]) -> Tensor:
        """Those images. It sets `network_calls`, and tells `advance` each share of the work as it is done."""

    def pictures(self) -> dict[str, bytes]:
        """Files to write beside the grid, by name."""
        return {}

    def batches(self, world: World) -> Iterator[Batch]:
        """The images in order. Processes share the work, and every one of them gets every batch."""
        stride = self.batch_size * world.size
        first = min(stride, self._first_batch * world.size)
        with progress_bar("Sampling", self.count) as advance:
            for start, stop in pairwise(chain([0], range(first, self.count, stride), [self.count])):
                began, indices = time.perf_counter(), range(start, stop)
                part = None
                if own := world.share(indices):
                    try:
                        images = self.generate(own, lambda share: advance(share * len(indices)))  # noqa: B023
                    except torch.OutOfMemoryError as error:
                        raise InputError(
                            f"{self.model.device} has no memory for {len(own)} images. Lower --batch-size."
                        ) from error
                    part = images.cpu(), self.network_calls
                parts = list(filter(None, world.gather(part)))
                self.network_calls = parts[0][1]
                self.seconds += time.perf_counter() - began
                yield self.finished(indices, torch.cat([images for images, _ in parts]))

    def finished(self, indices: range, images: Tensor) -> Batch:
        if not images.isfinite().all():
            raise DivergedError(
                "A sample is not finite, so it was not written. Lower --scale, set --cap, or check "
                "that the model's weights are sound."
            )
        return Batch(indices, images.cpu().clamp(-1, 1), [self.class_of(index) for index in indices])

    def class_of(self, index: int) -> str | None:
        return self.classes[index % len(self.classes)] if self.classes else None

    def manifest(self) -> dict[str, Any]:
        """All that is needed to repeat the run, and what it has cost so far."""
        return {
            **self.model.identity(),
            "classes": self.classes,
            "n": self.count,
            "seed": self.seed,
            "intensity": self.model.image.intensity,
            "batch_size": self.batch_size,
            "device": str(self.model.device),
            "versions": {"driftguide": driftguide.__version__, "torch": str(torch.__version__)},
            "network_calls": self.network_calls,
            "seconds": round(self.seconds, 3),
        }
