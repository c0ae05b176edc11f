"""Endless samples, as a data set for torch's `DataLoader`."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from driftguide.generation.jobs.job import Result, Work
from driftguide.generation.request import SampleRequest
from driftguide.generation.runner import Run


class SampleStream(IterableDataset[tuple[Tensor, int]]):
    """Yields an item as `Samples.images` holds it, and its index in `classes`, or −1 if it has no class."""

    def __init__(self, run: Callable[[SampleRequest], Run], request: SampleRequest) -> None:
        self._run = run
        self._request = request
        self._epoch = 0
        self.classes = list(run(request).job.known_classes)

    def __iter__(self) -> Iterator[tuple[Tensor, int]]:
        self._epoch += 1
        # A worker counts epochs only if it persists. Otherwise the loader gives it a new seed for each.
        worker = get_worker_info()
        entropy = [self._request.seed, self._epoch, worker.seed if worker else 0, int(os.getenv("RANK", "0"))]
        return self._samples(int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0]))

    def _samples(self, seed: int) -> Iterator[tuple[Tensor, int]]:
        job = self._run(replace(self._request, seed=seed)).job
        for start in count(0, job.batch_size):
            for result in _results(job.run(range(start, start + job.batch_size))):
                label = result.slot.label
                yield result.slot.in_units(result.planes), -1 if label is None else self.classes.index(label)


def _results(work: Work) -> list[Result]:
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value
