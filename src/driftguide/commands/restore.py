"""`restore`: denoise, deblur or enlarge, written as `sample` writes its images."""

from collections.abc import Sequence
from typing import Unpack

from driftguide import options
from driftguide.commands.load import AnyModel, as_model
from driftguide.generation.request import RestoreRequest
from driftguide.generation.writer import write_run
from driftguide.kinds.kind import Input
from driftguide.results import Manifest
from driftguide.support.declarations import takes_options
from driftguide.support.world import World


@takes_options
def restore(
    images: Input | Sequence[Input],
    model: "AnyModel | None" = None,
    out: options.Results = None,
    classes: options.Classes = None,
    **asked: Unpack[options.Restore],
) -> Manifest:
    """As `Model.restore`, but write each result as it finishes. The same call finishes a stopped run.

    The default model is `photo`, or `cifar10` if there is something to steer towards.
    """
    request = RestoreRequest.of(images=images, classes=classes, **asked)
    if model is None:
        model = "cifar10" if request.goals.is_given or "classifier" in request.named else "photo"
    run = as_model(model, asked).run(request)
    return write_run(run, out, World(), npz=bool(asked.get("npz")))
