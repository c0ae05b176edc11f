"""`edit`: counterfactuals and inpainting, written as `sample` writes its images."""

from collections.abc import Sequence
from typing import Unpack

from driftguide import options
from driftguide.commands.load import AnyModel, as_model
from driftguide.generation.editing import EditRun
from driftguide.generation.originals import Pictures
from driftguide.generation.writer import write_run
from driftguide.results import Manifest
from driftguide.support.declarations import takes_options
from driftguide.support.world import World


@takes_options
def edit(
    images: Pictures | Sequence[Pictures],
    model: AnyModel = "cifar10",
    out: options.Results = None,
    classes: options.Classes = None,
    **asked: Unpack[options.Edit],
) -> Manifest:
    """As `Model.edit`, but write each result as it finishes. The same call finishes a stopped run."""
    model = as_model(model, asked)
    run = EditRun(model.backbone, model.guiding, images, classes, model.identity(), asked)
    return write_run(run, out, World(), npz=bool(asked.get("npz")))
