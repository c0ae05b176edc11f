"""Enlarging with the least error: the denoiser and the measurement take turns, and no noise is added.

This is plug-and-play restoration (Zhang et al. 2021). Answers that invent detail are drawn by `Restore`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch.nn.functional as F

from driftguide.aims.aim import Measurement
from driftguide.diffusion.schedule import CLEAN, Level, broadcast
from driftguide.generation.damage import resampled
from driftguide.generation.jobs.restore import Restore, RestoreOrder
from driftguide.generation.plan import Plan, Stage, Walk
from driftguide.guidance.measurement import Operator
from driftguide.sampling.grids import make_grid

_STEPS = 6
# The first and the last σ/α, for each √factor.
_FIRST_NOISE = 0.25
_LAST_NOISE = 0.05
_OPTIONS_OF_DRAWS = {"steps", "sampler", "eta", "grid"}


class Enlarge(Restore):
    usage = "restore --upscale 2 --quality fast"

    def __init__(self, order: RestoreOrder, number: int = 0) -> None:
        self._factor = order.request.upscale or 1
        super().__init__(order, number)
        for name in ("eta", "grid"):
            del self.manifest["settings"][name]

    @classmethod
    def accepts(cls, order: RestoreOrder, number: int) -> bool:
        request = order.request
        is_steered = request.goals.is_given and request.choices.guidance > 0
        draws = is_steered or request.each > 1 or request.named & _OPTIONS_OF_DRAWS
        return bool(request.upscale) and order.backbone.codec.is_exact and not draws

    @classmethod
    def default_steps(cls, order: RestoreOrder) -> int:
        return _STEPS

    def operator(self, numbers: Sequence[int]) -> Operator:
        return partial(resampled, factor=self._factor)

    def restore(self, plan: Plan, indices: Sequence[int], measurement: Measurement) -> Walk:
        shape = plan.backbone.shape
        clean = F.interpolate(measurement.measured, shape[1:], mode="bicubic").expand(-1, *shape)
        agreeing = plan.with_aims(measurement)
        for level in plan.stages[0].levels[:-1]:
            step = replace(agreeing, stages=[Stage([level, CLEAN])])
            clean = yield from step.descend(indices, broadcast(level.alpha, clean) * clean)
        return clean

    def _levels(self, number: int) -> Sequence[Level]:
        root = math.sqrt(self._factor)
        span = self._timestep(_LAST_NOISE * root), self._timestep(_FIRST_NOISE * root)
        return make_grid(self._backbone.schedule, self.settings.steps, "log-snr", span)
