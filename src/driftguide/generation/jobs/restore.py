"""Restoration: clean images that agree with damaged ones, or with any other measurements."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import cast

import torch
from PIL import Image
from torch import Tensor

from driftguide.aims.aim import Measurement
from driftguide.aims.conditions import Conditioning
from driftguide.backbones.codec import Enlarging
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import Level
from driftguide.generation.jobs.job import Report, Result, Work
from driftguide.generation.jobs.real_images import RealDataJob, RealDataReport, rms
from driftguide.generation.measurements import Measurements, read_measurements
from driftguide.generation.originals import with_channels
from driftguide.generation.plan import Plan, Stage, Walk, finished
from driftguide.generation.planning import Draft, Order
from driftguide.generation.request import RestoreRequest
from driftguide.guidance.measurement import ITERATIONS, Operator
from driftguide.kinds.registry import kind_of
from driftguide.results import Json, Manifest, Restoration
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.grids import make_grid
from driftguide.sampling.settings import Settings
from driftguide.support.errors import InputError

_STEPS = 9
# More steps invent more detail, and stray further from the truth.
_ENLARGING_STEPS = 4
_LOWEST_NOISE = 0.025
_DECODERS_ALPHA_BAR = 0.99
_ITERATIONS_FOR_LATENTS = 300


@dataclass(frozen=True)
class RestoreOrder(Order[RestoreRequest]):
    request_type = RestoreRequest

    @cached_property
    def measurements(self) -> Measurements:
        return read_measurements(self.request, kind_of(self.backbone.codec.image))


class Restore(RealDataJob):
    """Starts where noise hides what the damage took, and makes every prediction agree with the input."""

    order_type = RestoreOrder
    usage = "restore --deblur 1"

    def __init__(self, order: RestoreOrder, number: int = 0) -> None:
        backbone = order.backbone
        kind_of(backbone.codec.image).require_pictures("Restoration")
        if isinstance(backbone.codec, Enlarging):
            raise InputError(
                f"{backbone.name} invents its fine detail with a decoder, so it cannot restore an "
                "image's own. Drop `model`, or give one that was trained with `crop`."
            )
        # First-order steps with fresh noise stay closer to the truth than a second-order solver's.
        common = Settings(steps=self.default_steps(order), interval=None)
        defaults = Defaults("a restoration", common, {"ddim": Settings(eta=1)}, "ddim", suits_presets=False)
        draft = Draft.of(order, defaults)
        draft.settings.levels(backbone.schedule)  # Refuses a number of steps that no grid has.
        self.settings = draft.settings
        self.measurements = measurements = order.measurements
        self._backbone = backbone
        plan = replace(draft.plan, stages=[Stage(self._levels(0))])
        if backbone.needs_labels and not order.steering.classes:
            plan = plan.with_aims(Conditioning([None]))
        super().__init__(
            order, draft, plan, measurements.shapes, measurements.forms, measurements.destinations
        )
        self.manifest.update(measurements.describe())
        self.is_repeatable = self.is_repeatable and order.request.operator is None

    @classmethod
    def default_steps(cls, order: RestoreOrder) -> int:
        return _ENLARGING_STEPS if order.request.upscale else _STEPS

    def batch_key(self, number: int) -> Hashable:
        return self.shapes[number], self._top(number)

    def step_count(self, indices: Sequence[int]) -> int:
        return len(self._levels(indices[0] // self.each)) - 1

    def run(self, indices: Sequence[int]) -> Work:
        measurements = self.measurements
        numbers = [index // self.each for index in indices]
        plan = replace(self.plan_for(indices), stages=[Stage(self._levels(numbers[0]))])
        channels = self.shapes[numbers[0]][0]
        operator = self.operator(numbers)
        measurement = Measurement(
            lambda images: operator(with_channels(images, channels)),
            torch.stack(list(map(measurements.measured, numbers))).to(plan.backbone.device),
            torch.tensor([measurements.deviations[number] for number in numbers]),
        )
        clean = yield from self.restore(plan, indices, measurement)
        images = with_channels(finished(clean, plan.backbone), channels)
        with torch.no_grad():
            errors = operator(images.to(plan.backbone.device)) - measurement.measured
        slots = self.slots(indices)
        records: list[Json] = [
            {
                "index": slot.position,
                "source": measurements.names[number],
                "class": slot.label,
                "noise": round(measurements.deviations[number] / 2, 5),
                "measurement_error": rms(error),
            }
            for slot, number, error in zip(slots, numbers, errors, strict=True)
        ]
        return list(map(Result, slots, map(measurements.completed, numbers, images), records))

    def operator(self, numbers: Sequence[int]) -> Operator:
        return self.measurements.operator(numbers)

    def restore(self, plan: Plan, indices: Sequence[int], measurement: Measurement) -> Walk:
        """Walk one batch down to its clean images."""
        codec = plan.backbone.codec
        start = diffuse(
            codec.encode(_first_guess(plan, measurement)), plan.first_level, plan.noise(indices).start()
        )
        clean = yield from plan.with_aims(measurement).descend(indices, start)
        # Decoding breaks the agreement with the measurement, so project again.
        return clean if codec.is_exact else measurement.project(clean, Level.of(_DECODERS_ALPHA_BAR))

    def report(self) -> Report:
        return _RestoreReport(self)

    def _top(self, number: int) -> int:
        return self._timestep(self.measurements.hiding_noise(number) * self._backbone.codec.unit)

    def _timestep(self, noise: float) -> int:
        """The timestep at which σ/α is `noise`."""
        return int(self._backbone.schedule.nearest(torch.tensor(-2 * math.log(max(noise, 1e-9)))))

    def _levels(self, number: int) -> Sequence[Level]:
        top = min(self._top(number), self.settings.span[1])
        lowest = min(self._timestep(_LOWEST_NOISE), top // 4)
        steps = min(self.settings.steps, top - lowest + 1)
        return make_grid(self._backbone.schedule, steps, self.settings.grid, (lowest, top))


def _first_guess(plan: Plan, measurement: Measurement) -> Tensor:
    """The images that are most likely from their measurements alone, under the spectrum of photographs."""
    shape = len(measurement.measured), *plan.backbone.codec.image.shape
    gray = torch.zeros(shape, device=plan.backbone.device)
    # On latents, later steps do not mend the colours of a guess that has not converged.
    iterations = ITERATIONS if plan.backbone.codec.is_exact else _ITERATIONS_FOR_LATENTS
    return measurement.project(gray, Level.of(0.0), iterations).clamp(-1, 1)


class _RestoreReport(RealDataReport):
    records_key = "restorations"

    def __init__(self, job: Restore) -> None:
        super().__init__(("input", "result") if job.measurements.sources else ("result",))
        self._job = job

    def row(self, result: Result) -> tuple[str, list[Image.Image]]:
        job = self._job
        shown = [result.planes]
        if job.measurements.sources:
            shown.insert(0, job.measurements.measured(result.slot.position // job.each))
        return result.slot.label or "", list(map(job.kind.picture, shown))

    def listing(self) -> Manifest:
        listed: Manifest = {"restorations": cast(list[Restoration], list(self.records))}
        if sources := self._job.measurements.sources:
            listed["images"] = list(sources)
        if self.records:
            listed["measurement_error"] = fmean(record["measurement_error"] for record in self.records)
        return listed
