"""One request for samples from a DDPM."""

from collections.abc import Callable, Iterator
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from driftguide.diffusion.noise import Noise
from driftguide.pipeline.class_names import Classes
from driftguide.pipeline.job import Job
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
        **steering: Any,
    ) -> None:
        self.steering = Steering(model, classes, **steering)
        self.settings = self.steering.settings
        super().__init__(model, self.steering.classes, n, seed, batch_size)
        self.batch_size = max(1, self.batch_size // self.settings.particles)
        self.levels = self.settings.levels(model.schedule)
        self.steering.check_interval(self.levels)
        titles = [self.class_of(index) or str(index) for index in range(Trajectory.IMAGES)]
        self.trajectory = Trajectory(self.settings.steps, titles) if trajectory else None
        self.least_effective_sizes: list[float] = []

    def steps(self, indices: range) -> Iterator[Step]:
        """The sampler's steps for those images. Of an image's particles, the first stands for it."""
        each, self.steering.calls = self.settings.particles, 0
        rows = range(indices.start * each, indices.stop * each)
        denoiser = self.steering.denoiser([self.class_of(row // each) for row in rows])
        noise, sizes = Noise(self.seed, rows, self.model.image.shape), []
        x = noise.start().to(self.model.device)
        for number, step in enumerate(self.settings.build_sampler()(denoiser, x, self.levels, noise)):
            if self.trajectory:
                self.trajectory.add(
                    number, int(self.levels[number].index), indices, x[::each], step.x0[::each]
                )
            sizes += [] if step.effective_size is None else [step.effective_size]
            x, self.network_calls = step.x, self.steering.calls * each
            yield step._replace(x=x[::each], x0=step.x0[::each])
        if sizes:
            self.least_effective_sizes += torch.stack(sizes).amin(0).tolist()

    def generate(self, indices: range, advance: Callable[[float], None]) -> Tensor:
        for step in self.steps(indices):
            advance(1 / self.settings.steps)
            x = step.x
        return x

    def pictures(self) -> dict[str, bytes]:
        return self.trajectory.files() if self.trajectory else {}

    def manifest(self) -> dict[str, Any]:
        manifest = super().manifest() | self.steering.manifest()
        if self.least_effective_sizes:
            manifest["effective_sample_size"] = round(fmean(self.least_effective_sizes), 2)
        return manifest | {"timesteps": [int(level.index) for level in self.levels[:-1]]}
