"""A model's own samples, as training needs them."""

from driftguide.backbones.backbone import Backbone
from driftguide.generation.plan import Plan
from driftguide.generation.planning import plan_sampling
from driftguide.generation.run import Run
from driftguide.plots.grid import Grid, png_bytes
from driftguide.support.world import World

_PREVIEW_STEPS = 10


def preview_png(backbone: Backbone) -> bytes:
    """A grid of samples, always from the same noise, so that previews show the model's change alone."""
    classes = backbone.classes[: Grid.ROWS]
    steps = (
        {"steps": min(_PREVIEW_STEPS, len(backbone.schedule)), "precision": "float32"}
        if backbone.diffuses
        else {}
    )
    request = plan_sampling(backbone, None, classes, {"seed": 0, **steps})
    return png_bytes(Run(request, 3 * len(classes), {}, {}).collect(World()).grid())


def plan_own_samples(backbone: Backbone, seed: int) -> Plan:
    """A plan for samples that no classifier guides."""
    labelled = backbone.needs_labels or (backbone.classes and not backbone.codec.is_exact)
    return plan_sampling(backbone, None, "all" if labelled else None, {"seed": seed}).plan
