"""Restoration: clean images that agree with damaged ones."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from driftguide.aims.aim import Measurement
from driftguide.aims.classes import Conditioning
from driftguide.aims.classifiers import GuidingClassifier
from driftguide.backbones.backbone import Backbone
from driftguide.data.pixels import to_pil
from driftguide.diffusion.noise import Stream
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import Level
from driftguide.generation.measurements import Measurements, read_measurements
from driftguide.generation.originals import with_channels
from driftguide.generation.plan import Plan, Stage, finished
from driftguide.generation.planning import plan_guidance, with_stages
from driftguide.generation.real_images import RealImageRun, rms
from driftguide.generation.writer import Batch
from driftguide.guidance.measurement import conditioned
from driftguide.options import ClassNames
from driftguide.results import Manifest, Restoration
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.grids import make_grid
from driftguide.support.errors import InputError

_STEPS = 9
_DENOISING_STEPS = 8
# More steps invent more detail, and stray further from the truth.
_ENLARGING_STEPS = 4
_LOWEST_NOISE = 0.025
_DECODERS_ALPHA_BAR = 0.99


class RestoreRun(RealImageRun):
    """Starts where noise hides what the damage took, and makes every prediction agree with the input.

    A noisy image is itself an x_t, so denoising only walks down from there.
    """

    def __init__(
        self,
        backbone: Backbone,
        classifier: GuidingClassifier | None,
        images: Any,
        classes: ClassNames,
        identity: Manifest,
        asked: Mapping[str, Any],
    ) -> None:
        if backbone.codec.image.units:
            raise InputError(
                f"Restoration works on gray or colour images, and this model makes {backbone.codec.image}."
            )
        self._schedule = backbone.schedule
        self._codec = backbone.codec
        request, self._settings = plan_guidance(
            backbone, classifier, classes, asked, _defaults(backbone, classes, asked)
        )
        if request.plan.sampler.rows_per_image > 1:
            raise InputError("Restoration works with any sampler but smc. Drop `sampler`.")
        self._settings.levels(self._schedule)  # Refuses a number of steps that no grid has.
        self._measurements: Measurements = read_measurements(images, backbone.codec.image, asked)
        unlabelled = backbone.needs_labels and not request.manifest["classes"]
        aims = [*request.plan.aims, *([Conditioning([None])] if unlabelled else [])]
        plan = replace(request.plan, aims=aims, stages=[Stage(self._levels(0))], stream=Stream.EDITING)
        request = with_stages(request, plan)
        manifest: Manifest = {**request.manifest, **self._measurements.describe()}
        request = replace(
            request, manifest=manifest, repeatable=request.repeatable and "operator" not in asked
        )
        headings = ("input", "result") if self._measurements.are_images else ("result",)
        super().__init__(request, self._measurements.sizes, headings, identity, asked)
        self.peak = self._measurements.peak
        self._records: list[Restoration] = []

    def kind(self, number: int) -> Hashable:
        return self.sizes[number], self._measurements.channels(number), self._top(number)

    def results(self, indices: range, tick: Callable[[], None]) -> Batch:
        measurements = self._measurements
        numbers = [index // self.each for index in indices]
        plan = replace(self.plan_for(indices), stages=[Stage(self._levels(numbers[0]))])
        device = plan.backbone.device
        measured = torch.stack(list(map(measurements.measured, numbers))).to(device)
        deviations = torch.tensor([measurements.deviations[number] for number in numbers])
        channels = measurements.channels(numbers[0])

        def operator(images: Tensor) -> Tensor:
            return measurements.operator(with_channels(images, channels))

        codec = plan.backbone.codec
        if measurements.only_noisy and codec.is_exact:
            start = _as_noisy_state(plan, indices, measured, deviations)
        else:
            level = plan.stages[0].levels[0]
            gray = torch.zeros(len(indices), *codec.image.shape, device=device)
            guess = conditioned(gray, Level.of(0.0), operator, measured, deviations).clamp(-1, 1)
            start = diffuse(codec.encode(guess), level, plan.noise(indices).start())
            del gray, guess
            plan = replace(plan, aims=[*plan.aims, Measurement(operator, measured, deviations)])
        clean = self.walk(plan.frames(indices, start), tick, codec)
        if not codec.is_exact:
            # The decoder has the last word in the walk, and misses the measurement by its own error.
            clean = conditioned(clean, Level.of(_DECODERS_ALPHA_BAR), operator, measured, deviations)
        images = with_channels(finished(clean, plan.backbone), channels)
        with torch.no_grad():
            errors = measurements.operator(images.to(device)) - measured
        for row, (index, name) in enumerate(zip(indices, self.classes_of(indices), strict=True)):
            record: Restoration = {
                "index": index,
                "source": measurements.names[numbers[row]],
                "class": name,
                "noise": round(float(deviations[row]) / 2, 5),
                "measurement_error": rms(errors[row]),
            }
            self._records.append(record)
            if index < self.PICTURED:
                shown = [measured[row], images[row]] if measurements.are_images else [images[row]]
                self.sheet.add(record["source"], name or "", list(map(to_pil, shown)))
        return Batch(indices, images, self.classes_of(indices))

    def manifest(self) -> Manifest:
        manifest: Manifest = {**super().manifest(), "restorations": list(self._records)}
        if self._records:
            manifest["measurement_error"] = fmean(record["measurement_error"] for record in self._records)
        return manifest

    def resume(self, earlier: Manifest) -> int:
        first = super().resume(earlier)
        self._records = earlier["restorations"][:first]
        return first

    def _top(self, number: int) -> int:
        return self._timestep(self._measurements.hiding_noise(number) * self._codec.unit)

    def _timestep(self, noise: float) -> int:
        """That at which σ/α is `noise`."""
        return int(self._schedule.nearest(torch.tensor(-2 * math.log(max(noise, 1e-9)))))

    def _levels(self, number: int) -> Sequence[Level]:
        top = min(self._top(number), self._settings.span[1])
        lowest = min(self._timestep(_LOWEST_NOISE), top // 4)
        steps = min(self._settings.steps, top - lowest + 1)
        return make_grid(self._schedule, steps, self._settings.grid, (lowest, top))


def _defaults(backbone: Backbone, classes: ClassNames, asked: Mapping[str, Any]) -> Defaults:
    steps = _ENLARGING_STEPS if "upscale" in asked else _STEPS
    if asked.get("denoise") and backbone.codec.is_exact:
        # One step gives the mean of all answers, which has the least error. More steps draw one of them.
        steered = classes or asked.keys() & {"like", "targets", "blend", "avoid", "guide", "aims"}
        steps = _DENOISING_STEPS if steered or asked.get("n", 1) > 1 else 1
    values = {"sampler": "ddim", "directions": 0.0, "steps": steps, "interval": None}
    # First-order steps with fresh noise stay closer to the truth than a second-order solver's.
    return Defaults("a restoration", values, {"ddim": {"eta": 1.0}}, ignores_qualities=True)


def _as_noisy_state(plan: Plan, indices: range, noisy: Tensor, deviations: Tensor) -> Tensor:
    """A gray image's noise is the same in every channel, so a colour model gets the rest of it added."""
    channels = plan.backbone.shape[0]
    if noisy.shape[1] < channels:
        noise = plan.noise(indices).start()
        gain = math.sqrt(channels) * deviations.to(noisy)[:, None, None, None]
        noisy = noisy + gain * (noise - noise.mean(1, keepdim=True))
    return plan.stages[0].levels[0].alpha.to(noisy.dtype) * noisy
