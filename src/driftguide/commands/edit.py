"""`edit`: counterfactuals and inpainting, written as `sample` writes its images."""

from collections.abc import Sequence
from typing import Unpack

from driftguide import options
from driftguide.commands.load import AnyModel, as_loaded
from driftguide.generation.request import EditRequest
from driftguide.generation.writer import write_run
from driftguide.kinds.kind import Input, as_list
from driftguide.model import Model
from driftguide.results import Manifest
from driftguide.support.declarations import exactly, takes_options
from driftguide.support.errors import InputError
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
    loaded = as_loaded(model, asked)
    if isinstance(loaded, Model):
        editing = exactly(options.Editing, asked, loaded.kind.noun, options.Loading, options.Writing)
        run = loaded.run(EditRequest.of(images=images, classes=classes, **editing))
        return write_run(run, out, World(), npz=bool(asked.get("npz")))
    filling = exactly(options.Filling, {"classes": classes, **asked}, "filling gaps", options.Loading)
    tables = as_list(images)
    if len(tables) != 1:
        raise InputError(
            "A model of recordings fills one table at a time. Give one, or join them with a column of ids."
        )
    return loaded.saved(out, lambda: loaded.edit(tables[0], **filling))
