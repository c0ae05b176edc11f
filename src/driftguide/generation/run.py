"""A request carried out batch by batch, and what that has cost."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, pairwise, starmap
from typing import Any, ClassVar

import torch
from torch import Tensor

from driftguide.aims.classes import take_turns
from driftguide.backbones.codec import Codec
from driftguide.generation.plan import Frame, finished
from driftguide.generation.planning import Request
from driftguide.generation.samples import Samples, stacked
from driftguide.generation.writer import Batch
from driftguide.plots.trajectory import Trajectory
from driftguide.results import Json, Manifest
from driftguide.support.console import log, progress_bar
from driftguide.support.devices import images_at_once
from driftguide.support.errors import InputError, out_of_memory
from driftguide.support.version import __version__
from driftguide.support.world import World

_DEFAULT_COUNT = 16
# A CPU takes seconds over a batch this small, so a smaller one goes first, for something to see soon.
_SLOW_BATCH = 32
_QUICK_BATCH = 2
_SHORT_RUN = 8


class Run:
    """`identity` names the model in the manifest. `asked` holds the options of the call."""

    PICTURED: ClassVar[int] = Trajectory.IMAGES
    """How many of the first images `pictures` shows."""

    def __init__(self, request: Request, n: int | None, identity: Manifest, asked: Mapping[str, Any]) -> None:
        self.plan = request.plan
        self.classes = request.manifest["classes"]
        self.known_classes = request.known_classes
        self.repeatable = request.repeatable
        self.image = self.plan.backbone.codec.image
        self.peak = self.image.peak
        self.bands = request.bands
        self._turns = request.manifest.get("target_turns", {})
        cycle = max([1, len(self.classes), *map(len, self._turns.values())])
        self.count = n or cycle * math.ceil(_DEFAULT_COUNT / cycle)
        if self.count < cycle:
            log.warning(
                f"{self.count} images reach only {self.count} of the {cycle} "
                f"{'targets' if self._turns else 'classes'}."
            )
        self.batch_size, self._first_batch = self._batch_sizes(asked.get("batch_size"), request.max_batch)
        self.step_count = len(self.plan.timesteps) or 1
        self.network_calls = 0
        self._progress = asked.get("progress")
        self._seconds = 0.0
        self._resumed = False
        self._effective_sizes: list[float] = []
        titles = [name or str(index) for index, name in enumerate(self.classes_of(range(self.PICTURED)))]
        self._trajectory = (
            Trajectory(self.step_count, titles, self.image) if asked.get("trajectory") else None
        )
        self._request: Manifest = {
            **identity,
            **request.manifest,
            "n": self.count,
            "seed": self.plan.seed,
            "trajectory": self._trajectory is not None,
            "intensity": list(self.plan.backbone.codec.image.intensity),
            "batch_size": self.batch_size,
            "device": str(self.plan.backbone.device),
            "versions": {"driftguide": __version__, "torch": str(torch.__version__)},
        }
        if self.image.units:
            self._request["axes"] = self.image.units.axes.model_dump(mode="json")
        if self._turns:
            self._request["targets"] = self.targets_of(range(self.count))

    def collect(self, world: World) -> Samples:
        """All the images, in memory."""
        return self._as_samples(stacked([image for batch in self.batches(world) for image in batch.images]))

    def watch(self) -> Iterator[Samples]:
        """All the images in one batch: what each step predicts, and last the finished ones."""
        began = time.perf_counter()
        with out_of_memory(f"{self.count} images at once. Lower `n`"):
            for frame in self._reported(self.frames(range(self.count)), lambda: None):
                is_last = frame.step.level.index < 0
                self._seconds = time.perf_counter() - began
                yield self._as_samples(
                    finished(self.decode(frame.step.x if is_last else frame.step.x0), self.plan.backbone)
                )

    def batches(self, world: World, first: int = 0) -> Iterator[Batch]:
        """The images from `first` on. Processes share the work, and every one of them gets every batch."""
        with progress_bar("Sampling", self.count - first) as advance:
            for indices in self.spans(first, world.size):
                began = time.perf_counter()
                batch = self.batch(indices, world, partial(advance, len(indices) / self.step_count))
                self._seconds += time.perf_counter() - began
                yield batch

    def spans(self, first: int, processes: int) -> Iterator[range]:
        stride = self.batch_size * processes
        starts = range(self._first_batch * processes, self.count, stride)
        later = starts[max(0, (first - starts.start) // stride + 1) :]
        return starmap(range, pairwise(chain([first], later, [self.count])))

    def batch(self, indices: range, world: World, tick: Callable[[], None]) -> Batch:
        part = None
        if own := world.share(indices):
            with out_of_memory(f"{len(own)} images at once. Lower `batch_size`"):
                part = self.generate(own, tick).cpu(), self.network_calls
        parts, calls = zip(*filter(None, world.gather(part)), strict=True)
        self.network_calls = calls[0]
        return Batch(indices, finished(torch.cat(parts), self.plan.backbone), self.classes_of(indices))

    def generate(self, indices: range, tick: Callable[[], None]) -> Tensor:
        """Those images, decoded. `tick` is called after each step."""
        return self.walk(self.frames(indices), tick, self.plan.backbone.codec)

    def walk(self, frames: Iterator[Frame], tick: Callable[[], None], codec: Codec) -> Tensor:
        """Where the frames end, decoded."""
        last = None
        for frame in self._reported(frames, tick):
            last = frame.step
        if last is None or last.level.index >= 0:
            raise InputError("A sampler must yield a `Step` for every level, down to the last, clean data.")
        with torch.no_grad():
            return codec.decode(last.x)

    def frames(self, indices: range) -> Iterator[Frame]:
        sizes = []
        for number, frame in enumerate(self.plan.frames(indices)):
            if self._trajectory and indices.start < self.PICTURED:
                images = self.decode(frame.x), self.decode(frame.step.x0)
                self._trajectory.add(number, int(frame.level.index), indices, *images)
            if frame.step.effective_size is not None:
                sizes.append(frame.step.effective_size)
            yield frame
        if sizes:
            self._effective_sizes += torch.stack(sizes).amin(0).tolist()

    @torch.no_grad()
    def decode(self, x: Tensor) -> Tensor:
        return self.plan.backbone.codec.decode(x)

    def classes_of(self, indices: range) -> list[str | None]:
        return take_turns(self.classes or [None], indices)

    def targets_of(self, indices: range) -> list[Json]:
        turns = {name: take_turns(values, indices) for name, values in self._turns.items()}
        return [{name: values[row] for name, values in turns.items()} for row in range(len(indices))]

    def manifest(self) -> Manifest:
        manifest: Manifest = {**self._request, "network_calls": self.network_calls}
        if self._effective_sizes:
            manifest["effective_sample_size"] = round(
                sum(self._effective_sizes) / len(self._effective_sizes), 2
            )
        return {**manifest, "seconds": round(self._seconds, 3)}

    def pictures(self) -> Mapping[str, bytes]:
        """Files to write beside the grid, by name. A resumed run has written them already."""
        return self._trajectory.files() if self._trajectory and not self._resumed else {}

    def resume(self, earlier: Manifest) -> int:
        """Take over from a stopped run of the same request, and return the image to go on from.

        That is the first one if the pictures are not complete.
        """
        if earlier["count"] < self.PICTURED or (self._trajectory and not earlier.get("trajectory")):
            return 0
        self._resumed = True
        self._seconds = earlier["seconds"]
        if "effective_sample_size" in earlier:
            self._effective_sizes = [earlier["effective_sample_size"]] * earlier["count"]
        return earlier["count"]

    def _reported(self, frames: Iterator[Frame], tick: Callable[[], None]) -> Iterator[Frame]:
        for number, frame in enumerate(frames, 1):
            self.network_calls = frame.network_calls
            tick()
            if self._progress:
                self._progress(number, self.step_count)
            yield frame

    def _batch_sizes(self, asked: int | None, limit: int | None) -> tuple[int, int]:
        """The images in a batch, and in the first one."""
        device = self.plan.backbone.device
        # A gradient keeps the network's maps until the backward pass.
        activations = self.plan.backbone.activations * (2 if self.plan.differentiable else 1)
        fitting = images_at_once(activations, device, training=False, tiny=self.image.is_series)
        rows = asked or min(fitting, limit or fitting)
        size = max(1, rows // self.plan.sampler.rows_per_image)
        if not asked and device.type == "cuda" and size > len(self.classes) > 0:
            size -= size % len(self.classes)  # Equal batches can share their graphs.
        slow = not asked and device.type == "cpu" and rows <= _SLOW_BATCH and self.count > _SHORT_RUN
        return size, min(size, _QUICK_BATCH) if slow else size

    def in_units(self, images: Any) -> Any:
        """A batch, or a list of images of several sizes."""
        return (
            stacked([self.image.in_units(image[None])[0] for image in images]) if self.image.units else images
        )

    def _as_samples(self, images: Tensor) -> Samples:
        classes = self.classes_of(range(self.count))
        return Samples(
            self.in_units(images),
            classes,
            self.manifest(),
            self.pictures(),
            self.known_classes,
            self.peak,
            self.image,
            self.bands,
        )
