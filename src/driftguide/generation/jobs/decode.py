"""Sampling from a VAE, whose decoder turns noise into an image in one step."""

from collections.abc import Iterator, Sequence

import torch

from driftguide.diffusion.noise import Noise
from driftguide.diffusion.schedule import CLEAN
from driftguide.generation.jobs.job import Job, Result, Work
from driftguide.generation.jobs.sample import DEFAULT_COUNT
from driftguide.generation.plan import Frame, finished
from driftguide.generation.planning import SampleOrder
from driftguide.sampling.samplers import Step
from driftguide.support.devices import images_at_once
from driftguide.support.errors import InputError

_OPTIONS = {"n", "seed", "batch_size", "progress", "npz"}


class Decode(Job):
    order_type = SampleOrder
    usage = "sample"

    @classmethod
    def accepts(cls, order: SampleOrder, number: int) -> bool:
        return not order.backbone.diffuses

    def __init__(self, order: SampleOrder, number: int = 0) -> None:
        super().__init__(order)
        request = order.request
        self._backbone = backbone = order.backbone
        if idle := sorted(request.named - _OPTIONS - (set() if request.goals.is_given else {"classes"})):
            raise InputError(
                f"{backbone.name} is a VAE: it makes an image in one step, which cannot be guided or tuned. "
                f"Drop `{idle[0]}`, or use a DDPM."
            )
        self._seed = request.seed
        self.count = request.n or DEFAULT_COUNT
        fitting = images_at_once(backbone.activations, backbone.device, training=False)
        self.batch_size = request.batch_size or fitting
        self.manifest = {"classes": [], "trajectory": False}

    def batches(self, first: int, processes: int) -> Iterator[range]:
        stride = self.batch_size * processes
        return (range(start, min(start + stride, self.count)) for start in range(first, self.count, stride))

    def step_count(self, indices: Sequence[int]) -> int:
        return 1

    def run(self, indices: Sequence[int]) -> Work:
        backbone = self._backbone
        latents = Noise(self._seed, indices, backbone.shape, device=backbone.device).start()
        with torch.no_grad():
            images = finished(backbone.codec.decode(latents), backbone)
        yield Frame(latents, CLEAN, Step(images, CLEAN, images), network_calls=1)
        return list(map(Result, self.slots(indices), images))
