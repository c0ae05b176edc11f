"""`load` and `wrap`: from what a user calls a model to one that is ready to sample."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from torch import nn

from driftguide import options
from driftguide.checkpoints.loading import load_classifier, load_parts
from driftguide.checkpoints.recordings import StoredRecordings
from driftguide.checkpoints.sources import not_of_images
from driftguide.checkpoints.wrapped import WrappedDenoiser
from driftguide.diffusion.prediction import PredictionType
from driftguide.guidance.clean import CleanClassifier
from driftguide.model import Model
from driftguide.options import Source
from driftguide.results import Manifest
from driftguide.support.declarations import only, takes_options
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError

if TYPE_CHECKING:
    from driftguide.recordings.model import RecordingModel

AnyModel: TypeAlias = "Source | Model | RecordingModel"


@takes_options
def load(model: Source = "cifar10", **asked: Unpack[options.Loading]) -> Model | Any:
    """Load a built-in name, a folder, a checkpoint file or a hub id.

    A model of recordings is a `RecordingModel`, which a type checker takes once `isinstance` has shown it.
    """
    device = choose_device(asked.get("device"))
    stored, classifier, locator = load_parts(model, asked)
    names: Manifest = {"model": os.fspath(model), "classifier": _name(asked.get("classifier"))}
    if isinstance(stored, StoredRecordings):
        from driftguide.recordings.model import RecordingModel  # Images would wait for pandas.

        return RecordingModel(stored, device, names)
    return Model(stored, classifier, device, names | only(options.OpenAIFiles, asked), locator)  # type: ignore[operator]


def wrap(
    network: nn.Module,
    schedule: Any,
    *,
    prediction: PredictionType | None = None,
    shape: tuple[int, ...] | None = None,
    classifier: Source | CleanClassifier | None = None,
    device: str | None = None,
) -> Model:
    """Make a model of any `network(x_t, timesteps)`. It is put in eval mode and moved to the device.

    Args:
        schedule: A `Schedule`, or a diffusers scheduler, which also tells the prediction.
        shape: Of one sample. Three sides with 1 or 3 channels are images in [−1, 1], and anything else is
            plain values. A diffusers U-Net tells its own.
    """
    denoiser = WrappedDenoiser.of(network, schedule, prediction, shape)
    guide = None if classifier is None else load_classifier(classifier)
    names: Manifest = {"model": type(network).__name__, "classifier": _name(classifier)}
    return Model(denoiser, guide, choose_device(device), names)


def as_model(model: AnyModel, asked: Mapping[str, Any], default_device: str | None = None) -> Model:
    """As `as_loaded`, for a job that a model of recordings cannot do."""
    loaded = as_loaded(model, asked, default_device)
    if not isinstance(loaded, Model):
        raise not_of_images(loaded.names["model"])
    return loaded


def as_loaded(
    model: AnyModel, asked: Mapping[str, Any], default_device: str | None = None
) -> "Model | RecordingModel":
    """A loaded model, or the one that a name gives with the loading options of `asked`."""
    loading = only(options.Loading, asked)
    if isinstance(model, str | os.PathLike):
        loading.setdefault("device", default_device)
        return load(model, **loading)
    if loading:
        raise InputError(f"`{min(loading)}` belongs in the call of `load` that made the model.")
    return model


def _name(classifier: Any) -> str | None:
    if classifier is None:
        return None
    return classifier.name if isinstance(classifier, CleanClassifier) else os.fspath(classifier)
