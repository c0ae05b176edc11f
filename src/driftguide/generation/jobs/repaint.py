"""Editing from fresh noise (Meng et al. 2022): variations, inpainting and the filling of gaps."""

from collections.abc import Sequence

from driftguide.diffusion.process import diffuse
from driftguide.generation.jobs.editing import EditBatch, EditJob, EditOrder, EditWalk
from driftguide.generation.jobs.invert import edit_defaults
from driftguide.sampling.defaults import Defaults


class Repaint(EditJob):
    usage = "edit --method noise"
    method = "noise"

    @classmethod
    def accepts(cls, order: EditOrder, number: int) -> bool:
        if order.request.method:
            return order.request.method == cls.method
        return order.is_masked(number) or order.request.each > 1 or order.locates

    @classmethod
    def defaults(cls, order: EditOrder) -> Defaults:
        return edit_defaults(order, "dpmpp-sde")

    @classmethod
    def can_keep(cls, order: EditOrder) -> bool:
        # In a table with gaps, the complete rows may go to another job.
        return bool(order.originals.gapped)

    def step_count(self, indices: Sequence[int]) -> int:
        return super().step_count(indices) * self.descents

    def edit(self, batch: EditBatch) -> EditWalk:
        plan = batch.plan
        known = plan.backbone.codec.encode(batch.images)
        start = diffuse(known, plan.first_level, plan.noise(batch.indices).start())
        return (yield from self.descend(batch, known, start))
