"""`forecast`: continue a recording, and write its median, its band and its samples."""

from typing import TYPE_CHECKING, Unpack

from driftguide import options
from driftguide.commands.load import AnyModel, as_loaded
from driftguide.model import Model
from driftguide.results import Manifest
from driftguide.support.declarations import only, takes_options
from driftguide.support.errors import InputError

if TYPE_CHECKING:
    from driftguide.data.recordings.sheet_files import Tabular


@takes_options
def forecast(
    table: "Tabular",
    model: AnyModel,
    horizon: options.Horizon = None,
    out: options.Results = None,
    **asked: Unpack[options.Forecast],
) -> Manifest:
    """As `RecordingModel.forecast`, but write the results."""
    loaded = as_loaded(model, asked)
    if isinstance(loaded, Model):
        raise InputError(
            f"A forecast needs a model of recordings, and this one makes {loaded.kind}. Train one on the "
            "table."
        )
    return loaded.saved(out, lambda: loaded.forecast(table, horizon, **only(options.Forecasting, asked)))
