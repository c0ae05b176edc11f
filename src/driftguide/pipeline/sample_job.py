"""One request for samples from a DDPM."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from driftguide.acceleration.cuda_graphs import MOST_LEVELS, Graphed
from driftguide.diffusion.noise import Noise
from driftguide.diffusion.prediction import Denoiser
from driftguide.diffusion.schedule import CLEAN
from driftguide.diffusion.spectrum import GaussianImages
from driftguide.pipeline.class_names import Classes
from driftguide.pipeline.job import Job, Progress
from driftguide.pipeline.steering import Steering
from driftguide.plots.trajectory import Trajectory
from driftguide.sampling.samplers import Step

if TYPE_CHECKING:
    from driftguide.pipeline.model import Model


class SampleJob(Job):
    """
    Args:
        trajectory: Also draw how the first images come out of noise.
        steering: See `Steering`.
    """

    model: "Model"

    def __init__(
        self,
        model: "Model",
        classes: Classes,
        n: int | None,
        *,
        seed: int = 0,
        batch_size: int | None = None,
        trajectory: bool | None = None,
        progress: Progress | None = None,
        **steering: Any,
    ) -> None:
        self.steering = Steering(model, classes, **steering)
        self.settings = self.steering.settings
        super().__init__(model, self.steering.classes, n, seed, batch_size, progress)
        self.batch_size = max(1, self.batch_size // self.settings.particles)
        if batch_size is None and model.device.type == "cuda" and self.batch_size > len(self.classes) > 0:
            self.batch_size -= self.batch_size % len(self.classes)  # Equal batches can share their graphs.
        self._latest: tuple[Sequence[str | None], Denoiser] | None = None
        self.levels = self.settings.levels(model.schedule)
        self.sketch_levels = self.settings.sketch_levels(model.schedule) if self.settings.sketch_steps else []
        self.visited = [*self.sketch_levels[:-1], *self.levels[:-1]]
        self.steering.check_interval([*self.visited, CLEAN])
        titles = [self.class_of(index) or str(index) for index in range(Trajectory.IMAGES)]
        self.trajectory = Trajectory(len(self.visited), titles) if trajectory else None
        self.least_effective_sizes: list[float] = []

    def steps(self, indices: range) -> Iterator[Step]:
        """The sampler's steps for those images. Of an image's particles, the first stands for it."""
        each, first = self.settings.particles, self.network_calls == 0
        rows = range(indices.start * each, indices.stop * each)
        noise = Noise(self.seed, rows, self.model.image.shape, device=self.model.device)
        (x, walk), sizes = self._walk([self.class_of(row // each) for row in rows], noise), []
        for number, step in enumerate(walk):
            if self.trajectory:
                self.trajectory.add(
                    number, int(self.visited[number].index), indices, x[::each], step.x0[::each]
                )
            sizes += [] if step.effective_size is None else [step.effective_size]
            # A replayed graph makes the first batch's calls again, without passing the counter.
            self.network_calls = self.steering.calls * each if first else self.network_calls
            x = step.x
            self.progress(number + 1, len(self.visited))
            yield step._replace(x=x[::each], x0=step.x0[::each])
        if sizes:
            self.least_effective_sizes += torch.stack(sizes).amin(0).tolist()

    def _walk(self, names: Sequence[str | None], noise: Noise) -> tuple[Tensor, Iterator[Step]]:
        """Where sampling starts, and its steps."""
        sampler, model, start = self.settings.build_sampler(), self.model, noise.start()
        if not (self.sketch_levels and model.spec.spectrum):
            return start, sampler(self._denoiser(names), start, self.levels, noise)
        gaussian = GaussianImages(model.spec.spectrum, model.image.shape, model.device)
        start = gaussian.draw(start, self.sketch_levels[0])

        def steps() -> Iterator[Step]:
            # Two runs, so that a multistep solver does not extrapolate across the change of denoiser.
            for step in sampler(
                self.steering.denoiser(names, gaussian.denoiser), start, self.sketch_levels, noise
            ):
                yield step
            skipped = self.settings.sketch_steps
            yield from sampler(self._denoiser(names), step.x, self.levels, lambda at: noise(skipped + at))

        return start, steps()

    def _denoiser(self, names: Sequence[str | None]) -> Denoiser:
        if self._latest is None or self._latest[0] != names:
            denoiser, model = self.steering.denoiser(names), self.model
            # Users' networks and guides may have effects on the host, which a replay would skip.
            ours = self.steering.network and not (self.steering.own_guides or model.clean_classifier)
            graphed = ours and model.device.type == "cuda" and len(self.levels) <= MOST_LEVELS
            if graphed and self.settings.particles == 1:
                denoiser = Graphed(denoiser, model.device)
            self._latest = names, denoiser
        return self._latest[1]

    def generate(self, indices: range, advance: Callable[[float], None]) -> Tensor:
        for step in self.steps(indices):
            advance(1 / len(self.visited))
            x = step.x
        return x

    def pictures(self) -> dict[str, bytes]:
        return self.trajectory.files() if self.trajectory else {}

    def manifest(self) -> dict[str, Any]:
        manifest = super().manifest() | self.steering.manifest()
        if self.least_effective_sizes:
            manifest["effective_sample_size"] = round(fmean(self.least_effective_sizes), 2)
        return manifest | {"timesteps": [int(level.index) for level in self.levels[:-1]]}
