"""`sample`: load a model, and write its images."""

from typing import Unpack

from driftguide import options
from driftguide.commands.load import AnyModel, as_model
from driftguide.results import Manifest
from driftguide.support.declarations import only, takes_options


@takes_options
def sample(
    model: AnyModel = "cifar10",
    out: options.Results = None,
    classes: options.Classes = None,
    n: options.Count = None,
    **asked: Unpack[options.Sample],
) -> Manifest:
    """As `Model.sample_to`, for a model that need not be loaded yet."""
    return as_model(model, asked).sample_to(out, classes, n, **only(options.SamplingTo, asked))
