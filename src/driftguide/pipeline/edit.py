"""`edit`: counterfactuals and inpainting, written as `sample` writes its images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from driftguide.pipeline.class_names import Classes
from driftguide.pipeline.edit_inputs import Pictures
from driftguide.pipeline.edit_job import EditJob
from driftguide.pipeline.loading import AnyModel, as_diffusion_model
from driftguide.pipeline.samples import write_run
from driftguide.support.world import World


def edit(
    images: Pictures | Sequence[Pictures],
    model: AnyModel = "cifar10",
    out: str | os.PathLike[str] | None = None,
    classes: Classes = None,
    *,
    device: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """As `Model.edit`, but write each result as it finishes, and return the manifest."""
    job = EditJob(as_diffusion_model(model, device), images, classes, **options)
    return write_run(None if out is None else Path(out).expanduser(), job.batches(World()), job, World())
