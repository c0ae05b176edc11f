"""A model's own samples, as training needs them."""

from driftguide.backbones.backbone import Backbone
from driftguide.generation.plan import Plan
from driftguide.generation.planning import SampleOrder, plan_unguided
from driftguide.generation.request import SampleRequest
from driftguide.generation.runner import Run
from driftguide.plots.grid import Grid, png_bytes
from driftguide.support.world import World

_PREVIEW_STEPS = 10


def preview_png(backbone: Backbone) -> bytes:
    """A grid of samples, always from the same noise, so that previews show the model's change alone."""
    request = SampleRequest()
    if backbone.diffuses:
        classes = backbone.classes[: Grid.ROWS]
        steps = min(_PREVIEW_STEPS, len(backbone.schedule))
        request = SampleRequest.of(classes=classes, n=3 * len(classes), steps=steps, precision="float32")
    return png_bytes(Run(SampleOrder(request, backbone, None)).collect(World()).grid())


def plan_own_samples(backbone: Backbone, seed: int) -> Plan:
    """A plan for samples that no classifier guides."""
    is_labelled = backbone.needs_labels or (backbone.classes and not backbone.codec.is_exact)
    return plan_unguided(backbone, labelled=bool(is_labelled), seed=seed)
