"""Editing by inversion: up to the noise that leads to the input, and back down under guidance."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from driftguide.aims.aim import Restraint
from driftguide.diffusion.schedule import broadcast
from driftguide.generation.jobs.editing import EditBatch, EditJob, EditOrder, EditWalk
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.editing import RoundTrip
from driftguide.sampling.registry import as_sampler
from driftguide.sampling.settings import Settings
from driftguide.support.errors import InputError

_STEPS = 20


def edit_defaults(order: EditOrder, sampler: str) -> Defaults:
    """The settings of an edit whose default sampler is `sampler`."""
    # A classifier of the noisy pixels has a smooth gradient, which needs fewer steps than any other guide's.
    is_smooth = order.classifier is not None and order.classifier.defaults.suits_presets
    by_sampler = {
        "dpmpp": Settings(steps=_STEPS // 2 if is_smooth else _STEPS, scale=60, cap=0.6),
        "dpmpp-sde": Settings(steps=_STEPS),
    }
    return Defaults("an edit", by_sampler=by_sampler, sampler=sampler, suits_presets=False)


class Invert(EditJob):
    usage = "edit --method invert"
    method = "invert"

    def __init__(self, order: EditOrder, number: int) -> None:
        super().__init__(order, number)
        if not (self.steers or self.is_masked):
            raise InputError(
                "There is nothing to change. Give `classes` to turn into, a `mask` to paint, or `n` or "
                "`method` noise for variations."
            )
        if self.settings.sampler != "dpmpp":
            raise InputError("Inversion needs dpmpp. Drop `sampler`, or give `method` noise.")

    @classmethod
    def defaults(cls, order: EditOrder) -> Defaults:
        return edit_defaults(order, "dpmpp")

    def step_count(self, indices: Sequence[int]) -> int:
        return super().step_count(indices) * (1 + self.descents)

    def edit(self, batch: EditBatch) -> EditWalk:
        trip = RoundTrip(shares_top=batch.masks is None and batch.plan.only_adds_gradients)
        known = batch.plan.backbone.codec.encode(batch.images)
        up = replace(batch.plan, aims=self.unchanged_aims, cfg_scale=1.0, sampler=as_sampler(trip.up))
        start = yield from up.walk(batch.indices, known)
        down = replace(batch.plan, sampler=as_sampler(trip.down))
        need = self._need(batch)
        restraints = [] if need is None else [Restraint(broadcast(need, known))]
        return (yield from self.descend(batch._replace(plan=down), known, start, *restraints))

    def _need(self, batch: EditBatch) -> Tensor | None:
        """The share of full guidance that each input gets, if the classifier can judge all the aims."""
        if not (self.keeps and self.order.steering.is_judged):
            return None
        return torch.stack([verdict.need for verdict in batch.verdicts]).amax(0)
