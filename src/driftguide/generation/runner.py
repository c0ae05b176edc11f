"""The runner, which carries out every job: its batches, its progress, its records and its resuming."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import torch

from driftguide.data.forms.form import Form
from driftguide.generation.jobs.job import Job, Result
from driftguide.generation.jobs.registry import jobs_for
from driftguide.generation.jobs.sample import Sample
from driftguide.generation.plan import Frame
from driftguide.generation.planning import Order
from driftguide.generation.progress import BatchProgress
from driftguide.generation.samples import Edits, Samples, stacked
from driftguide.generation.writer import Header
from driftguide.kinds.kind import Slot
from driftguide.results import Manifest
from driftguide.support import ticks
from driftguide.support.console import Advance, progress_bar
from driftguide.support.errors import DriftguideError, out_of_memory
from driftguide.support.version import __version__
from driftguide.support.world import World


class Run:
    """An order that has been checked, and is ready to be carried out. `identity` names its model."""

    def __init__(self, order: Order[Any], identity: Manifest | None = None) -> None:
        # Setting up may sample, as the first use of `like` does. That counts as a batch of its own.
        with ticks.listening(BatchProgress(1, order.request.progress).tick):
            self._jobs = jobs_for(order)
        self._order = order
        self._identity = identity
        distinct = list(dict.fromkeys(self._jobs))
        self.job = job = distinct[0]
        self._report = job.report()
        self._on_progress = order.request.progress
        self._network_calls = 0
        self._seconds = 0.0
        bands = (order.backbone.bands or {}) | ((order.classifier and order.classifier.bands) or {})
        self.header = Header(
            kind=job.kind,
            known_classes=job.known_classes,
            bands=bands,
            has_one_form=job.has_one_form,
            is_repeatable=job.is_repeatable,
            pictured=self._report.pictured,
            records_key=self._report.records_key,
        )
        self._request: Manifest = {
            **(identity or {}),
            **job.manifest,
            **job.kind.describe(),
            "n": job.count,
            "seed": order.request.seed,
            "batch_size": job.batch_size,
            "device": str(order.backbone.device),
            "versions": {"driftguide": __version__, "torch": str(torch.__version__)},
        }
        if others := [other.manifest for other in distinct[1:]]:
            self._request["other_jobs"] = [
                {key: value for key, value in other.items() if value != job.manifest.get(key)}
                for other in others
            ]

    def in_precision(self, precision: str | None) -> "Run":
        """The same run in that precision, if the user left the choice open."""
        order = self._order
        if order.request.precision != "auto" or precision in (None, self._request.get("precision")):
            return self
        return Run(replace(order, request=replace(order.request, precision=precision)), self._identity)

    def slots(self, indices: Sequence[int]) -> list[Slot]:
        return self.job.slots(indices)

    def batches(self, world: World, first: int = 0) -> Iterator[list[Result]]:
        """The results from `first` on. Processes share the work, and each of them gets every batch."""
        with progress_bar("Sampling", self.job.count - first) as advance:
            for indices in self.job.batches(first, world.size):
                began = time.perf_counter()
                results = list(map(self._report.add, self._shared_batch(indices, world, advance)))
                self._seconds += time.perf_counter() - began
                yield results
        self._report.finish()

    def collect(self, world: World) -> Samples:
        """All the results, in memory. Each process has timed its own precision, and the leader's holds."""
        run = self.in_precision(world.on_leader(lambda: self._request.get("precision")))
        return run._collect(world)

    def _collect(self, world: World) -> Samples:
        results = [result for batch in self.batches(world) for result in batch]
        slots = _without_files([result.slot for result in results])
        samples = self._as_samples(slots, [result.planes for result in results])
        maps = [result.map for result in results if result.map]
        if not maps:
            return samples
        originals = [one.slot.in_units(one.original) for one in results if one.original is not None]
        return Edits(
            **vars(samples), originals=stacked(originals), maps=stacked([one.values for one in maps])
        )

    def watch(self) -> Iterator[Samples]:
        """All samples in one batch: what each step predicts, and last the finished ones."""
        job = self.job
        if not isinstance(job, Sample):
            yield self.collect(World())
            return
        began = time.perf_counter()
        indices = range(job.count)
        progress = BatchProgress(job.step_count(indices), self._on_progress)
        with out_of_memory(f"{job.count} {job.kind.noun} at once. Lower `n`"):
            for frame in self._steps(job, indices, progress, []):
                self._seconds = time.perf_counter() - began
                yield self._as_samples(self.slots(indices), list(job.preview(frame)))

    def resume(self, earlier: Manifest, saved: Iterator[Result]) -> int:
        """Take over from a stopped run of the same request, and return the index to go on from."""
        self._seconds = earlier["seconds"]
        self._network_calls = earlier["network_calls"]
        return self._report.resume(earlier, saved)

    def summary(self) -> Manifest:
        """The manifest without the lists that grow with the run."""
        costs: Manifest = {"network_calls": self._network_calls, "seconds": round(self._seconds, 3)}
        return {**self._request, **self._report.figures(), **costs}

    def manifest(self) -> Manifest:
        manifest: Manifest = {**self.summary(), **self._report.listing()}
        if "target_turns" in manifest:
            manifest["targets"] = list(map(self.job.targets, range(self.job.count)))
        return manifest

    def pictures(self) -> Mapping[str, bytes]:
        return self._report.pictures()

    def _shared_batch(self, indices: range, world: World, advance: Advance) -> list[Result]:
        """One batch's results, from all processes. An error in one is raised in all, so that none hangs."""
        own = world.share(indices)
        outcome: list[Result] | DriftguideError
        try:
            with out_of_memory(f"{len(own)} {self.job.kind.noun} at once. Lower `batch_size`, or give less"):
                outcome = self._batch(own, lambda amount: advance(amount * world.size))
        except DriftguideError as error:
            if world.size == 1:
                raise
            outcome = error
        results: list[Result] = []
        for theirs, calls in world.gather((outcome, self._network_calls)):
            if isinstance(theirs, DriftguideError):
                raise theirs
            results += theirs
            self._network_calls = max(self._network_calls, calls)
        return results

    def _batch(self, indices: range, advance: Callable[[float], None]) -> list[Result]:
        """The results of those indices. Each job runs on the inputs that are its own."""
        each = self.job.count // len(self._jobs)
        by_job: dict[Job, list[int]] = {}
        for index in indices:
            by_job.setdefault(self._jobs[index // each], []).append(index)
        steps = sum(job.step_count(own) for job, own in by_job.items())
        progress = BatchProgress(steps, self._on_progress, lambda share: advance(share * len(indices)))
        results: list[Result] = []
        for job, own in by_job.items():
            deque(self._steps(job, own, progress, results), maxlen=0)
        progress.finish()
        return sorted(results, key=lambda result: result.slot.position)

    def _steps(
        self, job: Job, indices: Sequence[int], progress: BatchProgress, results: list[Result]
    ) -> Iterator[Frame]:
        """Each step of a job on one batch, counted and reported. Its results are then added to `results`."""
        work = job.run(indices)
        calls = 0
        for number in count():
            try:
                with ticks.listening(progress.tick):
                    frame = next(work)
            except StopIteration as end:
                results += end.value
                return
            calls += frame.network_calls
            self._network_calls = max(self._network_calls, calls)
            self._report.observe(number, indices, frame)
            progress.step()
            yield frame

    def _as_samples(self, slots: Sequence[Slot], planes: Sequence[torch.Tensor]) -> Samples:
        images = stacked(list(map(Slot.in_units, slots, planes)))
        return Samples(images, slots, self.manifest(), self.pictures(), self.header)


def _without_files(slots: Sequence[Slot]) -> list[Slot]:
    """Slots that hold their input files' content, so that they can be saved once those files are gone."""
    forms: dict[str, Form] = {}
    held = []
    for slot in slots:
        if destination := slot.destination:
            if destination.path not in forms:
                forms[destination.path] = destination.form.holding(destination.form.content())
            slot = slot._replace(destination=destination._replace(form=forms[destination.path]))
        held.append(slot)
    return held
