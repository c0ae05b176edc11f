"""Sampling: from noise to new items."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise, starmap

import torch
from torch import Tensor

from driftguide.generation.jobs.job import Report, Result, Work
from driftguide.generation.jobs.planned import PlannedJob
from driftguide.generation.plan import Frame, finished
from driftguide.generation.planning import Draft, SampleOrder
from driftguide.plots.trajectory import Trajectory
from driftguide.results import Manifest
from driftguide.support.console import log
from driftguide.support.errors import InputError

DEFAULT_COUNT = 16
# A CPU takes seconds over a batch this small, so a smaller one goes first, for something to see soon.
_SLOW_BATCH = 32
_QUICK_BATCH = 2
_SHORT_RUN = 8


class Sample(PlannedJob):
    order_type = SampleOrder
    usage = "sample"

    def __init__(self, order: SampleOrder, number: int = 0) -> None:
        request = order.request
        if request.reading and request.goals.like is None:
            raise InputError(f"`{next(iter(request.reading))}` is for reading the data of `like`. Drop it.")
        draft = Draft.of(order)
        super().__init__(order, draft, draft.from_noise())
        self.count = self._count(request.n)
        self.manifest["trajectory"] = request.trajectory
        rows = self.batch_size * self.plan.sampler.rows_per_image
        is_slow = order.backbone.device.type == "cpu" and rows <= _SLOW_BATCH and self.count > _SHORT_RUN
        starts_small = is_slow and not request.batch_size
        self._first_batch = min(self.batch_size, _QUICK_BATCH) if starts_small else self.batch_size

    def _count(self, asked: int | None) -> int:
        """The number of samples. By default, every class and target gets as many turns as the others."""
        turns = self.manifest.get("target_turns", {})
        cycle = max([1, len(self.manifest["classes"]), *map(len, turns.values())])
        if asked and asked < cycle:
            goals = "targets" if turns else "classes"
            log.warning(f"{asked} {self.kind.noun} reach only {asked} of the {cycle} {goals}.")
        return asked or cycle * math.ceil(DEFAULT_COUNT / cycle)

    def batches(self, first: int, processes: int) -> Iterator[range]:
        """A resumed run has the batches of an unbroken one, so that it also rounds alike."""
        stride = self.batch_size * processes
        starts = range(self._first_batch * processes, self.count, stride)
        later = starts[max(0, (first - starts.start) // stride + 1) :]
        return starmap(range, pairwise(chain([first], later, [self.count])))

    def run(self, indices: Sequence[int]) -> Work:
        samples = yield from self.plan.descend(indices)
        return list(map(Result, self.slots(indices), finished(samples, self.plan.backbone)))

    def preview(self, frame: Frame) -> Tensor:
        """The samples that a step is heading for, or after the last step the samples themselves."""
        step = frame.step
        return finished(self.decode(step.x if step.level.index < 0 else step.x0), self.plan.backbone)

    @torch.no_grad()
    def decode(self, x: Tensor) -> Tensor:
        return self.plan.backbone.codec.decode(x)

    def report(self) -> Report:
        return _SampleReport(self)


class _SampleReport(Report):
    """Draws the first samples' trajectory, and keeps the particle sampler's effective sample sizes."""

    pictured = Trajectory.IMAGES

    def __init__(self, job: Sample) -> None:
        self._job = job
        self._trajectory = None
        if job.manifest["trajectory"]:
            titles = [slot.label or str(slot.position) for slot in job.slots(range(self.pictured))]
            self._trajectory = Trajectory(len(job.plan.timesteps), titles, job.kind.picture)
        self._lowest_sizes: Tensor | None = None
        self._size_total = 0.0
        self._size_count = 0

    def observe(self, number: int, indices: Sequence[int], frame: Frame) -> None:
        if self._trajectory and indices[0] < self.pictured:
            noisy, predicted = map(self._job.decode, (frame.x, frame.step.x0))
            self._trajectory.add(number, int(frame.level.index), indices, noisy, predicted)
        sizes = frame.step.effective_size
        if sizes is None:
            return
        self._lowest_sizes = sizes if self._lowest_sizes is None else sizes.minimum(self._lowest_sizes)
        if frame.step.level.index < 0:
            self._size_total += float(self._lowest_sizes.sum())
            self._size_count += len(sizes)
            self._lowest_sizes = None

    def resume(self, earlier: Manifest, saved: Iterator[Result]) -> int:
        count = super().resume(earlier, saved)
        # A trajectory is not stored, so one that is not drawn yet needs its samples made again.
        if self._trajectory and not (count >= self.pictured and earlier.get("trajectory")):
            return 0
        self._trajectory = None
        if "effective_sample_size" in earlier:
            self._size_total = earlier["effective_sample_size"] * count
            self._size_count = count
        return count

    def figures(self) -> Manifest:
        if not self._size_count:
            return {}
        return {"effective_sample_size": round(self._size_total / self._size_count, 2)}

    def pictures(self) -> Mapping[str, bytes]:
        return self._trajectory.files() if self._trajectory else {}
