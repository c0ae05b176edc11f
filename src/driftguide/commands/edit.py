"""`edit`: counterfactuals and inpainting, written as `sample` writes its images."""

from collections.abc import Sequence
from typing import Unpack

from driftguide import options
from driftguide.commands.load import AnyModel, as_model
from driftguide.generation.request import EditRequest
from driftguide.generation.writer import write_run
from driftguide.kinds.kind import Input
from driftguide.results import Manifest
from driftguide.support.declarations import takes_options
from driftguide.support.world import World


@takes_options
def edit(
    images: Input | Sequence[Input],
    model: AnyModel = "cifar10",
    out: options.Results = None,
    classes: options.Classes = None,
    **asked: Unpack[options.Edit],
) -> Manifest:
    """As `Model.edit`, but write each result as it finishes. The same call finishes a stopped run."""
    run = as_model(model, asked).run(EditRequest.of(images=images, classes=classes, **asked))
    return write_run(run, out, World(), npz=bool(asked.get("npz")))
