"""The base of the jobs that carry out a plan."""

from collections.abc import Sequence

from driftguide.generation.jobs.job import Job
from driftguide.generation.plan import Plan
from driftguide.generation.planning import Draft, Order
from driftguide.generation.request import Request
from driftguide.support.devices import images_at_once


class PlannedJob(Job):
    def __init__(self, order: Order[Request], draft: Draft, plan: Plan) -> None:
        """`plan` is the draft's plan, completed with its stages."""
        super().__init__(order)
        self.plan = plan
        self.settings = draft.settings
        self.manifest = draft.manifest(plan)
        self.known_classes = draft.steering.known_classes
        self.is_repeatable = draft.is_repeatable
        self.batch_size = self._batch_size(order)

    def step_count(self, indices: Sequence[int]) -> int:
        return len(self.plan.timesteps)

    def _batch_size(self, order: Order[Request]) -> int:
        rows_per_image = self.plan.sampler.rows_per_image
        if order.request.batch_size:
            return max(1, order.request.batch_size // rows_per_image)
        device = order.backbone.device
        # A gradient keeps the network's maps until the backward pass.
        activations = order.backbone.activations * (2 if self.plan.differentiable else 1)
        rows = images_at_once(activations, device, training=False, tiny=self.kind.is_tiny)
        if order.classifier and order.classifier.max_batch:
            rows = min(rows, order.classifier.max_batch)
        size = max(1, rows // rows_per_image)
        classes = len(self.manifest["classes"])
        # Batches with the same classes in the same rows can share their CUDA graphs.
        return size - size % classes if device.type == "cuda" and size > classes > 0 else size
