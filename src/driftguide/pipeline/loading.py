"""`load`: from what a user calls a model to one that is ready to sample."""

import os

from driftguide.checkpoints.sources import (
    Source,
    holds_autoencoder,
    locate,
    not_a_denoiser,
    read_classifier,
    read_denoiser,
)
from driftguide.checkpoints.stored import StoredAutoencoder
from driftguide.pipeline.autoencoder_model import AutoencoderModel
from driftguide.pipeline.model import Model
from driftguide.support.console import log
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError


def load(
    model: Source = "cifar10", *, classifier: Source | None = None, device: str | None = None
) -> Model | AutoencoderModel:
    """Load a built-in name, a folder, a checkpoint file or a hub id.

    Args:
        classifier: Another model, whose classifier is used in place of this one's.
        device: "cpu", "cuda", "cuda:1" or "mps". The default is the fastest that is there.
    """
    chosen = choose_device(device)
    folder, reference = locate(model)
    names = {"model": os.fspath(model), "classifier": None if classifier is None else os.fspath(classifier)}
    if holds_autoencoder(folder) and classifier is None:
        return AutoencoderModel(StoredAutoencoder.read(folder), chosen, names)
    denoiser = read_denoiser(folder, reference)
    guide = read_classifier(folder if classifier is None else locate(classifier)[0])
    if classifier is not None and guide is None:
        raise InputError(f"{classifier} holds no classifier. Make one with `driftguide train-classifier`.")
    if classifier is None and guide and guide.spec.denoiser_digest not in (None, denoiser.digest):
        log.warning(
            f"The denoiser in {model} has changed since its classifier was trained, so that is left out."
        )
        guide = None
    return Model(denoiser, guide, chosen, names)


def as_model(model: Source | Model | AutoencoderModel, device: str | None) -> Model | AutoencoderModel:
    if not isinstance(model, Model | AutoencoderModel):
        return load(model, device=device)
    if device is not None:
        raise InputError("The device belongs in the call of `load` that made the model.")
    return model


def as_diffusion_model(model: Source | Model | AutoencoderModel, device: str | None) -> Model:
    if isinstance(model := as_model(model, device), AutoencoderModel):
        raise not_a_denoiser(model.names["model"])
    return model
