"""Denoising. A noisy image is itself an x_t, so this only walks down from there."""

import math
from collections.abc import Sequence

from driftguide.aims.aim import Measurement
from driftguide.generation.jobs.restore import Restore, RestoreOrder
from driftguide.generation.plan import Plan, Walk

_STEPS_TO_DRAW = 8


class Denoise(Restore):
    usage = "restore --denoise --noise 0.1"

    @classmethod
    def accepts(cls, order: RestoreOrder, number: int) -> bool:
        return order.request.denoise and order.backbone.codec.is_exact

    @classmethod
    def default_steps(cls, order: RestoreOrder) -> int:
        """One step gives the mean of all answers, which has the least error. More steps draw one of them."""
        return _STEPS_TO_DRAW if order.request.goals.is_given or order.request.each > 1 else 1

    def restore(self, plan: Plan, indices: Sequence[int], measurement: Measurement) -> Walk:
        noisy = measurement.measured
        channels = plan.backbone.shape[0]
        if noisy.shape[1] < channels:
            # A gray image's noise is the same in every channel, so a colour model gets the rest of it added.
            noise = plan.noise(indices).start()
            gain = math.sqrt(channels) * measurement.deviations.to(noisy)[:, None, None, None]
            noisy = noisy + gain * (noise - noise.mean(1, keepdim=True))
        return (yield from plan.descend(indices, plan.first_level.alpha.to(noisy.dtype) * noisy))
