"""`sample`: load a model, and write its images."""

from typing import Unpack

from driftguide import options
from driftguide.commands.load import AnyModel, as_loaded
from driftguide.model import Model
from driftguide.results import Manifest
from driftguide.support.declarations import exactly, takes_options


@takes_options
def sample(
    model: AnyModel = "cifar10",
    out: options.Results = None,
    classes: options.Classes = None,
    n: options.Count = None,
    **asked: Unpack[options.Sample],
) -> Manifest:
    """As `Model.sample_to`, for a model that need not be loaded yet."""
    loaded = as_loaded(model, asked)
    if isinstance(loaded, Model):
        return loaded.sample_to(
            out, classes, n, **exactly(options.SamplingTo, asked, loaded.kind.noun, options.Loading)
        )
    own = exactly(options.Scenarios, asked, "recordings", options.Loading)
    return loaded.saved(out, lambda: loaded.sample(classes, n, **own))
