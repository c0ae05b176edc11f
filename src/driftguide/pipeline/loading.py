"""`load` and `wrap`: from what a user calls a model to one that is ready to sample."""

import os
from pathlib import Path
from typing import Any

from torch import nn

from driftguide.checkpoints.hub_classifier import holds_hub_classifier, read_hub_classifier
from driftguide.checkpoints.openai_flags import Flags
from driftguide.checkpoints.openai_format import has_preset, is_openai_file, read_openai
from driftguide.checkpoints.sources import (
    Source,
    holds_autoencoder,
    locate,
    not_a_denoiser,
    read_classifier,
    read_denoiser,
)
from driftguide.checkpoints.stored import StoredAutoencoder, StoredClassifier, StoredDenoiser
from driftguide.checkpoints.wrapped import WrappedDenoiser
from driftguide.diffusion.prediction import Target
from driftguide.guidance.clean import CleanClassifier
from driftguide.pipeline.autoencoder_model import AutoencoderModel
from driftguide.pipeline.model import Model
from driftguide.support.console import log
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.support.records import given

AnyModel = Source | Model | AutoencoderModel


def load(
    model: Source = "cifar10",
    *,
    classifier: Source | CleanClassifier | None = None,
    preset: str | None = None,
    flags: str | None = None,
    device: str | None = None,
) -> Model | AutoencoderModel:
    """Load a built-in name, a folder, a checkpoint file or a hub id.

    Args:
        classifier: Used in place of the model's own. Another model, an OpenAI classifier's file, an
            ordinary image classifier's hub id or folder, or a `CleanClassifier`.
        preset: For OpenAI's files: the name under which the file was published, if it has been renamed.
        flags: For OpenAI's files: the flags of their scripts, as one string.
        device: "cpu", "cuda", "cuda:1" or "mps". The default is the fastest that is there.
    """
    chosen, path = choose_device(device), Path(model).expanduser()
    described = _openai_flags(preset, flags, model, classifier)
    names = {"model": os.fspath(model), "classifier": _name(classifier)}
    names |= given({"preset": preset, "flags": flags})
    if is_openai_file(path):
        denoiser, guide = read_openai_denoiser(path, described), None
    else:
        folder, reference, part = locate(model)
        if holds_autoencoder(folder) and classifier is None:
            return AutoencoderModel(StoredAutoencoder.read(folder), chosen, names)
        denoiser = read_denoiser(folder, reference, part)
        guide = read_classifier(folder) if classifier is None else None
    if guide and guide.spec.denoiser_digest and guide.spec.denoiser_digest != denoiser.digest:
        log.warning(
            f"The denoiser in {model} has changed since its classifier was trained, so that is left out."
        )
        guide = None
    return Model(denoiser, guide if classifier is None else read_guide(classifier, described), chosen, names)


def wrap(
    network: nn.Module,
    schedule: Any,
    *,
    prediction: Target | None = None,
    shape: tuple[int, int, int] | None = None,
    classifier: Source | CleanClassifier | None = None,
    device: str | None = None,
) -> Model:
    """Make a model of any `network(x_t, timesteps)`. It is put in eval mode and moved to the device.

    Args:
        schedule: A `Schedule`, or a diffusers scheduler, which also tells the prediction.
        shape: Channels, height and width. A diffusers U-Net tells its own.
    """
    denoiser = WrappedDenoiser.of(network, schedule, prediction, shape)
    names = {"model": type(network).__name__, "classifier": _name(classifier)}
    return Model(
        denoiser, None if classifier is None else read_guide(classifier), choose_device(device), names
    )


def as_model(model: AnyModel, device: str | None) -> Model | AutoencoderModel:
    if not isinstance(model, Model | AutoencoderModel):
        return load(model, device=device)
    if device is not None:
        raise InputError("The device belongs in the call of `load` that made the model.")
    return model


def as_diffusion_model(model: AnyModel, device: str | None) -> Model:
    if isinstance(model := as_model(model, device), AutoencoderModel):
        raise not_a_denoiser(model.names["model"])
    return model


def load_denoiser(model: Source) -> StoredDenoiser:
    path = Path(model).expanduser()
    return read_openai_denoiser(path, None) if is_openai_file(path) else read_denoiser(*locate(model))


def read_openai_denoiser(path: Path, flags: Flags | None) -> StoredDenoiser:
    if isinstance(denoiser := read_openai(path, flags), StoredClassifier):
        raise InputError(f"{path} is a classifier. Give it as --classifier, with the model that it guides.")
    return denoiser


def read_guide(
    source: Source | CleanClassifier, flags: Flags | None = None
) -> StoredClassifier | CleanClassifier:
    if isinstance(source, CleanClassifier):
        return source
    path, guide = Path(source).expanduser(), None
    if is_openai_file(path):
        guide = read_openai(path, None if has_preset(path) else flags)
    elif holds_hub_classifier(path):
        return read_hub_classifier(str(path))
    else:
        folder, reference, _ = locate(source)
        if reference and holds_hub_classifier(folder):
            return read_hub_classifier(reference.repository, reference.revision, folder)
        guide = read_classifier(folder)
    if not isinstance(guide, StoredClassifier):
        raise InputError(f"{source} holds no classifier. Make one with `driftguide train-classifier`.")
    return guide


def _openai_flags(preset: str | None, flags: str | None, *sources: object) -> Flags | None:
    if preset is None and flags is None:
        return None
    if preset is not None and flags is not None:
        raise InputError("Give either --preset or --flags, not both.")
    if not any(isinstance(s, str | os.PathLike) and is_openai_file(Path(s).expanduser()) for s in sources):
        raise InputError(f"--preset and --flags describe an OpenAI .pt file, and {sources[0]} is none.")
    return Flags.from_text(flags or "") if preset is None else Flags.of_preset(preset)


def _name(classifier: Source | CleanClassifier | None) -> str | None:
    if isinstance(classifier, str | os.PathLike):
        return os.fspath(classifier)
    if classifier is not None and not isinstance(classifier, CleanClassifier):
        raise InputError("Give a network of your own as `driftguide.CleanClassifier(network, classes)`.")
    return None if classifier is None else classifier.name
